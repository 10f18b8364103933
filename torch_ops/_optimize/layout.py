"""Whether a graph may compute in channels last, and hiding that from the code around it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.utils import _pytree

from torch_ops._copies import contiguous
from torch_ops._optimize.calls import is_state, name_of, written_by
from torch_ops._optimize.chains import CONVS, HEADS, sources_of
from torch_ops._optimize.source import names_reached

_VIEWS = {"view": "reshape", "view_as": "reshape_as"}
_SEE_STRIDES = {"as_strided", "as_strided_", "data_ptr", "is_contiguous", "view_as_complex", "set_"}
# torch copies their input to planes and back.
_WANT_PLANES = {"group_norm", "instance_norm"}


def sees_strides(thing: object) -> bool:
    """Whether a function, or a module with its children, may fail on another layout."""
    parts = thing.modules() if isinstance(thing, nn.Module) else [thing]
    return any(not names_reached(part).isdisjoint({*_VIEWS, *_SEE_STRIDES}) for part in parts)


def _may_become_copy(view: Node) -> bool:
    """A copy differs from a view only if one of the two is written to later."""
    last = view.args[-1]
    is_dtype = last.args[1:] == ("dtype",) if isinstance(last, Node) else type(last) is torch.dtype
    if is_dtype or view.kwargs:
        return False

    def is_apart(value: Node) -> bool:
        while isinstance(value, Node) and written_by(value) and value.target not in HEADS:
            value = value.all_input_nodes[0]  # which an in-place call returns
        return is_state(value) or (name_of(value) != "" and value.target in HEADS and value > view)

    node = view.next
    while node.op != "output":
        written = written_by(node)
        if written is None or not all(is_apart(value) for value in written):
            return False
        node = node.next
    return True


def _objection(node: Node) -> str:
    name = name_of(node) or (node.target if node.op == "call_method" else "")
    if name in _WANT_PLANES:
        return f"{name} is faster in planes"
    if name in {*_SEE_STRIDES, "stride"} or (
        name in _VIEWS and not sources_of(node) and not _may_become_copy(node)
    ):
        return f"{name} depends on the strides"
    if written_by(node) is None:
        refs = [
            operand.meta["ref"].value for operand in node.all_input_nodes if "ref" in operand.meta
        ]
        callees = [node.target] if node.op == "call_function" else []
        if node.target is not getattr and any(map(sees_strides, callees + refs)):
            return "code that was not captured may depend on the strides"
    return ""


def choose_channels_last(graph: Graph) -> tuple[bool, str]:
    """If so, views become reshapes. If not, and it would have paid, says why."""
    if sum(CONVS.get(node.target, 1) > 1 for node in graph.nodes) < 2:
        return False, ""
    objection = next(filter(None, map(_objection, graph.nodes)), "")
    if objection:
        return False, objection
    for node in graph.nodes:
        if node.op == "call_method" and node.target in _VIEWS and not sources_of(node):
            node.target = _VIEWS[node.target]
    return True, ""


def _is_channels_last(x: Tensor) -> bool:
    return (x.dim() == 4 or x.dim() == 5) and x.stride(1) == 1 and x.size(1) > 1


def restored(result: Tensor, x: Tensor) -> Tensor:
    """`result` in planes, as torch would have given it, unless `x` came in channels last."""
    return contiguous(result) if _is_channels_last(result) and not _is_channels_last(x) else result


def all_restored(results: Any, inputs: Any) -> Any:
    if isinstance(results, Tensor) and inputs and isinstance(inputs[0], Tensor):
        return restored(results, inputs[0])
    tensors = [leaf for leaf in _pytree.tree_leaves(inputs) if isinstance(leaf, Tensor)]
    leaves = _pytree.tree_leaves(results)
    if not tensors or not any(isinstance(y, Tensor) and _is_channels_last(y) for y in leaves):
        return results
    return _pytree.tree_map_only(Tensor, lambda y: restored(y, tensors[0]), results)
