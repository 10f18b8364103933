"""Each depthwise kernel is reached, right and deterministic."""

from random import Random

import pytest
import torch
from cases import conv_case
from compare import assert_same, compare, leaves
from layouts import LAYOUTS, random_layout
from random_cases import random_depthwise_layer
from routes import force, reroute_plans
from table import CONV, OPS_BY_NAME

from benchmarks import native
from benchmarks.measure import extra_memory, step

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("clean_cache")]

HALVES = [torch.float16, torch.bfloat16]
TYPES = {
    "columns": [*HALVES, torch.float32],
    "sliding": [*HALVES, torch.float32],
    "banded": HALVES,
    "gather": [torch.bfloat16, torch.float32, torch.float64],
}


def layer(x, taps, multiplier=1, **arguments):
    if "padding" not in arguments:
        arguments["padding"] = [arguments.get("dilation", 1) * (k // 2) for k in taps]
    return conv_case(x, (x[1] * multiplier, 1, *taps), groups=x[1], **arguments)


LAYERS = {
    "columns": [
        layer((3, 40, 30, 28), (3, 3), activation="silu"),
        layer((70, 54, 14, 14), (3, 3), activation="gelu"),
        layer((2, 524, 9, 16), (3, 3), residual=(2, 524, 9, 16)),
        layer((2, 24, 40, 20), (3, 3), dilation=[2, 1], padding=[2, 1]),
    ],
    "sliding": [
        layer((3, 40, 30, 30), (3, 3), activation="silu"),
        layer((70, 144, 14, 14), (3, 3), residual=(70, 144, 14, 14)),
        layer((2, 54, 33, 28), (5, 5), stride=2, activation="gelu"),
        layer((5, 36, 7, 7), (7, 7)),
        layer((2, 24, 19, 20), (3, 3), dilation=2),
        layer((2, 7, 20, 22), (4, 6), stride=[1, 3], activation="sigmoid"),
        layer((2, 16, 12, 40), (1, 21)),
        layer((3, 48, 500), (31,)),
        layer((2, 70, 301), (4,), padding=3, activation="silu"),
        layer((2, 108, 5, 14, 14), (3, 3, 3), stride=[1, 2, 2]),
    ],
    "banded": [
        layer((3, 5, 56, 56), (31, 31)),
        layer((37, 16, 14, 14), (27, 27), activation="silu"),
        layer((9, 8, 7, 7), (13, 13), residual=(9, 8, 7, 7)),
        layer((1, 3, 150, 211), (51, 5)),
        layer((2, 4, 40, 70), (5, 51), activation="gelu"),
        layer((2, 3, 64, 64), (11, 8), padding=0),
    ],
    "gather": [
        layer((5, 12, 17, 19), (3, 3), multiplier=3, activation="silu"),
        layer((2, 40, 21, 21), (3, 5), stride=2, dilation=3),
        layer((1, 4, 5, 6, 7), (2, 3, 2), multiplier=2, padding=3),
        layer((2, 3, 700), (200,)),
    ],
}


@pytest.mark.parametrize(
    ("route", "case", "dtype"),
    [(route, case, dtype) for route in LAYERS for case in LAYERS[route] for dtype in TYPES[route]],
)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_route(route, case, dtype, layout):
    tensors = [LAYOUTS[layout](tensor) for tensor in case.tensors(dtype, "cuda")]
    assert force(route, CONV.ours(case), tensors) == {"forward", "all_gradients"}
    compare(CONV.ours(case), CONV.native(case), tensors, layout=LAYOUTS[layout])
    gradient = torch.randn_like(CONV.ours(case)(*tensors))
    assert_same(*(step(CONV.ours(case), leaves(tensors), gradient) for _ in range(2)))


@pytest.mark.parametrize("taps", [(3, 3), (5, 5), (7, 7), (3, 3, 3)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("width", [15, 28, 32])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_filters_that_are_kept_in_registers(taps, stride, width, layout, dtype):
    case = layer((3, 18, *[4, 21, width][-len(taps) :]), taps, stride=stride, activation="silu")
    tensors = [LAYOUTS[layout](tensor) for tensor in case.tensors(dtype, "cuda")]
    force("columns", CONV.ours(case), tensors)
    compare(CONV.ours(case), CONV.native(case), tensors, layout=LAYOUTS[layout])


@pytest.mark.parametrize("route", ["sliding", "banded", "gather"])
@pytest.mark.parametrize("seed", range(30))
def test_random_layers(route, seed):
    rng = Random(f"{route}{seed}")
    name, case = random_depthwise_layer(rng, route)
    op = OPS_BY_NAME[name]
    arrange = rng.choice([*LAYOUTS.values(), lambda x: random_layout(x, rng)])
    tensors = [arrange(tensor) for tensor in case.tensors(rng.choice(TYPES[route]), "cuda")]
    assert force(route, op.ours(case), tensors)
    compare(op.ours(case), op.native(case), tensors, layout=arrange)


@pytest.mark.parametrize("route", LAYERS)
@pytest.mark.parametrize("activation", native.ACTIVATIONS)
@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_any_activation_and_any_subset_of_gradients(route, activation, wanted):
    case = layer((2, 8, 12, 14), (3, 3), activation=activation)
    # Small whole numbers, so that no sum lies just beside a kink of the activation.
    tensors = [(2 * t).round() for t in case.tensors(torch.float16, "cuda")]
    tensors[2] += 0.5
    gradient = torch.randn(2, 8, 12, 14).half()

    def gradients(function, tensors):
        tensors = [t.detach().requires_grad_(i in wanted) for i, t in enumerate(tensors)]
        output = function(*tensors)
        return torch.autograd.grad(output, [tensors[i] for i in wanted], gradient.to(output))

    gradients(CONV.ours(case), tensors)
    reroute_plans(route)
    expected = gradients(CONV.native(case), [tensor.cpu().double() for tensor in tensors])
    for result, exact in zip(gradients(CONV.ours(case), tensors), expected, strict=True):
        assert (result.cpu() - exact).norm() < 4e-3 * exact.norm()


@pytest.mark.parametrize("route", LAYERS)
@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("where", ["x", "gradient"])
@pytest.mark.parametrize("position", [(0, 0), (9, 11), (17, 23)])
def test_nan_and_infinity_reach_the_same_results(route, special, where, position):
    case = layer((2, 8, 18, 24), (7, 7))
    tensors = case.tensors(torch.float16, "cuda")
    force(route, CONV.ours(case), tensors)
    gradient = torch.randn_like(tensors[0])
    (tensors[0] if where == "x" else gradient)[(1, 3, *position)] = special
    results = step(CONV.ours(case), leaves(tensors), gradient)
    doubles = leaves(tensor.cpu().double() for tensor in tensors)
    expected = step(CONV.native(case), doubles, gradient.cpu().double())
    for result, exact in zip(results, expected, strict=True):
        torch.testing.assert_close(
            result.cpu().double(), exact, atol=0.1, rtol=0.01, equal_nan=True
        )


@pytest.mark.parametrize("taps", [(3, 3), (13, 13)])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_training_takes_no_memory_but_partial_sums(taps, layout):
    case = layer((64, 96, 56, 56), taps, activation="relu6")
    tensors = leaves(LAYOUTS[layout](tensor) for tensor in case.tensors(torch.bfloat16, "cuda"))
    gradient = torch.randn_like(tensors[0])
    extra = extra_memory(lambda: step(CONV.ours(case), tensors, gradient), "cuda")
    assert extra < gradient.nbytes / 4
