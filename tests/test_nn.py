"""Each module against the one of torch's that it replaces."""

import einops
import pytest
import torch
from compare import leaves, reloaded
from torch.testing import assert_close

import torch_ops
from benchmarks import torchscript
from benchmarks.measure import step

ARGUMENTS = {
    "Conv": [
        {"in_channels": 4, "out_channels": 6, "kernel_size": 3, "stride": 2, "groups": 2},
        {"in_channels": 4, "out_channels": 2, "kernel_size": 2, "padding": "same", "bias": False},
        *(
            {"in_channels": 4, "out_channels": 4, "kernel_size": 3, "padding": 1, "padding_mode": m}
            for m in ("reflect", "replicate", "circular")
        ),
    ],
    "ConvTranspose": [
        {"in_channels": 4, "out_channels": 2, "kernel_size": 3, "stride": 2, "output_padding": 1}
    ],
    "AvgPool": [{"kernel_size": 2}, {"kernel_size": 3, "padding": 1, "count_include_pad": False}],
    "MaxPool": [{"kernel_size": 3, "ceil_mode": True}, {"kernel_size": 2, "return_indices": True}],
    "AdaptiveAvgPool": [{"output_size": 1}, {"output_size": 3}],
    "AdaptiveMaxPool": [{"output_size": 3}, {"output_size": 2, "return_indices": True}],
}
MODULES = [
    *(
        (f"{kind}{dims}d", arguments, [4, *[8] * dims])
        for kind, choices in ARGUMENTS.items()
        for arguments in choices
        for dims in (1, 2, 3)
    ),
    ("PixelShuffle", {"upscale_factor": 2}, [8, 3, 5]),
    ("PixelShuffle", {"upscale_factor": 2}, [8, 1, 1]),
    ("PixelUnshuffle", {"downscale_factor": 2}, [3, 4, 6]),
    ("Upsample", {"scale_factor": 2}, [2, 3, 5]),
    ("Upsample", {"scale_factor": (1.5, 2), "mode": "bicubic"}, [2, 4, 5]),
    ("Upsample", {"size": 7, "mode": "linear", "align_corners": True}, [2, 3]),
    ("UpsamplingNearest2d", {"size": (6, 10)}, [2, 3, 5]),
    ("UpsamplingBilinear2d", {"scale_factor": 2}, [2, 3, 5]),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "arguments", "sample"), MODULES, ids=str)
def test_drop_in(name, arguments, sample, device):
    native = getattr(torch.nn, name)(**arguments).to(device)
    ours = getattr(torch_ops.nn, name)(**arguments).to(device)
    assert isinstance(ours, type(native))
    assert repr(ours) == repr(native)
    ours.load_state_dict(native.state_dict())
    scripted = reloaded(torchscript.script(ours), torchscript.save, torchscript.load)
    assert "myops::" in str(scripted.inlined_graph)
    for shape in [[2, *sample]] + [sample] * (not name.startswith("Upsampl")):
        x = torch.randn(shape, device=device)
        assert_close([ours(x), scripted(x)], [native(x)] * 2)
        if not arguments.get("return_indices"):
            assert ours(x).data_ptr() != x.data_ptr()
            gradient = torch.randn_like(native(x))
            assert_close(*(step(module, leaves([x]), gradient) for module in (ours, native)))


def test_a_pool_refuses_another_rank():
    with pytest.raises(RuntimeError, match="5 dimensions, expected 3 or 4"):
        torch_ops.nn.MaxPool2d(2)(torch.ones(1, 1, 4, 4, 4))


def test_transposed_convolution_takes_an_output_size():
    module = torch_ops.nn.ConvTranspose2d(2, 2, 3, stride=2)
    assert module(torch.ones(1, 2, 4, 4), output_size=[10, 9]).shape == (1, 2, 10, 9)


@pytest.mark.parametrize(("pattern", "sizes"), [("a (b p) -> p a b", {"p": 2}), ("a b -> b a", {})])
def test_rearrange(pattern, sizes, device):
    module, x = torch_ops.nn.Rearrange(pattern, **sizes), torch.randn(3, 8, device=device)
    expected = einops.rearrange(x, pattern, **sizes)
    assert_close([module(x), torchscript.script(module)(x)], [expected] * 2)
