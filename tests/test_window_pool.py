"""What is particular to windowed pooling."""

from random import Random

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, compare
from layouts import LAYOUTS
from random_cases import random_adaptive_pool, random_max_pool

import torch_ops
from benchmarks import native, torchscript


def test_padded_average_has_a_gradient_of_one(device):
    x = LAYOUTS["channels_last"](torch.randn(1, 2, 4, 4, device=device)).requires_grad_()
    torch_ops.avg_pool(x, 2, 1, 1).sum().backward()
    assert_same(x.grad, torch.ones_like(x))


def test_ceil_mode_averages_what_is_left(device):
    x = torch.arange(1.0, 6, device=device).view(1, 1, 5)
    assert torch_ops.avg_pool(x, 2, ceil_mode=True).flatten().tolist() == [1.5, 3.5, 5]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", ["max_pool", "adaptive_max_pool"])
def test_ties_nans_and_indices(seed, name, device):
    rng = Random(seed)
    case = random_max_pool(rng) if name == "max_pool" else random_adaptive_pool(rng)
    if case.arguments.get("output_size") == [1] * (len(case.shapes["x"]) - 2):
        case.arguments["output_size"][0] = 2
    choices = torch.tensor([-torch.inf] * 8 + [-1, 0, 1] * 4 + [torch.nan])
    x = choices[torch.randint(len(choices), case.shapes["x"])].requires_grad_()
    values, indices = getattr(native, name)(x, **case.arguments, return_indices=True)
    gradient = torch.randint(4, values.shape).float()
    expected = (
        torch.zeros_like(x).flatten(2).scatter_add(2, indices.flatten(2), gradient.flatten(2))
    )

    dtype = rng.choice([torch.float16, torch.float32])
    ours = LAYOUTS[rng.choice(["contiguous", "channels_last"])](x.detach().to(device, dtype))
    pool = getattr(torch_ops, name)
    found, positions = pool(ours.requires_grad_(), **case.arguments, return_indices=True)
    assert_same([found.cpu().float(), positions.cpu()], [values, indices])
    for output in (found, pool(ours, **case.arguments)):
        (result,) = torch.autograd.grad(output, ours, gradient.to(output))
        assert_same(result.cpu().float().flatten(2), expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("taps", [3, 17])
def test_a_tangent_is_taken_at_the_maximum(taps, layout, device):
    x, tangent = (LAYOUTS[layout](torch.randn(3, 10, 41, 37, device=device)) for _ in range(2))
    ours, expected = (
        torch.func.jvp(lambda x, f=f: f.max_pool(x, kernel_size=taps, stride=2), (x,), (tangent,))
        for f in (torch_ops, native)
    )
    assert_same(ours, expected)


def test_indices_in_torchscript(device):
    @torchscript.script
    def pool(x):
        return torch_ops.max_pool(x, 2, return_indices=True)

    x = torch.randn(2, 3, 6, 6, device=device)
    assert_same(pool(x), F.max_pool2d(x, 2, return_indices=True))


@pytest.mark.cuda
@pytest.mark.parametrize(("taps", "size"), [(3, 1), (16, 1), (17, 8)])
def test_training_saves_one_byte_for_each_output_where_the_taps_fit(taps, size):
    x, saved = torch.randn(2, 4, 40, 40, device="cuda", requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), lambda t: t):
        output = torch_ops.max_pool(x, taps, 2)
    assert saved == [size * output.numel()]


@pytest.mark.cuda
def test_inference_allocates_only_the_output():
    x = torch.randn(8, 16, 64, 64, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    output = torch_ops.max_pool(x, 2)
    assert torch.cuda.max_memory_allocated() - before == output.nbytes


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
def test_a_window_over_the_whole_input_is_a_reduction(name):
    steps = torch_ops.explain(name, torch.randn(4, 8, 7, 7, device="cuda"), 7)
    assert {step.strategy.split("/")[0] for step in steps} == {"reduce"}


@pytest.mark.cuda
@pytest.mark.parametrize(
    "shape",
    [(70, 32, 112, 112), (300, 40, 13, 13), (5, 3, 4099), (3, 8, 9, 70, 130), (9, 54, 75, 75)],
)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_max_pool_over_many_tiles(shape, layout):
    x = LAYOUTS[layout](torch.randn(shape, device="cuda"))
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    functions = (lambda x, f=f: f.max_pool(x, **window) for f in (torch_ops, native))
    compare(*functions, [x], exact=True, layout=LAYOUTS[layout])


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("strategy", "shape", "layout", "window"),
    [
        ("boxes", (5, 7, 30, 33), "contiguous", {"kernel_size": 2}),
        ("boxes", (3, 16, 19, 22), "channels_last", {"kernel_size": 3, "ceil_mode": True}),
        ("boxes", (3, 11, 1001), "contiguous", {"kernel_size": 4}),
        ("walk", (16, 64, 40, 41), "channels_last", {"kernel_size": 3, "stride": 1, "padding": 1}),
        ("direct", (16, 64, 40, 41), "channels_last", {"kernel_size": 5, "stride": 1}),
        ("shrink", (3, 40, 70, 90), "channels_last", {"kernel_size": 21, "padding": 3}),
        ("staged", (16, 64, 40, 41), "contiguous", {"kernel_size": 3, "stride": 1, "padding": 1}),
    ],
)
def test_avg_pool_strategies(strategy, shape, layout, window):
    x = LAYOUTS[layout](torch.randn(shape, device="cuda").half())
    assert [step.strategy for step in torch_ops.explain("avg_pool", x, **window)] == [
        f"resample/{strategy}"
    ]
    functions = (lambda x, f=f: f.avg_pool(x, **window) for f in (torch_ops, native))
    compare(*functions, [x], layout=LAYOUTS[layout])
