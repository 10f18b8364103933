"""The operators as Python functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit._builtins import _register_builtin
from torch.overrides import has_torch_function_variadic

from torch_ops._library import native

Ints = int | Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Tensor])


class _Operators(Protocol):
    def __getattr__(self, name: str) -> Callable[..., Tensor]: ...


def _scriptable(function: Function) -> Function:
    """Makes TorchScript compile a call of `function` to the operator of the same name."""
    _register_builtin(function, f"myops::{function.__name__}")
    return function


def _operators(*tensors: Tensor | None) -> _Operators:
    """The direct bindings, unless a compiler, mode or tensor subclass has to see the call."""
    return torch.ops.myops if is_compiling() or has_torch_function_variadic(*tensors) else native


def _list(values: Ints) -> Sequence[int]:
    if isinstance(values, (tuple, list)):
        return values
    return [values] if isinstance(values, int) or not isinstance(values, Iterable) else list(values)


@_scriptable
def permute(x: Tensor, dims: Ints) -> Tensor:
    """`x.permute(dims)` as a new contiguous tensor."""
    return _operators(x).permute(x, _list(dims))


@_scriptable
def rearrange(x: Tensor, pattern: str, /, **sizes: int) -> Tensor:
    """`einops.rearrange(x, pattern, **sizes).contiguous()`; a view if no data has to move."""
    return _operators(x).rearrange(x, pattern, list(sizes), list(sizes.values()))


@_scriptable
def copy_(dst: Tensor, src: Tensor) -> Tensor:
    """`dst.copy_(src)`, also when the two share memory. Refuses a `dst` that overlaps itself."""
    return _operators(dst, src).copy_(dst, src)


@_scriptable
def contiguous(x: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    """`x.contiguous(memory_format=memory_format)`."""
    return _operators(x).contiguous(x, memory_format)


@_scriptable
def global_avg_pool(x: Tensor, keepdim: bool = True) -> Tensor:
    """The mean over all dimensions after the first two."""
    return _operators(x).global_avg_pool(x, keepdim)


@_scriptable
def global_max_pool(x: Tensor, keepdim: bool = True) -> Tensor:
    """The maximum over all dimensions after the first two. Its gradient goes to the first one."""
    return _operators(x).global_max_pool(x, keepdim)


@_scriptable
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    activation: str = "none",
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(F.convNd(x, weight, bias, ...) + residual)` in 1, 2 or 3 dimensions.

    `activation` is none, relu, relu6, leaky_relu, silu, gelu, hardswish or sigmoid.
    """
    amount = padding if isinstance(padding, str) else _list(padding)
    return _operators(x, weight, bias, residual).conv(
        x, weight, bias, _list(stride), amount, _list(dilation), groups, activation, residual
    )


@_scriptable
def conv_raw(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding_before: Ints,
    padding_after: Ints,
    dilation: Ints,
    groups: int,
    activation: str,
    slope: float,
    residual: Tensor | None,
) -> Tensor:
    """`conv` with separate padding for the two ends of each dimension, and leaky_relu's slope."""
    window = _list(stride), _list(padding_before), _list(padding_after), _list(dilation), groups
    return _operators(x, weight, bias, residual).conv_raw(
        x, weight, bias, *window, activation, slope, residual
    )


@_scriptable
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    activation: str = "none",
) -> Tensor:
    """`activation(F.conv_transposeNd(x, weight, bias, ...))` in 1, 2 or 3 dimensions."""
    window = _list(stride), _list(padding), _list(output_padding), groups, _list(dilation)
    return _operators(x, weight, bias).conv_transpose(x, weight, bias, *window, activation)
