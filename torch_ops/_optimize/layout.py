"""Whether a graph may compute in channels last, and hiding that from the code around it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.utils import _pytree

from torch_ops._copies import contiguous
from torch_ops._optimize.calls import is_constant, is_state, is_tensor, name_of, written_by
from torch_ops._optimize.chains import CONVS, HEADS
from torch_ops._optimize.source import names_reached

_VIEWS = {"view": "reshape", "view_as": "reshape_as"}
_MAY_COPY = {*_VIEWS, *_VIEWS.values(), "flatten", "contiguous", "ravel"}  # as the strides decide
_ALIASES = {*_MAY_COPY, "getitem", "transpose", "permute", "squeeze", "unsqueeze", "unflatten"}
_SEE_STRIDES = {"as_strided", "as_strided_", "data_ptr", "is_contiguous", "view_as_complex", "set_"}
_WANT_PLANES = {"group_norm", "instance_norm"}  # torch copies their input to planes and back


def _sees_strides(thing: object) -> bool:
    """Whether a function, or a module with its children, may fail on another layout."""
    parts = thing.modules() if isinstance(thing, nn.Module) else [thing]
    return any(not names_reached(part).isdisjoint({*_VIEWS, *_SEE_STRIDES}) for part in parts)


def _code_in(node: Node) -> Iterator[object]:
    """Whatever a call that was not captured may run."""
    for value in _pytree.tree_leaves([node.target, list(node.args), dict(node.kwargs)]):
        if not isinstance(value, Node):
            yield value
        elif "ref" in value.meta:
            yield value.meta["ref"].value
        elif value.target is getattr:
            yield from _code_in(value)


def _origin(value: Any) -> Any:
    """An in-place call returns its operand."""
    while isinstance(value, Node) and written_by(value) and value.target not in HEADS:
        value = value.all_input_nodes[0]
    return value


def _is_new_since(value: Any, node: Node) -> bool:
    allocates = (
        name_of(value) in ("add", "sub", "mul", "cat") or getattr(value, "target", 0) in HEADS
    )
    return allocates and value > node


def _objection(node: Node, writes: list[tuple[Node, Any]]) -> str:
    name = name_of(node) or (node.target if node.op == "call_method" else "")
    if name in _WANT_PLANES:
        return f"{name} is faster in planes"
    depends = name in _SEE_STRIDES or name == "stride"
    if name in _MAY_COPY and not is_constant(node):
        # A copy differs from a view only if one of the two is written to later.
        later = (value for write, value in writes if write > node)
        depends = not all(_is_new_since(value, node) for value in later)
    if name == "view":
        last = node.args[-1]
        is_dtype = (
            last.args[1:] == ("dtype",) if isinstance(last, Node) else type(last) is torch.dtype
        )
        handed_on = any(n.op == "call_function" and written_by(n) is None for n in node.users)
        depends = depends or is_dtype or handed_on or bool(node.kwargs)
    if depends:
        return f"{name} depends on the strides"
    if (
        written_by(node) is None
        and node.target is not getattr
        and any(map(_sees_strides, _code_in(node)))
    ):
        return "code that was not captured may depend on the strides"
    return ""


def choose_channels_last(graph: Graph) -> tuple[bool, str]:
    """If so, views become reshapes. If not, and it would have paid, says why."""
    if sum(CONVS.get(node.target, 1) > 1 for node in graph.nodes) < 2:
        return False, ""
    writes = [(node, _origin(value)) for node in graph.nodes for value in written_by(node) or ()]
    writes = [(node, value) for node, value in writes if not is_state(value)]
    objection = next(filter(None, (_objection(node, writes) for node in graph.nodes)), "")
    if objection:
        return False, objection
    for node in graph.nodes:
        if node.op == "call_method" and node.target in _VIEWS and not is_constant(node):
            node.target = _VIEWS[node.target]
    return True, ""


def _is_channels_last(x: Tensor) -> bool:
    return (x.dim() == 4 or x.dim() == 5) and x.stride(1) == 1 and x.size(1) > 1


def restored(result: Tensor, x: Tensor) -> Tensor:
    """`result` in planes, as torch would have given it, unless `x` came in channels last."""
    return contiguous(result) if _is_channels_last(result) and not _is_channels_last(x) else result


def all_restored(results: Any, inputs: Any) -> Any:
    tensors = [leaf for leaf in _pytree.tree_leaves(inputs) if isinstance(leaf, Tensor)]
    leaves = _pytree.tree_leaves(results)
    if not tensors or not any(isinstance(y, Tensor) and _is_channels_last(y) for y in leaves):
        return results
    return _pytree.tree_map_only(Tensor, lambda y: restored(y, tensors[0]), results)


def restore_results(graph: Graph, for_script: bool) -> None:
    """Puts them back in planes, ahead of any views and containers that the results are made of."""
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    written = [node for node in graph.nodes if any(not is_state(v) for v in written_by(node) or ())]
    waiting, done = [graph.output_node()], dict[Node, Node]()
    while inputs and waiting:
        reader = waiting.pop()
        values = reader.all_input_nodes
        for value in values[:1] if name_of(reader) in _ALIASES else values:
            is_plain = is_tensor(value) and is_tensor(inputs[0])
            # A view that a later write may show through has to stay one.
            is_alias = (
                is_plain and name_of(value) in _ALIASES and not (written and written[-1] > value)
            )
            if isinstance(value.target, type) or is_alias:
                waiting += [] if value in done else [done.setdefault(value, value)]
            elif value.op.startswith("call") and (is_plain or not for_script):
                if value not in done:
                    with graph.inserting_before(reader):
                        function, given = (
                            (restored, inputs[0]) if is_plain else (all_restored, tuple(inputs))
                        )
                        done[value] = graph.call_function(function, (value, given))
                    done[value].meta.update(type=value.meta.get("type"), written=[])
                elif done[value] > reader:
                    reader.prepend(done[value])
                reader.replace_input_with(value, done[value])
