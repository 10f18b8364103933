"""Tensors of more than 2^31 elements."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_ops
from torch_ops import _layers

pytestmark = [pytest.mark.cuda, pytest.mark.large, pytest.mark.xdist_group("large")]


@pytest.fixture(autouse=True)
def return_memory():
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize(
    ("shape", "dims"),
    [((46349, 46351), (1, 0)), ((3, 2**30 + 1), (1, 0)), ((4100, 2050, 256), (1, 0, 2))],
)
def test_permute(shape, dims):
    x = torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    assert torch.equal(torch_ops.permute(x, dims), x.permute(dims))


@pytest.mark.parametrize(
    ("shape", "channels_last"),
    [
        ((1, 1, 2**31 + 9), False),
        ((2**16, 700, 49), False),
        ((17, 256, 512 * 1024), False),
        ((17, 256, 512 * 1024), True),
        ((1, 3, 2**30), True),
    ],
)
def test_global_pools(shape, channels_last):
    batch, channels, count = shape
    x = torch.ones(batch, count, channels, dtype=torch.bfloat16, device="cuda").mT
    x = (x if channels_last else x.contiguous()).requires_grad_()
    mean = torch_ops.global_avg_pool(x)
    assert (mean == 1).all()
    (gradient,) = torch.autograd.grad(mean, x, torch.full_like(mean, 2.0**20))
    assert (
        gradient.amin().item() == gradient.amax().item() == pytest.approx(2.0**20 / count, rel=0.01)
    )

    x.detach()[-1, -1, -2] = 3
    peak = torch_ops.global_max_pool(x)
    assert peak[-1, -1] == 3
    (gradient,) = torch.autograd.grad(peak.sum(), x)
    assert gradient[-1, -1, -2] == 1
    assert sum(part.sum(dtype=torch.float32) for part in gradient.chunk(8, 2)) == batch * channels


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "groups"),
    [((50000, 8, 1, 3840), (16, 1, 1, 1), 8), ((1, 16, 124, 1282, 722), (16, 16, 1, 3, 3), 1)],
)
def test_conv_equals_its_slices(x_shape, weight_shape, groups):
    x = torch.randn(x_shape, dtype=torch.bfloat16, device="cuda")
    weight = torch.randn(weight_shape).to(x) / 12
    bias = torch.randn(16).to(x)
    output = torch_ops.conv(x, weight, bias, groups=groups)
    dim, convolve = (0, F.conv2d) if len(x_shape) == 4 else (2, F.conv3d)
    for start in (0, x_shape[dim] // 2, x_shape[dim] - 2):
        part = x.narrow(dim, start, 2).float()
        expected = convolve(part, weight.float(), bias.float(), groups=groups)
        assert_close(output.narrow(dim, start, 2).float(), expected, atol=0.03, rtol=0.02)


def test_conv_gradients():
    x = torch.ones(2100, 64, 128, 128, dtype=torch.bfloat16, device="cuda")
    x = x.to(memory_format=torch.channels_last).requires_grad_()
    weight, bias = x.new_ones(8, 64, 1, 1).requires_grad_(), x.new_ones(8).requires_grad_()
    output = torch_ops.conv(x, weight, bias)
    gradients = torch.autograd.grad(output, (x, weight, bias), torch.randint_like(output, 2))
    assert gradients[0][-1].float().mean().item() == pytest.approx(4, rel=0.01)
    for gradient in gradients[1:]:
        assert_close(gradient, torch.full_like(gradient, 2100 * 128 * 64), atol=0, rtol=0.02)


def test_conv_gradients_of_one_large_sample():
    length = 2**28 + 5
    x = torch.ones(1, 8, length, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    weight = x.new_ones(8, 8, 3).requires_grad_()
    output = torch_ops.conv(x, weight, padding=1)
    gradients = torch.autograd.grad(output, (x, weight), torch.ones_like(output))
    for tensor in (output, gradients[0]):
        assert tensor[..., 1:-1].amin() == tensor[..., 1:-1].amax() == 24
        assert (tensor[..., :: length - 1] == 16).all()
    assert_close(gradients[1], torch.full_like(weight, length), atol=0, rtol=0.02)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_interpolate(memory_format):
    x = torch.ones(17, 256, 512, 512, dtype=torch.bfloat16, device="cuda")
    x = x.to(memory_format=memory_format).requires_grad_()
    output = torch_ops.interpolate(x, scale_factor=2)
    assert output.amin() == output.amax() == 1
    (gradient,) = torch.autograd.grad(output, x, output.detach())
    assert gradient.amin() == gradient.amax() == 4


@pytest.mark.parametrize("shape", [(190, 64, 64, 2933), (1, 1, 16777217, 2)])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_max_pool_equals_its_slices(shape, memory_format):
    x = torch.empty(shape, dtype=torch.float16, device="cuda", memory_format=memory_format)
    x = x.normal_().requires_grad_()
    taps = 2 if shape[0] > 1 else 1
    output = torch_ops.max_pool(x, taps)
    (gradient,) = torch.autograd.grad(output, x, output.detach())
    for sample in {0, shape[0] - 1}:
        part = x[sample : sample + 1].detach().contiguous().requires_grad_()
        expected = F.max_pool2d(part, taps)
        assert torch.equal(output[sample], expected[0])
        assert torch.equal(gradient[sample], torch.autograd.grad(expected, part, expected)[0][0])


def test_max_pool_of_many_rows():
    x = torch.randn(190, 64, 180_001, dtype=torch.float16, device="cuda")
    assert torch.equal(torch_ops.max_pool(x, 3, 1, 1)[-1], F.max_pool1d(x[-1], 3, 1, 1))


def test_arithmetic_and_sums():
    x = torch.ones(2**16 + 3, 2**15, dtype=torch.bfloat16, device="cuda")
    rows = torch.arange(len(x), device="cuda").remainder(100).to(x)[:, None]
    products = torch_ops.multiply(x, rows)
    assert torch.equal(products[:, -1:], rows)
    assert torch.equal(torch_ops.mean(products, 1, True), rows)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_norms(memory_format):
    x = torch.ones(17, 512, 512, 512, dtype=torch.bfloat16, device="cuda")
    x = x.to(memory_format=memory_format)
    x[-1] = 18
    y = _layers._batch_norm_layer(x, *[None] * 4, True, 0.1, 1e-5, "relu", 0, False, None)
    assert y[-1].amin() == y[-1].amax() == 4
    assert y[:-1].amax() == 0
    del y
    x[-1, -1, -1, ::2] = 16
    assert _layers._layer_norm(x, [512], None, None, 1e-5)[-1, -1, -1, -2:].tolist() == [-1, 1]
