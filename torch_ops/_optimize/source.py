"""What can be told about Python code without running it."""

import ast
import dis
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

from torch import nn

from torch_ops._optimize.copying import callables_of

_LIBRARIES = {"torch", "torch_ops", "numpy", *sys.stdlib_module_names}


class Refusal(Exception):
    """Why a forward pass cannot be captured."""


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _identity(code: CodeType) -> tuple[object, ...]:
    constants = [c for c in code.co_consts if not isinstance(c, CodeType)]
    return code.co_firstlineno, code.co_code, code.co_names, repr(constants)


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> tuple[dict[int, ast.FunctionDef], set[tuple[object, ...]]]:
    """A file's functions by their first lines, and what they compile to."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(text)
        compiled = compile(tree, "<source>", "exec", dont_inherit=True)
    definitions = {
        min([node.lineno, *(part.lineno for part in node.decorator_list)]): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    return definitions, set(map(_identity, _nested(compiled)))


@functools.lru_cache(maxsize=4096)
def _definition(code: CodeType, filename: str) -> ast.FunctionDef | None:
    try:
        definitions, compiled = _parsed("".join(linecache.getlines(filename)))
    except SyntaxError:
        return None
    # The file may have been edited since it was imported.
    return definitions.get(code.co_firstlineno) if _identity(code) in compiled else None


def definition_of(function: FunctionType) -> ast.FunctionDef:
    definition = _definition(function.__code__, function.__code__.co_filename)
    if definition is None:
        raise Refusal(f"the source of {function.__qualname__} is not available")
    return definition


def package_of(thing: object) -> str:
    return str(getattr(thing, "__module__", None)).partition(".")[0]


def _is_library(thing: object) -> bool:
    return package_of(thing) in _LIBRARIES


@functools.lru_cache(maxsize=4096)
def _names_reached(root: FunctionType | type) -> frozenset[str]:
    names: set[str] = set()
    seen: set[int] = set()
    waiting: list[object] = [root]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, MethodType | staticmethod | classmethod):
            waiting.append(thing.__func__)
        elif isinstance(thing, type) and (thing is root or not issubclass(thing, nn.Module)):
            waiting += [
                member
                for base in thing.__mro__
                if not _is_library(base)
                for name, member in vars(base).items()
                if name != "__init__"
            ]
        elif isinstance(thing, FunctionType) and not _is_library(thing):
            waiting.append(getattr(thing, "__wrapped__", None))
            own = {name for code in _nested(thing.__code__) for name in code.co_names}
            names |= own
            for found in map(thing.__globals__.get, own):
                is_package = isinstance(found, ModuleType)
                waiting += map(vars(found).get, own) if is_package else [found]
    return frozenset(names)


def names_reached(thing: object) -> frozenset[str]:
    """The globals and attributes that a callable's code names, and the code that it may call.

    Of a module, that is its class, its hooks and the functions that it holds, but not its children.
    Code in torch, numpy and the standard library is left out.
    """
    if isinstance(thing, nn.Module):
        return names_reached(type(thing)).union(*map(names_reached, callables_of(thing)))
    if isinstance(thing, functools.partial):
        return names_reached(thing.func)
    if isinstance(thing, MethodType):
        return names_reached(thing.__func__)
    if isinstance(owner := getattr(thing, "__self__", None), type):  # a Function's apply
        return _names_reached(owner)
    return _names_reached(thing if isinstance(thing, FunctionType | type) else type(thing))


def tests_types(module: nn.Module) -> bool:
    """Whether a forward, or a method that it names, uses a type for more than its name."""
    waiting, seen = ["forward"], set()
    while waiting:
        seen.add(name := waiting.pop())
        method = inspect.unwrap(getattr(type(module), name, len))
        if not isinstance(method, FunctionType) or _is_library(method):
            continue
        for code in _nested(method.__code__):
            waiting += set(code.co_names) - seen
            steps = (
                list(dis.get_instructions(code)) if {"type", "__class__"} & {*code.co_names} else []
            )
            for i, step in enumerate(steps):
                is_type = (step.opname, step.argval) in (
                    ("LOAD_GLOBAL", "type"),
                    ("LOAD_ATTR", "__class__"),
                )
                if is_type and all(later.argval != "__name__" for later in steps[i : i + 6]):
                    return True
    return False
