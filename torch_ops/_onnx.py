"""Our operators in standard ones, for `torch.onnx.export`.

The exporter breaks API operators up by itself, and looks the rest up in torch's decompositions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import decomposition_table, meta_table

from torch_ops import _library  # noqa: F401

Translation = Callable[..., Any]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "sigmoid": torch.sigmoid,
    **{name: getattr(F, name) for name in ("relu", "relu6", "silu", "gelu", "hardswish")},
}


def translates(translation: Translation) -> Translation:
    operator = getattr(torch.ops.myops, translation.__name__).default
    decomposition_table[operator] = translation
    meta_table[operator] = operator  # or fake tensors would take their strides from the translation
    return translation


def _activated(x: Tensor, activation: str, slope: float = 0.01) -> Tensor:
    return F.leaky_relu(x, slope) if activation == "leaky_relu" else _ACTIVATIONS[activation](x)


def _each(x: Tensor, *lists: Sequence[int]) -> list[list[int]]:
    return [list(values) * ((x.dim() - 2) // len(values)) for values in lists]


@translates
def conv_raw(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    stride, before, after, dilation = _each(x, *rest[:4])
    groups, activation, slope, residual = rest[4:]
    if before != after:
        ends = reversed(list(zip(before, after, strict=True)))
        x, before = F.pad(x, [amount for pair in ends for amount in pair]), [0] * len(before)
    output = torch.convolution(x, weight, bias, stride, before, dilation, False, [0], groups)
    return _activated(output if residual is None else output + residual, activation, slope)


@translates
def _conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    stride, padding, extra, dilation = _each(x, *rest[:3], rest[4])
    output = torch.convolution(x, weight, bias, stride, padding, dilation, True, extra, rest[3])
    return _activated(output, rest[5])


@translates
def _fold_norms(
    weights: list[Tensor], vectors: list[Tensor], present: list[int], eps: list[float], *_: Any
) -> list[Tensor]:
    results, left = [], iter(vectors)
    for i, weight in enumerate(weights):
        bias, scale, shift, mean, variance = (
            next(left).flatten() if present[i] >> j & 1 else weight.new_full([len(weight)], absent)
            for j, absent in enumerate((0, 1, 0, 0, 1))
        )
        factor = scale.float() / (variance.float() + eps[i]).sqrt()
        results.append((weight * factor.view(-1, *[1] * (weight.dim() - 1))).to(weight.dtype))
        results.append(((bias - mean) * factor + shift).to(weight.dtype))
    return results


@translates
def _relayout(x: Tensor, split: list[int], dims: list[int], shape: list[int], _: Any) -> Tensor:
    return x.reshape(split).permute(dims).reshape(shape).clone()


@translates
def global_avg_pool(x: Tensor, keepdim: bool = True) -> Tensor:
    return x.mean(list(range(2, x.dim())), keepdim)


@translates
def global_max_pool(x: Tensor, keepdim: bool = True) -> Tensor:
    return x.amax(list(range(2, x.dim())), keepdim)


@translates
def _global_argmax_pool(x: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    return global_max_pool(x, keepdim), x.flatten(2).argmax(2)


def _windows(
    x: Tensor, dim: int, size: int, window: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Along a dimension: each output's inputs, which of them exist, and its padded length."""
    end: Any
    count, outputs = x.size(dim), torch.arange(size, device=x.device)[:, None]
    if len(window) > 1:
        taps, stride, padding, dilation = window[4 * (dim - 2) :][:4]
        first, end = outputs * stride - padding, count
    else:
        taps, padding, dilation = (count + 2 * size - 2) // size, 0, 1
        first, end = outputs * count // size, ((outputs + 1) * count + size - 1) // size
    inputs = first + torch.arange(taps, device=x.device) * dilation
    padded = (inputs < end + padding).sum(1)
    return inputs.clamp(0, count - 1), (inputs >= 0) & (inputs < end), padded


def _gathered(x: Tensor, dim: int, inputs: Tensor) -> Tensor:
    """With `dim` last, and then its taps."""
    return (
        x.movedim(dim, -1)
        .index_select(-1, inputs.flatten())
        .view(*x.shape[:dim], *x.shape[dim + 1 :], *inputs.shape)
    )


def _pool_arguments(x: Tensor, sizes: list[int], window: list[int]) -> list[list[int]] | None:
    """Taps, stride, padding and dilation, if they give these sizes without ceil_mode."""
    extents = x.shape[2:]
    if len(window) < 2 and all(
        isinstance(n, int) and n % size == 0 for n, size in zip(extents, sizes, strict=True)
    ):
        taps = [n // size for n, size in zip(extents, sizes, strict=True)]
        return [taps, taps, [0] * len(taps), [1] * len(taps)]
    lists = [window[i::4] for i in range(4)]
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    fits = len(window) > 1 and all(
        statically_known_true(size == (n + 2 * padding - (taps - 1) * dilation - 1) // stride + 1)
        for n, size, taps, stride, padding, dilation in zip(extents, sizes, *lists, strict=True)
    )
    return lists if fits else None


@translates
def _window_maxima(
    x: Tensor, sizes: list[int], window: list[int], _: bool, wanted: int
) -> tuple[Tensor, Tensor]:
    arguments = _pool_arguments(x, sizes, window)
    with_indices, no_positions = wanted == 2, x.new_zeros(0, dtype=torch.uint8)
    if arguments and not with_indices:
        return getattr(F, f"max_pool{len(sizes)}d")(x, *arguments), no_positions
    positions = torch.arange(math.prod(x.shape[2:]), device=x.device).view(x.shape[2:]).expand_as(x)
    for dim in reversed(range(2, x.dim())):
        inputs, exists, _padded = _windows(x, dim, sizes[dim - 2], window)
        taps = _gathered(x, dim, inputs).masked_fill(~exists, -math.inf)
        if with_indices:
            best = taps.argmax(-1, keepdim=True)
            positions = _gathered(positions, dim, inputs).gather(-1, best)[..., 0].movedim(-1, dim)
        x = taps.amax(-1).movedim(-1, dim)
    return x, positions if with_indices else no_positions


def _averages(
    x: Tensor, sizes: list[int], window: list[int], counts_padding: bool, divisor: int
) -> Tensor:
    arguments = _pool_arguments(x, sizes, window)
    if arguments and not divisor:
        pooled: Tensor = getattr(F, f"avg_pool{len(sizes)}d")(
            x, *arguments[:3], False, counts_padding
        )
        return pooled
    for dim in range(2, x.dim()):
        inputs, exists, padded = _windows(x, dim, sizes[dim - 2], window)
        sums = _gathered(x, dim, inputs).masked_fill(~exists, 0).sum(-1)
        x = (sums if divisor else sums / (padded if counts_padding else exists.sum(1))).movedim(
            -1, dim
        )
    return x / divisor if divisor else x


def _ratio(x: Tensor, dim: int, size: int, coordinates: str, factors: list[float]) -> Tensor:
    count = x.new_ones(x.size(dim), dtype=torch.float64).sum()
    outputs = x.new_ones(size, dtype=torch.float64).sum()
    if coordinates == "align_corners":
        return (count - 1) / (outputs - 1).clamp(min=1) * (outputs > 1)
    return count.new_full((), 1 / factors[dim - 2]) if factors else count / outputs


def _nearest(x: Tensor, sizes: list[int], coordinates: str, factors: list[float]) -> Tensor:
    """Resize rounds in another order, and so would pick other pixels at some ratios."""
    for dim, size in enumerate(sizes, 2):
        outputs = torch.arange(size, device=x.device) + 0.5 * (coordinates == "half_pixel")
        points = outputs.float() * _ratio(x, dim, size, coordinates, factors).float()
        inputs = (points + 0.5 * (coordinates == "align_corners")).long()
        x = x.index_select(dim, inputs.clamp(max=x.size(dim) - 1))
    return x


def _antialiased(x: Tensor, sizes: list[int], cubic: bool, *rule: Any) -> Tensor:
    """As a matrix for each dimension. Runtimes differ from torch in Resize's own antialiasing."""
    for dim, size in enumerate(sizes, 2):
        ratio = _ratio(x, dim, size, *rule)
        outputs, inputs = (torch.arange(n, device=x.device) for n in (size, x.size(dim)))
        centres = ratio * outputs + 0.5 if rule[0] == "asymmetric" else ratio * (outputs + 0.5)
        t = ((inputs[:, None] + 0.5 - centres) / ratio.clamp(min=1)).abs().float()
        near, far = (1.5 * t - 2.5) * t * t + 1, (((t - 5) * t + 8) * t - 4) * -0.5
        weights = torch.where(t <= 1, near, far) * (t < 2) if cubic else (1 - t).clamp(min=0)
        x = (x.movedim(dim, -1) @ (weights / weights.sum(0)).to(x.dtype)).movedim(-1, dim)
    return x


@translates
def _resample(
    x: Tensor,
    sizes: list[int],
    _: bool,
    filter: str,
    coordinates: str,
    factors: list[float],
    *rest: Any,
) -> Tensor:
    window, counts_padding, divisor, _transposed = rest
    if not x.is_floating_point() and filter != "nearest":
        levels = _resample(x.float(), sizes, _, filter, coordinates, factors, *rest)
        return (levels + 0.5).clamp(0, 255).to(x.dtype)  # type: ignore[no-any-return]
    if filter in ("window", "adaptive"):
        return _averages(x, sizes, window, counts_padding, divisor)
    if filter.endswith("antialias"):
        return _antialiased(x, sizes, filter.startswith("cubic"), coordinates, factors)
    is_whole = bool(factors) and all(factor.is_integer() for factor in factors)
    if filter == "nearest" and not (is_whole and coordinates == "asymmetric"):
        return _nearest(x, sizes, coordinates, factors)
    shape = [*x.shape[:2], *sizes]
    by_factors = bool(factors) and coordinates != "align_corners"
    numbers, dtype = ([1, 1, *factors], torch.float32) if by_factors else (shape, torch.int64)
    vector = torch.stack([x.new_full((), number, dtype=dtype) for number in numbers])
    extent = [vector] if by_factors else [None, vector]
    attributes: dict[str, Any] = {
        "mode": filter,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": "floor",
    }
    return torch.onnx.ops.symbolic(
        "Resize", [x, None, *extent], attributes, dtype=x.dtype, shape=shape, version=18
    )
