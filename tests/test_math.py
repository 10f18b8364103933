"""What is particular to arithmetic and reductions."""

import operator

import pytest
import torch
from cases import Case
from compare import assert_same, compare, leaves
from layouts import LAYOUTS
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import torch_ops
from benchmarks.measure import extra_memory, step

OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
TYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def draw(shape, dtype, device):
    return torch.randint(-100, 100, shape).to(device, dtype)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_type_promotion(name, dtype, device):
    x = draw((5, 37), dtype, device)
    others = [draw(shape, other, device) for other in TYPES for shape in [(37,), ()]]
    for y in [*others, True, 3, -2.5, torch.tensor(1.5)]:
        for operands in [(x, y), (y, x)]:
            if name == "subtract" and (
                dtype == torch.bool or torch.as_tensor(y).dtype == torch.bool
            ):
                with pytest.raises(RuntimeError, match="subtract: an operand has dtype Bool"):
                    torch_ops.subtract(*operands)
                continue
            result = getattr(torch_ops, name)(*operands)
            assert_close(result, OPERATIONS[name](*operands), equal_nan=True)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("other", [2.5, torch.float32, torch.int32])
def test_gradients_of_mixed_types(name, other, device):
    x = (torch.rand(6, 40, device=device) + 1).half()
    y = other if isinstance(other, float) else torch.randint(1, 5, (40,)).to(device, other)
    results = []
    for function in (getattr(torch_ops, name), OPERATIONS[name]):
        operands = [
            t.clone().requires_grad_(t.is_floating_point()) if torch.is_tensor(t) else t
            for t in (x, y)
        ]
        wanted = [t for t in operands if getattr(t, "requires_grad", False)]
        results.append(
            torch.autograd.grad((function(*operands) + function(*operands[::-1])).sum(), wanted)
        )
    assert_close(*results, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    ("x", "y", "axis", "aligned"),
    [
        ((100, 2, 3), (100,), 0, (100, 1, 1)),
        ((2, 10, 12, 3), (10, 12), 1, (10, 12, 1)),
        ((10, 12), (2, 2, 10, 12), 2, (2, 2, 10, 12)),
        ((2, 3), (3, 1), 1, (3,)),
        ((2, 3), (3,), -1, (3,)),
    ],
)
def test_raw_axis(name, x, y, axis, aligned, device):
    x, y = torch.randn(x, device=device), torch.randn(y, device=device)
    assert_close(
        getattr(torch_ops, f"{name}_raw")(x, y, axis), OPERATIONS[name](x, y.view(aligned))
    )


def test_raw_axis_moves_x_if_it_has_the_lower_rank(device):
    x, y = torch.randn(4, device=device), torch.randn(4, 5, device=device)
    assert_close(torch_ops.subtract_raw(x, y, 0), x[:, None] - y)


@pytest.mark.parametrize(
    ("axis", "message"), [(1, "overhangs"), (-2, "axis is -2"), (3, "axis is 3")]
)
def test_raw_axis_errors(axis, message):
    with pytest.raises(RuntimeError, match=f"^add: .*{message}"):
        torch_ops.add_raw(torch.ones(2, 3), torch.ones(3, 2), axis)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_reductions_promote_as_torch_does(dtype, device):
    x = draw((40, 9, 50), dtype, device)
    for dim in (0, 2, [0, 2], None):
        for result in (None, torch.float32, torch.float64, torch.int32, torch.bool):
            assert_same(
                torch_ops.sum(x, dim, dtype=result),
                x.double().to(result or dtype).sum(dim, dtype=result),
            )
        assert_close(torch_ops.mean(x, dim, dtype=torch.float32), x.mean(dim, dtype=torch.float32))


@pytest.mark.parametrize("name", ["multiply", "divide"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("x", "y"),
    [((2, 300_001), (2, 1)), ((9000, 64), (64,)), ((6, 5, 40, 2048), (5, 1, 2048))],
)
def test_both_gradients_when_sums_are_split(name, dtype, x, y, device):
    tensors = Case({"x": x, "y": y}).tensors(dtype, device)
    compare(getattr(torch_ops, name), getattr(torch, name), tensors)


def test_mean_of_integers_is_refused():
    with pytest.raises(RuntimeError, match="mean: the result would have dtype Long"):
        torch_ops.mean(torch.arange(3))


def test_reduce_all_ignores_dim(device):
    x = torch.randn(3, 4, device=device)
    assert_close(torch_ops.sum_raw(x, [7], True, True, None), x.sum((0, 1), True))
    assert_close(torch_ops.mean_raw(x, 1, False, False, None), x.mean(1))


def test_mean_of_many_halves(device):
    assert torch_ops.mean(torch.ones(65520, dtype=torch.float16, device=device)) == 1


def test_a_compiler_sees_operators_that_it_can_fuse():
    def chain(x, y):
        return torch_ops.sum(torch_ops.divide(torch_ops.add_raw(x, y, 0), 2), 1)

    graph = make_fx(chain, tracing_mode="fake")(torch.ones(3, 4), torch.ones(3)).graph
    assert {node.target.namespace for node in graph.nodes if node.op == "call_function"} == {"aten"}


@pytest.mark.cuda
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(("x", "y"), [((64, 32, 56, 56), (64, 32, 1, 1)), ((2048, 1), (1, 3072))])
def test_training_makes_no_temporary_of_the_broadcast_size(name, x, y):
    tensors = leaves(torch.randn(shape, device="cuda").bfloat16() for shape in (x, y))
    function = getattr(torch_ops, name)
    gradient = torch.randn_like(function(*tensors))
    assert extra_memory(lambda: step(function, tensors, gradient), "cuda") < gradient.nbytes / 8


@pytest.mark.cuda
@pytest.mark.large
@pytest.mark.xdist_group("large")
def test_over_2_to_the_31_elements():
    x = torch.ones(3, 2**30 + 1, dtype=torch.bfloat16, device="cuda")
    result = torch_ops.add(x, torch.arange(3).to(x)[:, None])
    assert result.amin(1).tolist() == result.amax(1).tolist() == [1, 2, 3]
    assert torch_ops.mean(result) == 2
    del x, result
    torch.cuda.empty_cache()


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_quotient_has_the_bits_of_torchs(dtype):
    x = torch.arange(-(2**15), 2**15, device="cuda").short().view(dtype)
    for y in x[:, None].split(1024):
        ours, expected = torch_ops.divide(x, y), x / y
        same = ours.view(torch.int16) == expected.view(torch.int16)
        assert (same | (ours.isnan() & expected.isnan())).all()


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("y", [(1, 24, 3, 30, 31), (5, 24, 1, 30, 31), (5, 24, 3, 1, 1)])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_gradient_of_a_large_operand_in_channels_last(name, y, layout, device):
    tensors = [torch.rand(shape, device=device) + 1 for shape in ((5, 24, 3, 30, 31), y)]
    tensors = [LAYOUTS["channels_last"](tensor) for tensor in tensors]
    compare(getattr(torch_ops, name), OPERATIONS[name], tensors, layout=LAYOUTS[layout])


@pytest.mark.parametrize("dim", [0, 2, [0, 4]])
@pytest.mark.parametrize("keepdim", [False, True])
def test_many_sums_of_channels_last(dim, keepdim, device):
    x = LAYOUTS["channels_last"](torch.randn(3, 40, 30, 31, 5, device=device))
    compare(lambda x: torch_ops.sum(x, dim, keepdim), lambda x: x.sum(dim, keepdim), [x])


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_lazily_negated_operand(name, device):
    z = torch.randn(5, 24, dtype=torch.complex64, device=device)
    x, y = z.real, z.conj().imag
    assert y.is_neg()
    for operands in ((x, y), (y, x), (y, 3.0)):
        assert_close(getattr(torch_ops, name)(*operands), OPERATIONS[name](*operands))
