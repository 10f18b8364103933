"""What is particular to global pooling."""

import pytest
import torch
from compare import assert_same
from layouts import LAYOUTS
from table import each_float

import torch_ops

each_layout = pytest.mark.parametrize("layout", LAYOUTS)


@each_float
@each_layout
@pytest.mark.parametrize("count", [49, 65520])
def test_the_mean_of_ones_is_one(count, layout, dtype, device):
    ones = LAYOUTS[layout](torch.ones(2, 3, count, dtype=dtype, device=device))
    assert torch_ops.global_avg_pool(ones).flatten().tolist() == [1] * 6


@each_layout
def test_half_precision_is_summed_in_float(layout, device):
    x = LAYOUTS[layout](torch.rand(2, 54, 16, 56, 56, device=device).half())
    assert (torch_ops.global_avg_pool(x) - 0.5).abs().max() < 0.01


@each_layout
@pytest.mark.parametrize("shape", [(2, 3, 7, 7), (2, 16, 20, 20), (1, 3, 700, 300)])
@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 2.5])
def test_the_first_of_equal_values_takes_the_gradient(value, shape, layout, device):
    for first in (0, 5, shape[2] * shape[3] - 2):
        x = torch.full(shape, -torch.inf, dtype=torch.float16, device=device)
        x.flatten(2)[:, :, first:] = value
        x = LAYOUTS[layout](x).requires_grad_()
        for output in (torch_ops.global_max_pool(x.detach()), torch_ops.global_max_pool(x)):
            assert_same(output, torch.full_like(output, value))
        expected = torch.zeros(shape, dtype=torch.float16, device=device)
        expected.flatten(2)[:, :, 0 if value == -torch.inf else first] = 1
        assert_same(torch.autograd.grad(output.sum(), x)[0], expected)


def test_an_empty_plane_has_a_nan_mean_and_no_maximum(device):
    x = torch.zeros(2, 3, 0, device=device)
    assert_same(torch_ops.global_avg_pool(x), torch.full((2, 3, 1), torch.nan, device=device))
    with pytest.raises(RuntimeError, match=r"global_max_pool: .* not empty"):
        torch_ops.global_max_pool(x)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_output_strides_are_those_of_adaptive_pooling(layout, device):
    x = LAYOUTS[layout](torch.randn(2, 3, 4, 5, device=device))
    assert torch_ops.global_avg_pool(x).stride() == torch.nn.AdaptiveAvgPool2d(1)(x).stride()


def test_integers_are_refused(device):
    with pytest.raises(RuntimeError, match="global_avg_pool: x has dtype Long, expected Half"):
        torch_ops.global_avg_pool(torch.ones(2, 3, 4, dtype=torch.int64, device=device))
