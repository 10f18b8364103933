"""Operators that rearrange, pool and convolve tensors at the hardware's limit.

Importing this package also registers them as `torch.ops.myops.NAME`.
"""

from torch_ops import conv_cache
from torch_ops._explain import Step, explain
from torch_ops._functions import (
    contiguous,
    conv,
    conv_raw,
    conv_transpose,
    copy_,
    global_avg_pool,
    global_max_pool,
    permute,
    rearrange,
)

__all__ = [
    "Step",
    "contiguous",
    "conv",
    "conv_cache",
    "conv_raw",
    "conv_transpose",
    "copy_",
    "explain",
    "global_avg_pool",
    "global_max_pool",
    "permute",
    "rearrange",
]
