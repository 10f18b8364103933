"""Copying a model, with the functions that hold parts of it."""

import copy
import functools
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.utils import _pytree

Model = TypeVar("Model", bound=nn.Module)

HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def _attributes(module: nn.Module) -> Iterator[Any]:
    """Its own, and what those that are containers hold; but no hooks."""
    for name, value in vars(module).items():
        if "_hooks" not in name:
            yield value
            if type(value) in (list, tuple, dict) or name == "_modules":
                yield from _pytree.tree_leaves(value)


def parts_of_model(model: nn.Module) -> set[int]:
    values = (value for module in model.modules() for value in (module, *_attributes(module)))
    return {id(value) for value in values if not isinstance(value, int | float | str | None)}


def _filled(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _held_by(function: Any) -> list[Any]:
    if isinstance(function, MethodType):
        return [function.__self__]
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords.values()]
    if isinstance(function, FunctionType):
        cells = function.__closure__ or ()
        return [
            *(value for cell in cells for value in _filled(cell)),
            *(function.__defaults__ or ()),
        ]
    return []


def callables_of(module: nn.Module) -> list[Any]:
    hooks = [hook for name in HOOKS for hook in getattr(module, name).values()]
    kinds = FunctionType, MethodType, functools.partial
    return hooks + [value for value in _attributes(module) if isinstance(value, kinds)]


def reached_from(function: Any) -> Iterator[Any]:
    """A function, and whatever is bound into it."""
    seen, waiting = set(), [function]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen.add(id(value))
            waiting += _held_by(value)
            yield value


def reaches(function: Any, parts: set[int]) -> bool:
    return any(id(value) in parts for value in reached_from(function) if value is not function)


def _can_be_copied(value: Any) -> bool:
    try:
        copy.copy(value)
    except (TypeError, RuntimeError):
        return False
    return True


def copied(model: Model) -> Model:
    """Hooks and closures act on the copy in place of the model, and on the rest as before."""
    parts, memo = parts_of_model(model), dict[int, Any]()
    cells: list[tuple[CellType, CellType]] = []
    closures: list[tuple[FunctionType, FunctionType]] = []
    for module in model.modules():
        for value in _attributes(module):
            if isinstance(value, Tensor) and not value.is_leaf:  # as weight_norm leaves them
                memo[id(value)] = value.detach().clone()
            elif not isinstance(value, Tensor | nn.Module) and not _can_be_copied(value):
                memo[id(value)] = value
        for value in (v for function in callables_of(module) for v in reached_from(function)):
            if not reaches(value, parts):
                if id(value) not in parts:
                    memo[id(value)] = value
            elif isinstance(value, FunctionType) and id(value) not in memo:
                pairs = [(cell, CellType()) for cell in value.__closure__ or ()]
                closure = tuple(new for _, new in pairs)
                new = FunctionType(value.__code__, value.__globals__, value.__name__, None, closure)
                memo[id(value)] = functools.update_wrapper(new, value)
                cells += pairs
                closures.append((value, new))
    result = copy.deepcopy(model, memo)
    for cell, new_cell in cells:
        for value in _filled(cell):
            new_cell.cell_contents = copy.deepcopy(value, memo)
    for function, new in closures:
        new.__defaults__ = copy.deepcopy(function.__defaults__, memo)
        new.__kwdefaults__ = function.__kwdefaults__
    return result
