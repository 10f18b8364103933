"""Every operator gives torch's values and layouts, for any dtype and any strides."""

import contextlib
from random import Random

import pytest
import torch
from cases import Case
from compare import assert_same, compare, leaves
from layouts import LAYOUTS, random_layout, significant_strides
from table import FLOATS, each_case, each_float, each_op, each_small_case, over

from benchmarks.measure import step


@each_case
@each_float
def test_values_and_gradients(op, case, dtype, device):
    compare(op.ours(case), op.native(case), case.tensors(dtype, device), op.exact)


@each_case
@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_any_layout(op, case, layout, device):
    arrange = LAYOUTS[layout]
    tensors = [arrange(tensor) for tensor in case.tensors(torch.bfloat16, device)]
    compare(op.ours(case), op.native(case), tensors, op.exact, arrange)


@each_op
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_strides_and_offsets(op, seed, device):
    rng = Random(seed)
    case = op.random(rng)
    tensors = [random_layout(tensor, rng) for tensor in case.tensors(rng.choice(FLOATS), device)]
    compare(op.ours(case), op.native(case), tensors, op.exact, lambda g: random_layout(g, rng))


@each_case
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_memory_formats(op, case, layout, dtype, device):
    tensors = leaves(LAYOUTS[layout](tensor) for tensor in case.tensors(dtype, device))
    if op.name.startswith("conv") and "residual" in case.shapes:
        tensors[-1] = tensors[-1].detach().contiguous().requires_grad_()
    output = op.ours(case)(*tensors)
    assert significant_strides(output) == significant_strides(op.native(case)(*tensors))
    if output._is_view() or any(output is tensor for tensor in tensors):
        return
    gradients = torch.autograd.grad(output, tensors, torch.randn_like(output))
    for gradient, tensor in zip(gradients, tensors, strict=True):
        assert significant_strides(gradient) == significant_strides(tensor)


@each_small_case
def test_broadcast_inputs(op, case, device):
    tensors = case.tensors(device=device)
    tensors[-1] = tensors[-1][:1].expand(tensors[-1].shape)
    compare(op.ours(case), op.native(case), tensors, op.exact, lambda g: g[..., :1].expand(g.shape))


@each_small_case
@pytest.mark.parametrize("special", [float("nan"), float("inf"), float("-inf")])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_nan_and_infinity_reach_the_same_outputs(op, case, special, dtype, device):
    tensors = case.tensors(dtype, device)
    source = tensors[-1 if op.name == "copy_" else 0].view(-1)
    source[len(source) // 2] = special
    if case.arguments.get("activation") == "gelu":  # of infinity, torch's own kernels disagree
        case = Case(case.shapes, **case.arguments | {"activation": "none"})
    output = op.ours(case)(*tensors).cpu().double()
    expected = op.native(case)(*[tensor.cpu().double() for tensor in tensors])
    assert not expected.isfinite().all() or (special < 0 and "max_pool" in op.name)
    assert_same(output.where(~output.isfinite(), 0), expected.where(~expected.isfinite(), 0))


@each_case
def test_same_bits_on_every_run(op, case, device):
    tensors = leaves(case.tensors(device=device))
    gradient = torch.randn_like(op.ours(case)(*tensors))
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        first, *others = (step(op.ours(case), tensors, gradient) for _ in range(3))
    assert_same(others, [first, first])


@over(lambda op: op.errors)
@pytest.mark.parametrize("where", ["cpu", "meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_errors_name_the_operator_and_the_cause(op, case, where):
    case, message = case
    with pytest.raises((RuntimeError, IndexError), match=f"^{op.name}: .*{message}"):
        op.ours(case)(*case.tensors(device=where))


@each_small_case
def test_absurd_arguments_crash_nothing(op, case, device):
    tensors = case.tensors(device=device)
    expected = op.ours(case)(*tensors)
    for name, value in case.arguments.items():
        entry = value[0] if isinstance(value, list | tuple) and value else value
        absurd = {
            int: [-(2**63), -1, 0, 2**31, 2**62, 2**63 - 1, 2**64],
            float: [float("nan"), float("inf"), -1.0, 0.0, 1e30],
            str: ["", "\0", "a " * 100_000],
        }.get(type(entry), [])
        for bad in [*absurd, *([each] * 2 for each in absurd), [1] * 1000, None]:
            with contextlib.suppress(RuntimeError, IndexError, TypeError, ValueError):
                op.ours(Case(case.shapes, **case.arguments | {name: bad}))(*tensors)
    assert_same(op.ours(case)(*tensors), expected)
