"""The fused layers behind optimize, against the calls that they stand for."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from compare import compare, leaves
from layouts import LAYOUTS, channels_last, significant_strides
from table import each_float
from torch.testing import assert_close

import torch_ops
from benchmarks.accuracy import check_accuracy, widened
from benchmarks.measure import step
from benchmarks.native import ACTIVATIONS
from torch_ops import _layers

SHAPES = [(4, 16, 9, 8), (3, 20, 5, 7), (5, 7, 33), (64, 24), (2, 600, 3, 2, 4), (8, 32, 40, 40)]


def batch_norms(activation, training, statistics):
    """Ours and torch's, as functions of x, weight, bias and any residual."""

    def running(x):
        return [values.to(x.device, x.dtype, copy=True) for values in statistics]

    def ours(x, weight, bias, residual=None):
        tail = activation, 0.01, False, residual
        return _layers._batch_norm_layer(x, *running(x), weight, bias, training, 0.1, 1e-5, *tail)

    def native(x, weight, bias, residual=0):
        output = F.batch_norm(x, *running(x), weight, bias, training)
        return ACTIVATIONS[activation](output + residual)

    return ours, native


def norm_tensors(shape, dtype, device, residual=False):
    channels = shape[1]
    tensors = [torch.randn(shape) + 3, torch.rand(channels) + 0.5, torch.randn(channels)]
    statistics = [(torch.rand(channels) + 2.5).to(dtype), (torch.rand(channels) + 0.5).to(dtype)]
    return [t.to(device, dtype) for t in tensors + [torch.randn(shape)] * residual], statistics


@each_float
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "misaligned_channels_last"])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(shape, layout, training, dtype, device):
    if dtype == torch.float64:
        layout = layout.removeprefix("misaligned_")  # ATen's, and see below
    for activation, residual in [("none", False), ("silu", False), ("none", True), ("gelu", True)]:
        tensors, statistics = norm_tensors(shape, dtype, device, residual)
        tensors[0] = LAYOUTS[layout](tensors[0])
        ours, native = batch_norms(activation, training, statistics)
        # Unless it follows x, the parameters' gradients are all cancellation.
        gradient = torch.randn(shape).to(tensors[0]) + (tensors[0] - 2) / 2
        doubles = leaves(widened(tensor) for tensor in tensors)
        results = step(ours, leaves(tensors), gradient)
        # cuDNN's batch norm faults on a misaligned input.
        peers = step(native, leaves(tensor.clone() for tensor in tensors), gradient)
        for trio in zip(results, peers, step(native, doubles, gradient.double()), strict=True):
            check_accuracy(*trio)
        assert significant_strides(results[0]) == significant_strides(peers[0]) or len(shape) == 3


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("residual", [False, True])
def test_batch_norm_with_each_activation(activation, residual, device):
    tensors, statistics = norm_tensors((4, 16, 5, 5), torch.float32, device, residual)
    tensors = [channels_last(tensor) for tensor in tensors]
    ours, native = batch_norms(activation, True, statistics)
    gradient = torch.randn_like(tensors[0])
    close = {"atol": 1e-4, "rtol": 1e-4}
    assert_close(*(step(f, leaves(tensors), gradient) for f in (ours, native)), **close)

    def second(function):
        inputs = leaves(tensors)
        first = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(g.square().mean() for g in first), inputs)

    assert_close(second(ours), second(native), atol=2e-3, rtol=2e-3)
    tangents = tuple(map(torch.randn_like, tensors))
    with torch.autograd.forward_ad.dual_level():
        duals = list(map(torch.autograd.forward_ad.make_dual, tensors, tangents))
        outputs = [torch.autograd.forward_ad.unpack_dual(f(*duals)) for f in (ours, native)]
        assert_close(*outputs, **close)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_running_statistics(dtype, device):
    x = channels_last(torch.randn(8, 24, 7, 7, device=device) * 2 + 100).to(dtype)
    ours = [torch.rand(24, device=device) for _ in range(2)]
    native = [values.double() for values in ours]
    y = _layers._batch_norm_layer(x, *ours, None, None, True, 0.3, 1e-5, "none", 0, False, None)
    expected = F.batch_norm(x.double(), *native, None, None, True, 0.3)
    assert_close(ours, [values.float() for values in native], rtol=1e-4, atol=1e-4)
    assert_close(y, expected.to(dtype), rtol=0.01, atol=1e-4)


def test_batch_norm_refuses_a_single_value(device):
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        x = torch.ones(1, 4, device=device)
        _layers._batch_norm_layer(x, *[None] * 4, True, 0.1, 1e-5, "none", 0, False, None)


@each_float
@pytest.mark.parametrize("width", [8, 96, 100, 384, 1000, 2048, 4096, 7])
def test_layer_norm(width, dtype, device):
    for layout, affine in itertools.product(["contiguous", "reversed", "misaligned"], [2, 1, 0]):
        x = LAYOUTS[layout]((torch.randn(3, 11, width) + 5).to(device, dtype))
        given = [torch.randn(width).to(x) if i < affine else None for i in range(2)]
        exact = F.layer_norm(x.double(), [width], *(p if p is None else p.double() for p in given))
        ours = _layers._layer_norm(x, [width], *given, 1e-5)
        check_accuracy(ours, F.layer_norm(x, [width], *given), exact)
        assert ours.is_contiguous()


@each_float
@pytest.mark.parametrize("last", [False, True])
def test_folding(last, dtype, device):
    shapes = [(16, 8, 3, 3), (24, 1, 5, 5), (7, 3, 7, 7), (300, 1, 1, 1), (32, 48), (5, 16, 3)] * 5
    weights = [torch.randn(shape).to(device, dtype) for shape in shapes]
    weights[6] = channels_last(weights[6])
    vectors = [
        None if (i + j) % 4 == 0 else (torch.rand(len(weight)) + 0.5).to(weight)
        for i, weight in enumerate(weights)
        for j in range(5)
    ]
    present = [sum(1 << j for j in range(5) if (i + j) % 4) for i in range(len(weights))]
    given = [vector for vector in vectors if vector is not None]
    results = _layers._fold_norms(weights, given, present, [1e-3] * len(weights), last)
    for i, weight in enumerate(weights):
        bias, scale, shift, mean, variance = (
            torch.full([len(weight)], absent).to(device).double() if v is None else v.double()
            for v, absent in zip(vectors[5 * i :], [0, 1, 0, 0, 1], strict=False)
        )
        factor = scale / (variance + 1e-3).sqrt()
        exact = [(weight.movedim(0, -1) * factor).movedim(-1, 0), (bias - mean) * factor + shift]
        assert_close(results[2 * i : 2 * i + 2], [each.to(dtype) for each in exact])
        if weight.dim() == 4 and weight.size(1) > 1:
            assert (results[2 * i].stride(1) == 1) == (last or i == 6)


@pytest.mark.parametrize("permuted", [False, True])
@pytest.mark.parametrize("shape", [(2, 9, 7, 16), (2, 5, 7, 12)])
def test_linear(shape, permuted, device):
    def native(x, weight, bias, residual):
        output = F.linear(x, weight, bias)
        return F.gelu((output.permute(0, 3, 1, 2) if permuted else output) + residual)

    def ours(x, weight, bias, residual):
        return _layers._linear_layer(x, weight, bias, permuted, "gelu", 0, False, residual)

    residual = torch.randn(*shape[:3], 32)
    tensors = [torch.randn(shape), torch.randn(32, shape[3]), torch.randn(32)]
    tensors.append(residual.permute(0, 3, 1, 2) if permuted else residual)
    compare(ours, native, [tensor.to(device, torch.bfloat16) for tensor in tensors])


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("shape", [(2, 8, 6, 6), (8, 1, 1), ()])
def test_a_residual_of_another_shape_or_type(shape, in_place, device):
    x, weight = torch.randn(2, 4, 6, 6, device=device), torch.randn(8, 4, 3, 3, device=device)
    residual = torch.randn(shape, device=device)
    with torch.autocast(device, torch.bfloat16):
        ours = _layers._conv_layer(
            x, weight, None, 1, (), 1, 1, True, "relu", 0, in_place, residual
        )
        output = F.conv2d(x, weight, padding="same")
        expected = (output.add_(residual) if in_place else output + residual).relu()
    assert_close(ours, expected, atol=0.1, rtol=0.02)


@pytest.mark.cuda
def test_our_kernels_run():
    x, ones = channels_last(torch.randn(4, 16, 8, 8, device="cuda")), torch.ones(16, device="cuda")
    norm = x, ones, ones, ones, ones, True, 0.1, 1e-5, "relu", 0, False, x
    calls = {
        "normalize/batch": (_layers._batch_norm_layer, *norm),
        "normalize/layer": (_layers._layer_norm, x, [8], None, None, 1e-5),
        "normalize/fold": (_layers._fold_norms, [x], [], [0], [0.0], True),
    }
    for strategy, call in calls.items():
        assert torch_ops.explain(*call)[-1].strategy == strategy


def test_norms_of_a_lazily_negated_input(device):
    x = torch._neg_view(torch.randn(4, 16, 32, device=device))
    assert_close(_layers._layer_norm(x, [32], None, None, 1e-5), F.layer_norm(x, [32]))
    ours = _layers._batch_norm_layer(x, *[None] * 4, True, 0.1, 1e-5, "none", 0, False, None)
    assert_close(ours, F.batch_norm(x, None, None, training=True))
