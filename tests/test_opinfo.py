"""torch's own samples and error inputs for the operators that ours stand in for."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_ops


def overall(pool):
    """Pools a sample's input, whatever output size the sample asks for."""
    return lambda x, *_, **__: pool(x)


def batched_to_one(pool, rank):
    return overall(lambda x: pool(x if x.dim() == rank + 2 else x[None], 1))


def batched(pool, rank):
    return overall(lambda x: pool(x if x.dim() == rank + 2 else x[None]))


# OpInfo name: ours, and the native function if it is not the OpInfo's own.
PEERS = {
    "permute": (torch_ops.permute, None),
    "contiguous": (torch_ops.contiguous, None),
    **{f"nn.functional.conv{rank}d": (torch_ops.conv, None) for rank in (1, 2, 3)},
    **{f"nn.functional.conv_transpose{r}d": (torch_ops.conv_transpose, None) for r in (1, 2, 3)},
    **{
        f"nn.functional.adaptive_{kind}_pool{rank}d": (
            batched(getattr(torch_ops, f"global_{kind}_pool"), rank),
            batched_to_one(getattr(F, f"adaptive_{kind}_pool{rank}d"), rank),
        )
        for kind in ("avg", "max")
        for rank in (1, 2, 3)
    },
}


@pytest.fixture(scope="module")
def op_infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.name: info for info in op_db if not info.variant_test_name}


@pytest.mark.parametrize("name", PEERS)
def test_samples(name, op_infos, device):
    ours, native = PEERS[name]
    native = native or op_infos[name].op
    samples = list(op_infos[name].reference_inputs(device, torch.float64, requires_grad=True))
    assert samples
    for sample in samples:
        x = sample.input.detach().requires_grad_()
        output, expected = (f(x, *sample.args, **sample.kwargs) for f in (ours, native))
        assert_close(output, expected)
        gradient = torch.randn_like(expected)
        assert_close(*(torch.autograd.grad(y, x, gradient) for y in (output, expected)))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolution_error_inputs(rank, op_infos, device):
    errors = list(op_infos[f"nn.functional.conv{rank}d"].error_inputs(device))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(RuntimeError, match=r"^conv: "):
            torch_ops.conv(sample.input, *sample.args, **sample.kwargs)
