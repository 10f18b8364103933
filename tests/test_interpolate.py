"""What is particular to resizing."""

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, compare
from layouts import LAYOUTS
from torch.testing import assert_close

import torch_ops


def raw(x, size, mode, coordinates, antialias=False):
    return torch_ops.interpolate_raw(x, size, None, mode, coordinates, None, antialias)


@pytest.mark.parametrize(
    ("mode", "coordinates", "size", "expected"),
    [
        ("nearest", "asymmetric", 3, [0, 1, 3]),
        ("nearest", "half_pixel", 3, [0, 2, 4]),
        ("nearest", "align_corners", 4, [0, 1, 3, 4]),
        ("linear", "asymmetric", 10, [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4]),
        ("linear", "half_pixel", 2, [0.75, 3.25]),
        ("linear", "align_corners", 3, [0, 2, 4]),
        ("area", "half_pixel", 2, [1, 3]),
    ],
)
def test_coordinate_rules(mode, coordinates, size, expected, device):
    x = torch.arange(5.0, device=device).view(1, 1, 5)
    assert raw(x, size, mode, coordinates).flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_asymmetric_coordinates_keep_every_input_when_doubling(mode, device):
    x = torch.randn(2, 3, 5, 6, device=device)
    assert_close(raw(x, [10, 12], mode, "asymmetric")[..., ::2, ::2], x)


@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    ("mode", "antialias"), [("nearest", False), ("bicubic", False), ("bilinear", True)]
)
@pytest.mark.parametrize("size", [[3, 100], [47, 13], [26, 1]])
def test_gradient_is_the_adjoint(coordinates, mode, antialias, size, device):
    x = torch.randn(2, 2, 14, 22, dtype=torch.float64, device=device, requires_grad=True)
    y = raw(x, size, mode, coordinates, antialias)
    gradient = torch.randn_like(y)
    assert_close((torch.autograd.grad(y, x, gradient)[0] * x).sum(), (y * gradient).sum())


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_what_torch_picks(mode, device):
    for size in range(1, 100, 7):
        x = torch.randn(1, 2, size, device=device)
        x[0, 0] = -0.0
        for target in range(1, 130, 3):
            ours, native = (f(x, target, mode=mode) for f in (torch_ops.interpolate, F.interpolate))
            assert torch.equal(ours.view(torch.int32), native.view(torch.int32))


def test_scale_factor_is_rounded_as_torch_rounds_it(device):
    def resize(x):
        return torch_ops.interpolate(x, scale_factor=120 / 88, mode="linear")

    torch.compiler.reset()
    compiled = torch.compile(resize, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, expected in [(88, 119), (50, 68)]:
        x = torch.randn(2, 3, size, device=device)
        assert resize(x).shape[2] == compiled(x).shape[2] == expected


@pytest.mark.parametrize(("shape", "size"), [((941, 941), 10), ((2, 70001), [1, 2])])
def test_antialias_at_any_ratio(shape, size, device):
    x = torch.ones(1, 1, *shape, device=device)
    resized = torch_ops.interpolate(x, size, mode="bilinear", antialias=True)
    assert_close(resized, torch.ones_like(resized), atol=1e-4, rtol=0)


def test_gradient_in_16_bits_is_rounded_once(device):
    x = torch.randn(2, 2, 16, 16, dtype=torch.bfloat16, device=device, requires_grad=True)
    y = torch_ops.interpolate(x, 512, mode="bilinear")
    gradient = torch.randn_like(y) + 1
    wide = x.detach().cpu().double().requires_grad_()
    (exact,) = torch.autograd.grad(
        F.interpolate(wide, 512, mode="bilinear"), wide, gradient.cpu().double()
    )
    assert_close(torch.autograd.grad(y, x, gradient)[0].cpu().double(), exact, atol=0, rtol=2**-8)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", False), *((mode, a) for mode in ("bilinear", "bicubic") for a in (False, True))],
)
@pytest.mark.parametrize("size", [[37, 224], [190, 131], [95, 53], [240, 206]])
@pytest.mark.parametrize("channels", [1, 3, 8])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_images_are_within_one_level_of_torch(mode, antialias, size, channels, layout, device):
    x = LAYOUTS[layout](torch.randint(256, (2, channels, 95, 103), dtype=torch.uint8))
    ours = torch_ops.interpolate(x.to(device), size, mode=mode, antialias=antialias)
    native = F.interpolate(x, size, mode=mode, antialias=antialias)
    assert_close(ours.cpu(), native, atol=int(mode != "nearest"), rtol=0)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_nan_reaches_only_the_outputs_that_read_it(mode, layout, device):
    x = LAYOUTS[layout](torch.randn(1, 8, 21, 22))
    x[0, 3, 9, 10] = torch.nan
    ours = torch_ops.interpolate(x.to(device), [50, 13], mode=mode)
    assert_same(ours.isnan().cpu(), F.interpolate(x.double(), [50, 13], mode=mode).isnan())


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("strategy", "shape", "size", "mode", "layout"),
    [
        ("walk", (40, 64, 30, 31), [61, 50], "bilinear", "channels_last"),
        ("walk", (3, 24, 9, 31), [40, 93], "bicubic", "channels_last"),
        ("walk", (2, 19, 40, 50), [90, 122], "bilinear", "channels_last"),
        ("walk", (2, 16, 5, 9, 11), [12, 17, 23], "trilinear", "channels_last"),
        ("walk", (3, 2, 100, 301), [233, 900], "bicubic", "contiguous"),
        ("walk", (3, 2, 50, 257), [100, 514], "nearest", "contiguous"),
        ("walk", (5, 7, 500), [1000], "linear", "contiguous"),
        ("shrink", (2, 72, 100, 120), [9, 11], "antialias", "channels_last"),
        ("direct", (4, 3, 300, 400), [31, 40], "bilinear", "contiguous"),
        ("staged", (40, 64, 30, 32), [61, 50], "bilinear", "contiguous"),
        ("staged", (3, 3, 700, 1300), [900, 2001], "bilinear", "channels_last"),
        ("plain", (1, 2, 2, 70001), [3, 2], "antialias", "contiguous"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_strategies(strategy, shape, size, mode, layout, dtype):
    x = LAYOUTS[layout](torch.randn(shape, device="cuda", dtype=dtype))
    arguments = {"size": size, "mode": mode}
    if mode == "antialias":
        arguments |= {"mode": "bilinear", "antialias": True}
    (kernel,) = torch_ops.explain("interpolate", x, **arguments)
    assert kernel.strategy == f"resample/{strategy}"

    def native(x):  # on a GPU, torch runs out of shared memory at the largest ratio
        wide = x.cpu().to(torch.promote_types(x.dtype, torch.float32))
        return F.interpolate(wide, **arguments).to(x)

    compare(lambda x: torch_ops.interpolate(x, **arguments), native, [x], layout=LAYOUTS[layout])


@pytest.mark.cuda
def test_the_same_size_is_a_copy():
    x = torch.randn(2, 3, 20, 30, device="cuda")
    (kernel,) = torch_ops.explain("interpolate", x, [20, 30], mode="bilinear")
    assert kernel.strategy.startswith("copy/")
    assert_same(torch_ops.interpolate(x, [20, 30], mode="bilinear"), x)
