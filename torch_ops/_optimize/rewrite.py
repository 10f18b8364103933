"""Replaces the calls of a graph by ours."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from torch_ops import _copies, _layers, _math, _pools, _resizing
from torch_ops._convolutions import conv_transpose
from torch_ops._optimize.calls import bound, bound_pool, is_state, is_tensor, name_of, written_by
from torch_ops._optimize.chains import (
    HEADS,
    TRANSPOSED_CONVS,
    Chain,
    ChainFinder,
    activation_of,
    is_rank_query,
    sources_of,
)
from torch_ops._optimize.code import raise_if
from torch_ops._optimize.state import is_simple

# Elements folded in one launch. More would save few launches, and take more memory. A network's
# maps are largest at its start, so the groups there are the small ones.
FIRST_FOLDED, MOST_FOLDED = 1 << 18, 1 << 21
POOLS = {
    getattr(F, f"{name}{dims}d"): (getattr(_pools, name), dims)
    for name in ("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool")
    for dims in (1, 2, 3)
}
SHUFFLES = {F.pixel_shuffle: _layers.pixel_shuffle, F.pixel_unshuffle: _layers.pixel_unshuffle}
# Code that has none of these names has nothing to replace.
NAMES = {f.__name__ for f in (*HEADS - {F.linear}, *POOLS, *SHUFFLES, F.interpolate, F.layer_norm)}


@dataclass(frozen=True)
class Note:
    """What became of the module at a path."""

    module: str
    replaced: bool
    text: str


def _arguments_of(head: Node) -> dict[str, Any]:
    if head.target is F.batch_norm:
        return bound(head, F.batch_norm)
    if head.target in TRANSPOSED_CONVS:
        defaults = {"stride": 1, "padding": 0, "output_padding": 0, "groups": 1, "dilation": 1}
    else:
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
    defaults = {"input": None, "weight": None, "bias": None, **defaults}  # type: ignore[dict-item]
    return defaults | dict(zip(defaults, head.args, strict=False)) | head.kwargs


def _is_real(value: Any) -> bool:
    """Whether a value is known to be a tensor of a floating type."""
    if not is_tensor(value):
        return False
    passes_on = activation_of(value) or name_of(value) in ("hardsigmoid", "tanh", "mish")
    return bool(value.meta.get("real") or (passes_on and _is_real(value.all_input_nodes[0])))


class Rewriter:
    def __init__(self, graph: Graph, finder: ChainFinder, channels_last: bool) -> None:
        self.notes: list[Note] = []
        self._graph, self._finder, self._channels_last = graph, finder, channels_last
        self._folds: dict[Node, Chain] = {}

    def run(self) -> None:
        for node in list(self._graph.nodes):
            if not node._erased and name_of(node):
                with self._graph.inserting_before(node):
                    self._replace(node)
        self._add_folds()

    def _add(self, target: Any, *args: Any, **meta: Any) -> Node:
        op = "call_method" if isinstance(target, str) else "call_function"
        node = self._graph.create_node(op, target, args, name="ours")
        node.meta.update({"type": Tensor, "written": [], **meta})
        return node

    def _note(self, node: Node, replaced: bool, text: str) -> None:
        self.notes.append(Note(node.meta["module"].path(), replaced, text))

    def _swap(self, node: Node, new: Node) -> None:
        self._note(node, True, name_of(node))
        node.replace_all_uses_with(new)
        self._graph.erase_node(node)

    def _replace(self, node: Node) -> None:
        target, first = node.target, next(iter(node.args), None)
        if target in HEADS:
            self._fuse(node)
        elif target in POOLS:
            self._pool(node)
        elif target in SHUFFLES and not node.kwargs:
            self._swap(node, self._add(SHUFFLES[target], *node.args))
        elif target is F.interpolate:
            arguments = bound(node, F.interpolate)
            names = "input", "size", "scale_factor", "mode", "align_corners"
            values = [arguments[n] for n in (*names, "recompute_scale_factor", "antialias")]
            if is_simple(values[2]) and values[2] is not None:  # TorchScript takes only floats
                values[2] = tuple(
                    map(float, torch.tensor(values[2], dtype=torch.float64).flatten())
                )
            if values[3] != "lanczos":
                self._swap(
                    node, self._add(_resizing.interpolate, *values, real=_is_real(values[0]))
                )
        elif target is F.layer_norm:
            arguments = bound(node, F.layer_norm)
            values = [arguments[n] for n in ("input", "normalized_shape", "weight", "bias", "eps")]
            self._swap(node, self._add(_layers._layer_norm, *values, real=True))
        elif target is operator.mul and all(map(_is_real, node.args)):
            self._swap(node, self._add(_math.multiply, *node.args, real=True))
        elif name_of(node) == "mean" and _is_real(first) and set(node.kwargs) <= {"dim", "keepdim"}:
            mean = bound(node, lambda x, dim=None, keepdim=False: None)
            self._swap(node, self._add(_math.mean, first, mean["dim"], mean["keepdim"], real=True))
        elif (
            target == "contiguous"
            and not node.kwargs
            and name_of(first) in ("permute", "transpose")
        ):
            self._swap(node, self._add(_copies.contiguous, first))

    def _pool(self, node: Node) -> None:
        function, dims = POOLS[node.target]
        arguments = bound_pool(node, name_of(node))
        x = arguments.pop("input")
        if arguments.pop("return_indices", False) is not False:
            return self._note(node, False, "it returns indices")
        if "stride" in arguments and arguments["stride"] in (None, [], ()):
            arguments["stride"] = arguments["kernel_size"]
        pooled = self._add(function, self._add(_layers.as_batch, x, dims))
        pooled.kwargs = arguments
        self._swap(node, self._add(_layers.batched_like, pooled, x, real=True))

    def _fuse(self, head: Node) -> None:
        arguments = _arguments_of(head)
        weight = arguments["weight"]
        is_plain = is_state(weight) and type(weight.meta["ref"].value).__module__.startswith(
            "torch."
        )
        if is_state(weight) and not (is_plain and weight.meta["ref"].value.is_floating_point()):
            return self._note(head, False, "its weight is not a plain floating tensor")
        if isinstance(arguments.get("padding"), Node) and name_of(arguments["padding"]) == "":
            return self._note(head, False, "its padding is the result of an unknown call")
        chain = self._finder.find(head, arguments)
        if chain.stop:
            self._note(head, False, chain.stop)
        if head.target is F.linear and not chain.nodes:
            return None

        # All of a chain has the rank of its input, and checks of that must not keep it apart.
        nodes = [head, *chain.nodes]
        queries = [user for node in nodes[:-1] for user in node.users if is_rank_query(user)]
        # BatchNorm1d would take a single sample's length for its channels.
        needs_batch = head.target is F.conv1d and "running_mean" in chain.norm
        if queries or needs_batch:
            rank = self._add("dim", arguments["input"], type=None)
            for query in queries:
                query.replace_all_uses_with(rank)
                self._graph.erase_node(query)
            if needs_batch:
                unbatched = self._add(operator.ne, rank, 3, type=None)
                self._add(raise_if, unbatched, ValueError, "batch_norm: x is not a batch")
        with self._graph.inserting_before(chain.anchor or head):
            layer = self._layer(chain)
        layer.meta.update(fresh=True, real=is_plain or head.target is F.batch_norm)
        if chain.norm:
            self._folds[layer] = chain
        self._note(head, True, " + ".join(name_of(node).strip("_") for node in nodes))
        nodes[-1].replace_all_uses_with(layer)
        for node in reversed(nodes):
            self._graph.erase_node(node)

    def _layer(self, chain: Chain) -> Node:
        head, arguments = chain.head, chain.arguments
        tail = chain.activation, chain.slope, chain.adds_in_place, chain.residual

        def given(names: str) -> list[Any]:
            return [arguments[name] for name in names.split()]

        if head.target is F.batch_norm:
            operands = given("input running_mean running_var weight bias training momentum eps")
            return self._add(_layers._batch_norm_layer, *operands, *tail, written=written_by(head))
        if head.target is F.linear:
            return self._add(
                _layers._linear_layer, *given("input weight bias"), chain.permuted, *tail
            )
        if head.target in TRANSPOSED_CONVS:
            operands = given("input weight bias stride padding output_padding groups dilation")
            return self._add(conv_transpose, *operands, chain.activation)
        if isinstance(padding := arguments["padding"], str):
            arguments["padding"] = {"same": (), "valid": 0}[padding]
        operands = given("input weight bias stride padding dilation groups")
        return self._add(_layers._conv_layer, *operands, self._channels_last, *tail)

    def _add_folds(self) -> None:
        """One kernel folds several layers, as long as nothing between them can change a weight."""
        group: list[Node] = []
        size, limit = 0, FIRST_FOLDED
        for node in list(self._graph.nodes):
            written = written_by(node)
            if written is None or any(sources_of(value) for value in written):
                size = MOST_FOLDED
            if node not in self._folds:
                continue
            state = filter(is_state, sources_of(self._folds[node].arguments["weight"]) or ())
            own = max(source.meta["ref"].value.numel() for source in state)
            if group and size + own > limit:
                self._fold(group)
                group, limit = [], min(2 * limit, MOST_FOLDED)
            size = size + own if group else own
            group.append(node)
        if group:
            self._fold(group)

    def _fold(self, layers: list[Node]) -> None:
        weights = [self._folds[layer].arguments["weight"] for layer in layers]
        vectors, present = [], []
        for chain in map(self._folds.__getitem__, layers):
            names = "weight", "bias", "running_mean", "running_var"
            own = [chain.arguments["bias"], *map(chain.norm.get, names)]
            vectors += [vector for vector in own if vector is not None]
            present.append(sum(1 << i for i, vector in enumerate(own) if vector is not None))
        eps = tuple(self._folds[layer].norm.get("eps", 0.0) for layer in layers)
        for source in (n for value in weights + vectors for n in sources_of(value) or ()):
            if source > layers[0]:
                layers[0].prepend(source)
        with self._graph.inserting_before(layers[0]):
            arguments = tuple(weights), tuple(vectors), tuple(present), eps, self._channels_last
            folded = self._add(_layers._fold_norms, *arguments, type=None)
            for i, layer in enumerate(layers):
                layer.update_arg(1, self._add(operator.getitem, folded, 2 * i))
                layer.update_arg(2, self._add(operator.getitem, folded, 2 * i + 1))
