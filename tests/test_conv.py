"""What is particular to convolution."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, leaves
from layouts import channels_last
from torch.testing import assert_close

import torch_ops
from benchmarks import native, torchscript
from benchmarks.accuracy import relative_error


def test_an_empty_batch_gives_zero_gradients(device):
    tensors = leaves(
        torch.ones(shape, device=device) for shape in [(0, 3, 3, 3), (4, 3, 3, 3), (4,)]
    )
    output = torch_ops.conv(*tensors)
    assert output.shape == (0, 4, 1, 1)
    assert_same(
        list(torch.autograd.grad(output.sum(), tensors)), list(map(torch.zeros_like, tensors))
    )


@pytest.mark.parametrize("weight_shape", [(8, 1, 3, 3), (8, 4, 1, 1), (1, 4, 3, 3)])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_ambiguous_weights_keep_their_strides(weight_shape, memory_format, device):
    x = torch.randn(2, weight_shape[1], 6, 6, device=device)
    weight = torch.empty(weight_shape, device=device, memory_format=memory_format)
    output = torch_ops.conv(x, weight.normal_().requires_grad_())
    assert output.stride() == F.conv2d(x, weight).stride()
    assert torch.autograd.grad(output.sum(), weight)[0].stride() == weight.stride()


@pytest.mark.parametrize("activation", native.ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_nan_stays_inside_its_windows(activation, dtype, memory_format, device):
    x = torch.randn(2, 32, 20, 20, device=device, dtype=dtype).to(memory_format=memory_format)
    x[1, 3, 9, 9] = torch.nan
    weight, bias = torch.randn(32, 32, 3, 3).to(x) / 17, torch.randn(32).to(x)
    expected = torch.zeros(2, 32, 20, 20, dtype=torch.bool, device=device)
    expected[1, :, 8:11, 8:11] = True
    assert_same(torch_ops.conv(x, weight, bias, padding=1, activation=activation).isnan(), expected)


@pytest.mark.parametrize("activation", native.ACTIVATIONS)
def test_each_activation_has_all_its_derivatives(activation, device):
    shapes = [(2, 2, 5), (3, 2, 2), (3,)]
    tensors = leaves(2 * torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes)

    def function(*inputs):
        return torch_ops.conv(*inputs, activation=activation).square()

    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True, **options)


def test_mismatched_tensors_are_refused(device):
    x = torch.zeros(1, 2, 4, device=device)
    with pytest.raises(RuntimeError, match="conv: weight has dtype Double, expected x's Float"):
        torch_ops.conv(x, x.double())
    with pytest.raises(RuntimeError, match="conv: x has dtype Int"):
        torch_ops.conv(x.int(), x.int())
    if device == "cuda":
        with pytest.raises(RuntimeError, match="conv: bias is on cpu, expected x's device"):
            torch_ops.conv(x, x, torch.zeros(1))


def test_changing_a_saved_input_is_noticed(device):
    x, weight = torch.randn(1, 2, 4, device=device), torch.randn(3, 2, 2, device=device)
    output = torch_ops.conv(x, weight.requires_grad_())
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@pytest.mark.cuda
def test_tf32_follows_the_flag():
    x = torch.randn(8, 64, 32, 32, device="cuda").to(memory_format=torch.channels_last)
    weight = torch.randn(64, 64, 3, 3, device="cuda")
    exact = F.conv2d(x.double(), weight.double())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        rounded = relative_error(torch_ops.conv(x, weight), exact)
    assert relative_error(torch_ops.conv(x, weight), exact) < 2e-6
    assert rounded < 1e-3
    assert rounded > 1e-5 or torch.cuda.get_device_capability() < (8, 0)


def test_python_functions_can_be_scripted(device):
    def block(x, weight):
        x = torch_ops.contiguous(x, torch.channels_last)
        x = torch_ops.conv(x, weight, stride=2, activation="relu")
        x = torch_ops.conv(x, weight, padding="same", dilation=[1, 2])
        x = torch_ops.rearrange(torch_ops.global_max_pool(x), "b c 1 1 -> c b")
        return torch_ops.copy_(torch.empty_like(x.T), torch_ops.permute(x, [1, 0]))

    x, weight = torch.randn(2, 4, 9, 9, device=device), torch.randn(4, 4, 3, 3, device=device)
    assert_close(torchscript.script(block)(x, weight), block(x, weight))


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_saved_tensors_last_as_long_as_the_graph(activation, device):
    x, weight = (torch.randn(2, 2, size, device=device, requires_grad=True) for size in (9, 3))
    loss = torch_ops.conv(x, weight, activation=activation).sum()
    first = torch.autograd.grad(loss, x, retain_graph=True)
    assert torch.equal(*first, *torch.autograd.grad(loss, x))
    with pytest.raises(RuntimeError, match="a second time"):
        torch.autograd.grad(loss, x)


def test_a_wide_depthwise_filter_in_channels_last_returns(device):
    x = torch.ones(2, 8, 30, 70, device=device).bfloat16().to(memory_format=torch.channels_last)
    weight = x.new_ones(8, 1, 7, 31).requires_grad_()
    output = torch_ops.conv(x.requires_grad_(), weight, groups=8)
    assert (output == 7 * 31).all()
    assert (torch.autograd.grad(output.sum(), (x, weight))[1] == 2 * 24 * 40).all()


def test_a_shallow_volume_has_its_whole_weight_gradient_on_the_cpu():
    """glibc fills new memory with a pattern, so that anything unwritten shows."""
    program = """
import torch, torch_ops
x = torch.ones(2, 3, 4, 4, 4).bfloat16().to(memory_format=torch.channels_last_3d)
weight = torch.ones(4, 3, 5, 5, 5).bfloat16().requires_grad_()
(ours,) = torch.autograd.grad(torch_ops.conv(x, weight, padding=1).sum(), weight)
(exact,) = torch.autograd.grad(torch.conv3d(x.double(), weight.double(), padding=1).sum(), weight)
assert torch.equal(ours, exact)
"""
    environment = os.environ | {"MALLOC_PERTURB_": "130"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.parametrize("channels", [1, 3, 7, 15])
@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("name", "groups"), [("conv", 1), ("conv", 2), ("conv_transpose", 1)])
def test_a_strided_pointwise_filter_on_few_channels_last(name, groups, dims, channels, device):
    inputs = 48 if name == "conv_transpose" else channels * groups
    shapes = (4, inputs, *[64 // dims] * dims), (48, channels, *[1] * dims)
    tensors = [channels_last(torch.randint(-2, 3, shape, device=device)) for shape in shapes]
    results = []
    for library, dtype in (torch_ops, torch.float32), (native, torch.float64):
        typed = leaves(tensor.to(dtype) for tensor in tensors)
        output = getattr(library, name)(*typed, stride=2, groups=groups)
        results.append([each.double() for each in torch.autograd.grad(output.sum(), typed)])
    assert_same(*results)
