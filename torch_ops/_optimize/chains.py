"""Finds the calls after a convolution, linear layer or batch norm that one kernel can take too."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node, map_arg

from torch_ops._optimize.calls import bound, is_constant, is_state, is_tensor, name_of, written_by
from torch_ops._optimize.state import State

CONVS: dict[Any, int] = {F.conv1d: 1, F.conv2d: 2, F.conv3d: 3}
TRANSPOSED_CONVS = {F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d}
HEADS = {*CONVS, *TRANSPOSED_CONVS, F.linear, F.batch_norm}
DEFAULT_SLOPE = 0.01


def is_inference() -> bool:
    """Whether to fold. Both forms of a graph have the right gradients, and this only picks one."""
    is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return is_recorded or not torch.is_grad_enabled()


def is_autocast() -> bool:
    return bool(torch._C._is_any_autocast_enabled())


def activation_of(node: Node) -> tuple[str, float] | None:
    name = name_of(node).removesuffix("_")
    if node.kwargs.get("out") is not None or len(node.all_input_nodes) != 1:
        return None
    if name == "hardtanh":
        limits = bound(node, F.hardtanh)
        name = "relu6" if (limits["min_val"], limits["max_val"]) == (0, 6) else ""
    if name == "leaky_relu":
        return name, float(bound(node, F.leaky_relu)["negative_slope"])
    if name == "gelu" and node.kwargs.get("approximate", "none") != "none":
        return None
    known = name in ("relu", "relu6", "silu", "gelu", "hardswish", "sigmoid")
    return (name, DEFAULT_SLOPE) if known else None


def is_rank_query(node: Node) -> bool:
    return name_of(node) == "dim" or (node.target is getattr and node.args[1:] == ("ndim",))


def sources_of(value: Any) -> list[Node] | None:
    """The nodes that work a value out from the module's tensors alone, in order; or None."""
    if value is None:
        return []
    found: dict[Node, None] = {}

    def visit(node: Any) -> bool:
        if node not in found and is_constant(node) and all(map(visit, node.all_input_nodes)):
            found[node] = None
        return node in found

    return list(found) if isinstance(value, Node) and visit(value) else None


@dataclass
class Chain:
    head: Node
    arguments: dict[str, Any]
    nodes: list[Node] = field(default_factory=list)  # after the head
    anchor: Node | None = None  # the last of them that has operands of its own
    norm: dict[str, Any] = field(default_factory=dict)  # with the names that F.batch_norm has
    permuted: bool = False
    residual: Node | None = None
    adds_in_place: bool = False
    activation: str = "none"
    slope: float = DEFAULT_SLOPE
    stop: str = ""  # why a further call was not taken, if one could have been


class ChainFinder:
    def __init__(self, state: State, inference: bool | None) -> None:
        self._state, self._inference = state, inference

    def _infers(self) -> bool:
        if self._inference is None:
            return self._state.ask(is_inference)
        self._state.expect(f"{self._state.guard.text_of(is_inference)}()", self._inference)
        return self._inference

    def _example(self, value: Node) -> Tensor | None:
        """A meta tensor like a value that comes from the module's tensors."""
        examples: dict[Node, Any] = {}
        for node in sources_of(value) or ():
            if is_state(node):
                ref = node.meta["ref"]
                if torch.nn.parameter.is_lazy(ref.value):
                    return None
                for name in ("shape", "dtype"):
                    self._state.expect(
                        f"{self._state.name_of(ref)}.{name}", getattr(ref.value, name)
                    )
                examples[node] = torch.empty(ref.value.shape, dtype=ref.value.dtype, device="meta")
                continue
            args, kwargs = map_arg((node.args, node.kwargs), examples.__getitem__)
            function = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
            try:
                examples[node] = function(*args, **kwargs)
            except (RuntimeError, TypeError, IndexError):
                return None
        return examples.get(value)

    def _is_per_channel(self, chain: Chain, value: Any) -> bool:
        dims = 2 if chain.permuted else CONVS.get(chain.head.target)
        if not dims or not sources_of(value) or not sources_of(chain.arguments["weight"]):
            return False
        vector, weight = self._example(value), self._example(chain.arguments["weight"])
        if vector is None or weight is None or vector.dtype != weight.dtype:
            return False
        shape = (len(weight), *[1] * dims)
        # Under autocast, a float32 vector would widen the result.
        return vector.shape in (shape, (1, *shape)) and not self._state.ask(is_autocast)

    def _can_wait_for(self, chain: Chain, node: Node) -> bool:
        """Whether the chain's operands are the same at `node` as where they were read."""
        taken = [chain.head, *chain.nodes]
        held = {
            id(n.meta["ref"].value)
            for t in [*taken, node]
            for n in t.all_input_nodes
            if is_state(n)
        }
        fresh, between = set(), chain.head.next
        while between is not node:
            for value in [] if between in taken else written_by(between) or ():
                if value not in fresh and not (
                    is_state(value) and id(value.meta["ref"].value) not in held
                ):
                    return False
            if written_by(between) is None:
                return False
            if between.target in HEADS or between.meta.get("fresh"):
                fresh.add(between)
            between = between.next
        return True

    def _take_norm(self, chain: Chain, node: Node) -> bool:
        norm = bound(node, F.batch_norm)
        tensors = [norm[name] for name in ("running_mean", "running_var", "weight", "bias")]
        tensors += [chain.arguments["weight"], chain.arguments["bias"]]
        is_fixed = (
            norm["training"] is False and None not in tensors[:2] and type(norm["eps"]) is float
        )
        if chain.head.target not in CONVS or chain.nodes or not is_fixed:
            return False
        if any(sources_of(tensor) is None for tensor in tensors):
            chain.stop = "its weight is not a plain tensor, so the batch norm is not folded"
            return False
        if self._infers():
            chain.norm = norm
        return bool(chain.norm)

    def _take_operand(self, chain: Chain, node: Node, last: Node) -> bool:
        name = name_of(node).removesuffix("_").removeprefix("i")
        if name not in ("add", "mul") or len(node.args) != 2 or node.kwargs or chain.residual:
            return False
        other: Any = node.args[1] if node.args[0] is last else node.args[0]
        if other is last or not is_tensor(other) or written_by(node) not in ([], [last]):
            return False
        role = "bias" if name == "add" else "weight"
        is_free = role not in chain.norm and "bias" not in chain.norm
        is_free = is_free and sources_of(chain.arguments["bias"]) is not None
        if is_free and self._is_per_channel(chain, other) and self._infers():
            chain.norm[role] = other
            return True
        if name == "mul" or chain.head.target in TRANSPOSED_CONVS:
            return False
        chain.residual, chain.adds_in_place = other, bool(written_by(node))
        return True

    def _take_activation(self, chain: Chain, node: Node, activation: tuple[str, float]) -> bool:
        name, slope = activation
        if chain.head.target in TRANSPOSED_CONVS and slope != DEFAULT_SLOPE:
            return False
        # A convolution would keep its output for these, which torch lets later code change.
        keeps_input = name == "relu6" or (name == "leaky_relu" and not written_by(node))
        is_conv = chain.head.target not in (F.batch_norm, F.linear)
        if keeps_input and is_conv and not self._infers():
            return False
        chain.activation, chain.slope = activation
        return True

    def _take(self, chain: Chain, node: Node, last: Node) -> bool:
        if activation := activation_of(node):
            return self._take_activation(chain, node, activation)
        if name_of(node) == "permute" and chain.head.target is F.linear and not chain.nodes:
            dims = node.args[1] if len(node.args) == 2 else node.args[1:]
            chain.permuted = isinstance(dims, list | tuple) and tuple(dims) == (0, 3, 1, 2)
            return chain.permuted
        if not self._can_wait_for(chain, node):
            return False
        if node.target is F.batch_norm:
            taken = node.args[:1] == (last,) and self._take_norm(chain, node)
        else:
            taken = self._take_operand(chain, node, last)
        chain.anchor = node if taken else chain.anchor
        return taken

    def find(self, head: Node, arguments: dict[str, Any]) -> Chain:
        chain, last = Chain(head, arguments), head
        while chain.activation == "none":
            readers = [node for node in last.users if not is_rank_query(node)]
            if len(readers) > 1 and any(
                activation_of(r) or r.target is F.batch_norm for r in readers
            ):
                chain.stop = "its result has a second reader"
            if len(readers) != 1 or not self._take(chain, readers[0], last):
                break
            chain.nodes.append(last := readers[0])
        return chain
