"""What is known about the calls in a graph: their arguments, results and side effects."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from torch_ops._optimize.code import ARITHMETIC, IN_PLACE

_TENSOR_MODULES = {"torch", "torch.functional", "torch.nn.functional", "torch._C._nn"}
_ARITHMETIC = {getattr(operator, f"__{name}__") for name in [*ARITHMETIC, "neg"]} | set(IN_PLACE)


def is_tensor_function(function: object) -> bool:
    module = getattr(function, "__module__", None)
    return not isinstance(function, type) and (
        module in _TENSOR_MODULES or str(module).startswith("torch_ops._")
    )


def name_of(node: object) -> str:
    """That of torch's function, tensor method or operator. Empty for any other call."""
    return str(node.meta.get("name", "")) if isinstance(node, Node) else ""


def is_tensor(value: object) -> bool:
    return isinstance(value, Node) and value.meta.get("type") is Tensor


def is_state(value: object) -> bool:
    return is_tensor(value) and value.op == "get_attr"  # type: ignore[attr-defined]


def is_constant(node: Node) -> bool:
    """Whether it is a tensor that depends only on the module's."""
    return is_state(node) or bool(node.meta.get("constant"))


@functools.cache
def _returns_tensor(name: str) -> bool:
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    results = {
        tuple(str(result.type) for result in schema.returns)
        for schema in schemas
        if schema.arguments and "Tensor" in str(schema.arguments[0].type)
    }
    return results == {("Tensor",)} or name in ("interpolate", "float", "half", "bfloat16")


def _written_by(node: Node, name: str) -> list[Any]:
    arguments = [*node.args, *[None] * 8]
    if name == "batch_norm" and node.target is F.batch_norm:
        norm = bound(node, F.batch_norm)
        return [norm["running_mean"], norm["running_var"]] if norm["training"] is not False else []
    if name in ("batch_norm", "instance_norm", "embedding", "embedding_bag"):
        return node.all_input_nodes[1:]
    if getattr(node.target, "__module__", None) == F.__name__ and hasattr(node.target, "__code__"):
        parameters = node.target.__code__.co_varnames[: node.target.__code__.co_argcount]
        if "inplace" in parameters and arguments[parameters.index("inplace")]:
            return arguments[:1]
    in_place = name.endswith("_") and node.target not in (
        operator.and_,
        operator.or_,
        operator.not_,
    )
    if in_place or node.kwargs.get("inplace") or node.target in (*IN_PLACE, operator.setitem):
        return list(node.args[:1]) or node.all_input_nodes
    return [node.kwargs.get("out")]


def describe(node: Node) -> None:
    """Notes the name of a known call, whether it gives a tensor, and what it writes to."""
    name = node.target if isinstance(node.target, str) else node.target.__name__
    first = next(iter(node.all_input_nodes), None)
    if node.target in _ARITHMETIC:
        gives_tensor = any(map(is_tensor, node.args))
    elif node.target is operator.getitem:
        gives_tensor = is_tensor(node.args[0])
    else:
        is_torchs = (
            is_tensor(first) if node.op == "call_method" else is_tensor_function(node.target)
        )
        gives_tensor = is_torchs and first is not None and _returns_tensor(name)
        if "max_pool" in name:
            gives_tensor = name.endswith("d") and not bound_pool(node, name)["return_indices"]
    written = [value for value in _written_by(node, name) if value is not None]
    node.meta.update(name=name, type=Tensor if gives_tensor else None, written=written)
    if gives_tensor and not written and "rand" not in name and "dropout" not in name:
        node.meta["constant"] = all(map(is_constant, node.all_input_nodes))


def written_by(node: Node) -> list[Any] | None:
    """The values that a node changes in place, or None if that could be anything."""
    return node.meta.get("written") if node.op.startswith("call") else []


def bound(node: Node, signature: Callable[..., Any]) -> dict[str, Any]:
    """A call's arguments by name, for a Python function with the same parameters."""
    code, defaults = signature.__code__, signature.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    return {
        **dict(zip(reversed(names), reversed(defaults), strict=False)),
        **dict(zip(names, node.args, strict=False)),
        **node.kwargs,
    }


def _avg_pool(  # type: ignore[no-untyped-def]
    input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True,
    divisor_override=None,
): ...  # fmt: skip


def bound_pool(node: Node, name: str) -> dict[str, Any]:
    if name.startswith("adaptive"):
        return bound(node, lambda input, output_size, return_indices=False: None)
    if name.startswith("avg"):
        return bound(node, _avg_pool)
    return bound(node, F.max_pool2d_with_indices)
