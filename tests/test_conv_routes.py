"""Each way to run a convolution on the GPU is reached and right."""

from functools import partial
from random import Random

import pytest
import torch
from cases import Case, conv_case, transposed_case
from compare import assert_same, compare, leaves
from layouts import LAYOUTS, random_layout
from random_cases import random_dense_layer
from routes import ON_HOPPER, force, reroute_plans
from table import CONV, OPS_BY_NAME, TRANSPOSED

import torch_ops
from benchmarks import native
from benchmarks.measure import extra_memory, step
from torch_ops import conv_cache

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("clean_cache")]

ROUTES = [*ON_HOPPER, "patches", "cudnn", "cudnn_packed", "cudnn_fused"]


def layer(x, weight, residual=None, **arguments):
    return conv_case(x, weight, residual=residual, **arguments)


ALL = {"forward", "input_gradient", "weight_gradient"}
STRIDED = {"forward", "weight_gradient"}
PRODUCTS = {"forward", "input_gradient"}
LAYERS = {
    "direct": [
        (layer((3, 3, 45, 50), (64, 3, 7, 7), stride=2, padding=3, activation="silu"), STRIDED),
        (layer((2, 1, 40, 40), (24, 1, 3, 3), padding=1), ALL),
        (layer((2, 3, 32, 32), (96, 3, 4, 4), stride=4), STRIDED),
        (layer((3, 32, 19, 24), (64, 32, 3, 3), (3, 64, 19, 24), padding=1), ALL),
        (layer((2, 64, 17, 17), (3, 64, 3, 3), padding=2, dilation=2, activation="sigmoid"), ALL),
        (layer((2, 40, 21, 21), (40, 4, 3, 3), groups=10, padding=1), ALL),
        (layer((2, 48, 15, 15), (48, 24, 3, 3), groups=2, stride=2), STRIDED),
        (layer((2, 16, 7, 9, 11), (16, 16, 3, 3, 3), padding=1, activation="gelu"), ALL),
        (layer((256, 64, 20, 20), (64, 4, 3, 3), groups=16, padding=1, activation="sigmoid"), ALL),
        (layer((3, 10, 700), (300, 10, 5), padding=2), ALL),
    ],
    "gemm": [
        (layer((3, 128, 14, 14), (256, 128, 3, 3), (3, 256, 14, 14), padding=1), PRODUCTS),
        (layer((2, 72, 17, 16), (88, 72, 3, 2), stride=2, activation="silu"), {"forward"}),
        (layer((40, 200, 24, 24), (40, 200, 1, 1), activation="gelu"), PRODUCTS),
        (layer((2, 64, 5, 6, 7), (19, 64, 3, 3, 3), padding=2, dilation=2), {"forward"}),
        (layer((3, 80, 1000), (192, 80, 3), padding=1), PRODUCTS),
    ],
    "patches": [
        (layer((3, 3, 45, 42), (40, 3, 14, 14), stride=14, activation="gelu"), ALL),
        (layer((2, 3, 4, 16, 16), (16, 3, 2, 8, 8), stride=[2, 8, 8]), ALL),
        (layer((2, 20, 9, 9), (16, 20, 1, 1), (2, 16, 5, 5), stride=2), ALL),
        (layer((5, 3, 448, 448), (24, 3, 32, 32), (5, 24, 14, 14), stride=32), ALL),
        (layer((4, 3, 8, 8), (16, 3, 8, 8), stride=8), ALL),
    ],
    "phases": [
        (layer((3, 3, 48, 64), (64, 3, 7, 7), stride=2, padding=3), {"input_gradient"}),
        (layer((2, 4, 29, 31), (24, 4, 3, 4), stride=[2, 3], padding=1), {"input_gradient"}),
        (layer((2, 1, 6, 20, 21), (16, 1, 3, 5, 5), stride=[1, 2, 2]), {"input_gradient"}),
        (layer((2, 1, 1001), (40, 1, 10), stride=5), {"input_gradient"}),
    ],
    "cudnn": [(layer((3, 4, 7, 7), (5, 4, 3, 3), (3, 5, 5, 5), activation="hardswish"), ALL)],
    "cudnn_fused": [(layer((2, 32, 9, 9), (32, 32, 3, 3), (2, 32, 7, 7)), {"forward"})],
}


@pytest.mark.parametrize(
    ("route", "case", "passes"), [(route, *row) for route, rows in LAYERS.items() for row in rows]
)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_route(route, case, passes, layout, dtype):
    tensors = [LAYOUTS[layout](tensor) for tensor in case.tensors(dtype, "cuda")]
    assert force(route, CONV.ours(case), tensors) >= passes
    compare(CONV.ours(case), CONV.native(case), tensors, layout=LAYOUTS[layout])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(30))
def test_random_layers(route, seed):
    rng = Random(f"{route}{seed}")
    name, case = random_dense_layer(rng)
    op = OPS_BY_NAME[name]
    dtype = rng.choice([torch.float16, torch.bfloat16])
    arrange = rng.choice(
        [LAYOUTS["contiguous"], LAYOUTS["channels_last"], lambda x: random_layout(x, rng)]
    )
    tensors = [arrange(tensor) for tensor in case.tensors(dtype, "cuda")]
    force(route, op.ours(case), tensors)
    compare(op.ours(case), op.native(case), tensors, layout=arrange)


@pytest.mark.parametrize(
    ("route", "case"),
    [
        ("direct", layer((2, 3, 30, 30), (32, 3, 7, 7), stride=2, padding=3)),
        ("direct", layer((2, 32, 30, 30), (32, 4, 3, 3), groups=8)),
        ("direct", layer((2, 16, 30, 30), (16, 16, 3, 3))),
        ("gemm", layer((2, 72, 30, 30), (64, 72, 3, 3), padding=1)),
        ("cudnn_fused", layer((2, 64, 30, 30), (64, 64, 3, 3))),
        ("cudnn_fused", layer((32, 256, 30, 30), (256, 256, 1, 1))),
    ],
)
@pytest.mark.parametrize("special", [torch.nan, torch.inf])
@pytest.mark.parametrize("activation", ["none", "relu"])
def test_zero_padding_spreads_no_nan(route, case, special, activation):
    tensors = [LAYOUTS["channels_last"](tensor) for tensor in case.tensors(torch.float16, "cuda")]
    tensors[0][1, 2, 14, 14] = special
    case = Case(case.shapes, **case.arguments, activation=activation)
    assert "forward" in force(route, CONV.ours(case), tensors)
    output = CONV.ours(case)(*tensors).cpu().double()
    expected = CONV.native(case)(*[tensor.cpu().double() for tensor in tensors])
    assert not expected.isfinite().all()
    torch.testing.assert_close(output, expected, atol=0.02, rtol=0.01, equal_nan=True)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_an_unfused_epilogue_without_cudnn(layout):
    case = transposed_case((2, 16, 13, 11), (16, 3, 4, 4), stride=2, padding=1, activation="silu")
    tensors = [LAYOUTS[layout](tensor) for tensor in case.tensors(torch.float16, "cuda")]
    function = TRANSPOSED.ours(case)
    torch_ops.explain(function, *tensors)
    reroute_plans("phases")
    steps = [each.strategy for each in torch_ops.explain(function, *tensors)]
    assert "conv/direct" in steps
    assert steps[-1] == "map/epilogue"
    expected = TRANSPOSED.native(case)(*(tensor.cpu().double() for tensor in tensors))
    torch.testing.assert_close(function(*tensors).cpu().double(), expected, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("special", [torch.nan, torch.inf])
def test_taps_that_a_phase_lacks_spread_no_nan(special):
    case = transposed_case((2, 16, 12, 12), (16, 3, 3, 3), stride=2, padding=1, output_padding=1)
    tensors = case.tensors(torch.float16, "cuda")
    tensors[0][1, 2, 5, 5] = special
    tensors[1][2, 0, 0, 0] = -0.0
    assert "input_gradient" in force("phases", TRANSPOSED.ours(case), tensors)
    output = TRANSPOSED.ours(case)(*tensors).cpu().double()
    expected = TRANSPOSED.native(case)(*[tensor.cpu().double() for tensor in tensors])
    torch.testing.assert_close(output, expected, atol=0.02, rtol=0.01, equal_nan=True)


@pytest.mark.parametrize("activation", list(native.ACTIVATIONS)[1:])
@pytest.mark.parametrize("shape", [(5, 24, 64), (5, 20, 196), (3, 7, 49), (70, 1030, 2)])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_activation_and_bias_gradients(activation, shape, layout, dtype):
    saved, gradient = (LAYOUTS[layout](3 * torch.randn(shape).to(dtype)) for _ in range(2))
    backward = torch.ops.myops._activation_backward
    expected = backward(gradient.double(), saved.double(), activation, 0.1, True)
    results = backward(gradient.cuda(), saved.cuda(), activation, 0.1, True)
    for result, exact in zip(results, expected, strict=True):
        assert (result.cpu() - exact).norm() < 4 * torch.finfo(dtype).eps * exact.norm()


def test_own_kernels_give_the_same_bits_on_every_run():
    case = layer((16, 32, 56, 56), (32, 32, 3, 3), padding=1, activation="relu")
    tensors = leaves(LAYOUTS["channels_last"](t) for t in case.tensors(torch.bfloat16, "cuda"))
    assert force("direct", CONV.ours(case), tensors) == ALL
    gradient = torch.randn_like(CONV.ours(case)(*tensors))
    first, *others = (step(CONV.ours(case), tensors, gradient) for _ in range(4))
    assert_same(others, [first] * 3)
    (kernel,) = torch_ops.explain("conv", *tensors, **case.arguments)
    assert kernel.strategy == "conv/direct"


@pytest.mark.parametrize(("route", "outputs"), [("direct", 32), ("gemm", 64), ("gemm", 128)])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_many_tiles_without_cudnn(route, outputs, layout):
    """For racecheck, under which some kernels of cuDNN crash."""
    x, weight, gradient = (
        LAYOUTS[layout](torch.randint(-1, 2, shape).to("cuda", torch.float16))
        for shape in [(24, 32, 58, 58), (outputs, 32, 3, 3), (24, outputs, 56, 56)]
    )
    wanted = [True, route == "direct"]

    def passes(x, weight, gradient):
        gradients = torch.ops.myops._conv_backward(
            gradient, x, weight, [1], [0], [0], [1], 1, wanted
        )
        return [torch_ops.conv(x, weight), *gradients[: sum(wanted)]]

    torch_ops.explain(passes, x, weight, gradient)
    reroute_plans(route)
    expected = passes(*(tensor.cpu().float() for tensor in (x, weight, gradient)))
    assert_same([t.cpu() for t in passes(x, weight, gradient)], [t.half() for t in expected])
    assert {plan.route for plan in conv_cache.plans()} == {route}


@pytest.mark.parametrize("route", ["cudnn", "cudnn_packed", "cudnn_fused"])
def test_cudnn_has_the_same_engines_at_any_offset(route):
    case = layer((8, 64, 14, 14), (64, 64, 3, 3), padding=1)
    aligned = case.tensors(torch.float16, "cuda")
    shifted = [torch.cat([t.flatten()[:1], t.flatten()])[1:].view_as(t) for t in aligned]
    sliced = [torch.nn.functional.pad(t, (1, 2))[..., 1:-2] for t in aligned]
    outputs, engines = [], set()
    for tensors in (aligned, shifted, sliced):
        assert "forward" in force(route, CONV.ours(case), tensors)
        outputs.append(CONV.ours(case)(*tensors))
        engines.add(conv_cache.plans()[0].route)
    assert len(engines) == 1
    assert_same(outputs[1:], outputs[:1] * 2)


@pytest.mark.parametrize(
    ("route", "case", "dtype", "layout", "most"),
    [
        ("gemm", layer((29, 384, 59, 59), (96, 384, 1, 1)), torch.float16, "contiguous", 26e6),
        ("cudnn_packed", layer((40, 64, 8000), (64, 64, 7)), torch.float32, "contiguous", 90e6),
        ("cudnn_packed", layer((3, 64, 99999), (64, 64, 7)), torch.float32, "contiguous", 85e6),
        (
            "patches",
            layer((154, 3, 224, 224), (384, 3, 14, 14), stride=14),
            torch.float16,
            "channels_last",
            31e6,
        ),
    ],
)
def test_large_copies_are_made_in_a_few_parts(route, case, dtype, layout, most):
    tensors = [LAYOUTS[layout](tensor) for tensor in case.tensors(dtype, "cuda")]
    function = CONV.ours(case)
    expected = CONV.native(case)(*(tensor.float() for tensor in tensors))
    torch.backends.cudnn.allow_tf32 = True  # or cuDNN's own workspace would count for most
    for _ in range(3):  # the whole, its halves and theirs
        function(*tensors)
        reroute_plans(route)
    assert extra_memory(lambda: [function(*tensors)], "cuda") < most
    steps = torch_ops.explain(function, *tensors)
    assert 2 <= sum(each.strategy.startswith("conv/") for each in steps) <= 4
    assert (function(*tensors) - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(("inputs", "outputs"), [(72, 30), (4, 72)])
def test_float32_patches_are_as_accurate_as_torchs(inputs, outputs):
    shapes = (2, inputs, 9, 6, 7), (inputs, outputs, 5, 2, 3), (outputs,)
    tensors = [torch.randn(shape, device="cuda") for shape in shapes]
    functions = (partial(f.conv_transpose, stride=[5, 2, 3]) for f in (torch_ops, native))
    compare(*functions, tensors)
