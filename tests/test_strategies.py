"""Each GPU strategy is reached and right. `make sanitize` runs this under compute-sanitizer."""

import pytest
import torch
from compare import assert_same, compare
from layouts import LAYOUTS

import torch_ops
from benchmarks import native

pytestmark = pytest.mark.cuda


def strategies(*call, **keywords):
    return [step.strategy for step in torch_ops.explain(*call, **keywords)]


@pytest.mark.parametrize(
    ("shape", "dims", "strategy"),
    [
        ((5, 7, 3), (2, 0, 1), "copy/direct"),
        ((33, 17, 256), (1, 0, 2), "copy/direct"),
        ((384, 512), (1, 0), "copy/tiled"),
        ((331, 517), (1, 0), "copy/tiled"),
        ((3001, 2999), (1, 0), "copy/tiled"),
        ((3, 3, 20011), (0, 2, 1), "copy/tiled"),
        ((3, 20011, 3), (0, 2, 1), "copy/tiled"),
        ((90, 3, 5, 7, 11), (0, 4, 3, 2, 1), "copy/tiled"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float64], ids=str)
def test_copy(shape, dims, strategy, dtype):
    x = torch.randint(100, shape, device="cuda").to(dtype)
    assert strategies("permute", x, dims) == [strategy]
    for source in (x, LAYOUTS["misaligned"](x)):
        assert_same(torch_ops.permute(source, dims), x.permute(dims))
    converted = torch.empty(x.permute(dims).shape, device="cuda")
    assert_same(torch_ops.copy_(converted, x.permute(dims)), x.permute(dims).float())


@pytest.mark.parametrize(
    ("shape", "layout", "expected"),
    [
        ((7, 33, 49), "contiguous", ["staged"]),
        ((7, 33, 49), "misaligned", ["staged"]),
        ((7, 33, 64), "contiguous", ["rows"]),
        ((3, 5, 3001), "misaligned", ["rows"]),
        ((1, 3, 300_001), "contiguous", ["rows", "partials"]),
        ((3, 256, 49), "channels_last", ["columns"]),
        ((3, 1001, 49), "misaligned_channels_last", ["columns"]),
        ((3, 54, 33), "channels_last", ["columns"]),
        ((3, 3, 5), "misaligned_channels_last", ["columns"]),
        ((2, 3, 300_001), "channels_last", ["columns", "partials"]),
        ((1, 64, 30_001), "channels_last", ["columns", "partials"]),
        ((7, 33, 5, 3), "gapped", ["strided"]),
        ((9001, 3, 5), "channels_last", ["strided"]),
        ((1, 2, 100_001), "gapped", ["strided", "partials"]),
    ],
)
@pytest.mark.parametrize("name", ["global_avg_pool", "global_max_pool"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_reduce_and_spread(shape, layout, expected, name, dtype):
    x = LAYOUTS[layout](torch.randn(shape, device="cuda", dtype=dtype))
    assert strategies(name, x) == [f"reduce/{strategy}" for strategy in expected]
    compare(getattr(torch_ops, name), getattr(native, name), [x])


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_reduce_in_segments(layout):
    x = LAYOUTS[layout](torch.randn(3, 24, 30, 41, device="cuda"))[:, :, 1:-1, 1:-1]
    assert strategies("global_max_pool", x)[-1] == "reduce/partials"
    compare(torch_ops.global_max_pool, native.global_max_pool, [x])
