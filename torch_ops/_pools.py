"""The pooling operators."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ops._calling import Ints, as_list, operators, scriptable, sizing_operators


@scriptable
def global_avg_pool(x: Tensor, keepdim: bool = True) -> Tensor:
    """The mean over all dimensions after the first two."""
    return operators(x).global_avg_pool(x, keepdim)


@scriptable
def global_max_pool(x: Tensor, keepdim: bool = True) -> Tensor:
    """The maximum over all dimensions after the first two. Its gradient goes to the first one."""
    return operators(x).global_max_pool(x, keepdim)


@scriptable
def avg_pool(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`F.avg_poolNd` of a batch, in 1, 2 or 3 dimensions."""
    window = _window(kernel_size, stride, padding)
    return operators(x).avg_pool(x, *window, ceil_mode, count_include_pad, divisor_override)


@scriptable
def max_pool(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`F.max_poolNd` of a batch, in 1, 2 or 3 dimensions."""
    arguments = x, *_window(kernel_size, stride, padding), as_list(dilation), ceil_mode
    if return_indices:
        values, indices = torch.ops.myops.max_pool.indices(*arguments, return_indices=True)
        return values, indices
    return operators(x).max_pool(*arguments)


@scriptable
def adaptive_avg_pool(x: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """`F.adaptive_avg_poolNd` of a batch. An output size of None keeps the input's."""
    sizes = _sizes(x, output_size)
    return sizing_operators(x, sizes).adaptive_avg_pool(x, sizes)


@scriptable
def adaptive_max_pool(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """`F.adaptive_max_poolNd` of a batch. An output size of None keeps the input's."""
    sizes = _sizes(x, output_size)
    if return_indices:
        values, indices = torch.ops.myops.adaptive_max_pool.indices(x, sizes, True)
        return values, indices
    return sizing_operators(x, sizes).adaptive_max_pool(x, sizes)


def _window(kernel_size: Ints, stride: Ints | None, padding: Ints) -> tuple[Sequence[int], ...]:
    return as_list(kernel_size), () if stride is None else as_list(stride), as_list(padding)


def _sizes(x: Tensor, sizes: int | Sequence[int | None]) -> list[int]:
    if not isinstance(sizes, Sequence):
        return list(as_list(sizes))
    return [x.shape[dim] if size is None else size for dim, size in enumerate(sizes, -len(sizes))]
