"""Our operators on DTensors that are sharded on the batch. Each rank takes its own samples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils import _pytree

# The arguments that hold a batch, and the results that are sums over it.
_RULES = {
    "conv_raw": ("x residual", ()),
    "_conv_transpose": ("x", ()),
    "_conv_backward": ("x gradient", (1,)),
    "_conv_gradients": ("x gradient saved", (1, 2)),
    "_activation_backward": ("gradient saved", (1,)),
    "global_avg_pool": ("x", ()),
    "global_max_pool": ("x", ()),
    "_global_argmax_pool": ("x", ()),
    "_global_unpool": ("values positions", ()),
    "_resample": ("x", ()),
    "_window_maxima": ("x", ()),
    "_window_pick": ("x positions", ()),
    "_window_unpool": ("values positions", ()),
    "_fold_norms": ("", ()),
}


def _local(value: Any, mesh: Any, placements: Sequence[Placement]) -> Any:
    """A plain tensor counts as the same on every rank."""
    if not isinstance(value, Tensor):
        return value
    if not isinstance(value, DTensor):
        value = DTensor.from_local(value, mesh, [Replicate()] * mesh.ndim, run_check=False)
    return value.detach().redistribute(mesh, placements).to_local()


def _whole(local: Tensor, mesh: Any, placements: Sequence[Placement], batch: int | None) -> DTensor:
    shape = list(local.shape) if batch is None else [batch, *local.shape[1:]]
    strides = tuple(local.stride())
    return DTensor.from_local(
        local, mesh, placements, run_check=False, shape=torch.Size(shape), stride=strides
    )


def _by_samples(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    names, sums = _RULES[operator._opname]
    given = dict(zip((a.name for a in operator._schema.arguments), args, strict=False)) | kwargs
    mesh = next(v for v in _pytree.tree_leaves(given) if isinstance(v, DTensor)).device_mesh
    batches = [given[name] for name in names.split() if given[name] is not None]
    everywhere = [Replicate()] * mesh.ndim
    sharded = [
        Shard(0)
        if any(isinstance(x, DTensor) and x.placements[i].is_shard(0) for x in batches)
        else Replicate()
        for i in range(mesh.ndim)
    ]
    batch = len(batches[0]) if batches else None
    for name, value in given.items():
        is_batch = name in names.split() and value is not None
        if name == "residual" and is_batch:  # which may broadcast
            is_batch = value.dim() == batches[0].dim() and len(value) == batch
        local = partial(_local, mesh=mesh, placements=sharded if is_batch else everywhere)
        given[name] = _pytree.tree_map(local, value)
    if "shape" in given:
        given["shape"] = [len(given["values"]), *given["shape"][1:]]
    results = operator(**given)
    summed = [Partial() if placement.is_shard() else placement for placement in sharded]

    def placed(number: int, result: Tensor) -> tuple[Sequence[Placement], int | None]:
        if number in sums:
            return summed, None
        return (sharded, batch) if result.dim() > 1 else (everywhere, None)

    wholes = [
        None if result is None else _whole(result, mesh, *placed(i, result))
        for i, result in enumerate([results] if isinstance(results, Tensor) else results)
    ]
    return wholes[0] if isinstance(results, Tensor) else type(results)(wholes)


def _relayout(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> DTensor:
    """The batch stays sharded if it stays whole and first."""
    x, split, dims, shape, order = args
    stays = x.dim() > 0 and len(shape) > 0 and dims[0] == 0 and split[0] == shape[0] == len(x)
    placements = [p if stays and p.is_shard(0) else Replicate() for p in x.placements]
    local = _local(x, x.device_mesh, placements)
    if stays:
        split, shape = [len(local), *split[1:]], [len(local), *shape[1:]]
    moved = operator(local, split, dims, shape, order)
    return _whole(moved, x.device_mesh, placements, len(x) if stays else None)


def _copy_into(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    dst, src = args
    dst.copy_(src)


_HANDLERS: dict[str, Any] = dict.fromkeys(_RULES, _by_samples) | {
    "_relayout": _relayout,
    "_copy_into": _copy_into,
}
for _name, _handler in _HANDLERS.items():
    DTensor._op_dispatcher._custom_op_handlers[getattr(torch.ops.myops, _name).default] = _handler
