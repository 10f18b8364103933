"""What `torch_ops.nn` and `optimize` call besides the public operators. TorchScript takes it all.

csrc/ops/layers/layers.h says what each fused layer equals.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ops._calling import Ints, as_list, operators, scriptable
from torch_ops._copies import permute


@scriptable
def _conv_layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    *rest: Any,
) -> Tensor:
    window = as_list(stride), as_list(padding), as_list(dilation)
    return operators(x, weight, rest[-1])._conv_layer(x, weight, bias, *window, *rest)


@scriptable
def _linear_layer(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return operators(x, weight, rest[-1])._linear_layer(x, weight, *rest)


@scriptable
def _batch_norm_layer(x: Tensor, *rest: Any) -> Tensor:
    return operators(x, rest[-1])._batch_norm_layer(x, *rest)


@scriptable
def _layer_norm(x: Tensor, shape: Ints, *rest: Any) -> Tensor:
    return operators(x)._layer_norm(x, as_list(shape), *rest)


@scriptable
def _fold_norms(weights: Sequence[Tensor], *rest: Any) -> Any:
    return operators(*weights)._fold_norms(weights, *rest)


def as_batch(x: Tensor, dims: int) -> Tensor:
    """torch's pools also take a single sample, which ours would mistake for a lower rank.

    On the CPU they take integers too.
    """
    if not x.is_floating_point() and not x.is_cuda:
        x = x.double()
    if x.dim() == dims + 2:
        return x
    if x.dim() != dims + 1:
        raise RuntimeError(
            f"pool: x has {x.dim()} dimensions, expected {dims + 1} or {dims + 2} in {dims}-D"
        )
    return x.unsqueeze(0)


def batched_like(result: Tensor, x: Tensor) -> Tensor:
    if result.is_floating_point() and not x.is_floating_point():
        result = result.to(x.dtype)
    return result if result.dim() == x.dim() else result.squeeze(0)


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    blocks = x.unflatten(-3, (x.size(-3) // (factor * factor), factor, factor))
    moved = permute(blocks, list(range(x.dim() - 2)) + [-2, -4, -1, -3])  # noqa: RUF005
    return moved.flatten(-4, -3).flatten(-2)


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    rows = x.unflatten(-2, (x.size(-2) // factor, factor))
    blocks = rows.unflatten(-1, (x.size(-1) // factor, factor))
    moved = permute(blocks, list(range(x.dim() - 2)) + [-3, -1, -4, -2])  # noqa: RUF005
    return moved.flatten(-5, -3)
