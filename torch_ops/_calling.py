"""How the Python functions reach the operators."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.jit._builtins import _register_builtin
from torch.jit._state import _python_cu
from torch.overrides import has_torch_function_variadic

from torch_ops._library import native

Ints = int | Sequence[int]
Function = TypeVar("Function", bound=Callable[..., object])
Number = TypeVar("Number", int, float)


class _Operators(Protocol):
    def __getattr__(self, name: str) -> Callable[..., Tensor]: ...


def scriptable(function: Function) -> Function:
    """Makes TorchScript compile a call of `function` to the operator of the same name."""
    _register_builtin(function, f"myops::{function.__name__}")
    return function


def operators(*tensors: object) -> _Operators:
    """The direct bindings, unless a compiler, mode or tensor subclass has to see the call."""
    is_watched = is_dynamo_compiling() or has_torch_function_variadic(*tensors)
    return torch.ops.myops if is_watched else native


@functools.cache
def _scripted(definition: str) -> Callable[..., Tensor]:
    graph = torch.jit.CompilationUnit(f"def call{definition}").call.graph
    # A trace can be saved only if what it calls has a qualified name.
    name = f"__torch__.torch_ops.call_{_scripted.cache_info().currsize}"
    function: Callable[..., Tensor] = _python_cu.create_function(name, graph)
    return function


class _Traced:
    """torch.jit.trace gives sizes as tensors, and would record our operators' as constants."""

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        def call(*arguments: object) -> Tensor:
            tensors: list[Tensor] = []

            def text_of(value: object, is_size: bool = False) -> str:
                if isinstance(value, list | tuple):
                    items = ", ".join(text_of(item, True) for item in value)
                    return f"[{items}]" if value else "()"
                if not isinstance(value, Tensor):
                    return repr(value)
                tensors.append(value)
                number = "float" if value.is_floating_point() else "int"
                return f"{number}(t{len(tensors)})" if is_size else f"t{len(tensors)}"

            body = f"torch.ops.myops.{name}({', '.join(map(text_of, arguments))})"
            parameters = ", ".join(f"t{i + 1}" for i in range(len(tensors)))
            return _scripted(f"({parameters}):\n  return {body}\n")(*tensors)

        return call


def sizing_operators(x: Tensor, sizes: Iterable[object] | None) -> _Operators:
    """`operators`, for a call whose sizes may follow those of a tensor."""
    if torch.jit.is_tracing() and any(isinstance(size, Tensor) for size in sizes or ()):
        return _Traced()
    return operators(x)


def as_list(values: Number | Sequence[Number]) -> Sequence[Number]:
    if isinstance(values, (tuple, list)):
        return values
    if isinstance(values, (int, float)) or not isinstance(values, Iterable):
        return [values]
    return [cast(Number, values)] if getattr(values, "ndim", None) == 0 else list(values)
