"""The operators that copy and rearrange."""

import torch
from torch import Tensor

from torch_ops._calling import Ints, as_list, operators, scriptable, sizing_operators


@scriptable
def permute(x: Tensor, dims: Ints) -> Tensor:
    """`x.permute(dims)` as a new contiguous tensor."""
    return operators(x).permute(x, as_list(dims))


@scriptable
def rearrange(x: Tensor, pattern: str, /, **sizes: int) -> Tensor:
    """`einops.rearrange(x, pattern, **sizes).contiguous()`; a view if no data has to move."""
    return sizing_operators(x, sizes.values()).rearrange(
        x, pattern, list(sizes), list(sizes.values())
    )


@scriptable
def copy_(dst: Tensor, src: Tensor) -> Tensor:
    """`dst.copy_(src)`, also when the two share memory. Refuses a `dst` that overlaps itself."""
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        # The exporter translates no operator of ours that writes in place.
        return dst.copy_(src.expand_as(dst))
    return operators(dst, src).copy_(dst, src)


@scriptable
def contiguous(x: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    """`x.contiguous(memory_format=memory_format)`."""
    return operators(x).contiguous(x, memory_format)
