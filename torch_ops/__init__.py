"""Operators that rearrange, pool, resize, convolve and reduce tensors at the hardware's limit.

Importing this package also registers them as `torch.ops.myops.NAME`.
"""

from torch_ops import _extensions, _onnx, conv_cache, nn  # noqa: F401
from torch_ops._convolutions import conv, conv_raw, conv_transpose
from torch_ops._copies import contiguous, copy_, permute, rearrange
from torch_ops._explain import Step, explain
from torch_ops._library import cmake_prefix_path
from torch_ops._math import (
    add,
    add_raw,
    divide,
    divide_raw,
    mean,
    mean_raw,
    multiply,
    multiply_raw,
    subtract,
    subtract_raw,
    sum,
    sum_raw,
)
from torch_ops._optimize import optimize
from torch_ops._pools import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    global_avg_pool,
    global_max_pool,
    max_pool,
)
from torch_ops._resizing import interpolate, interpolate_raw

_extensions.install()

__all__ = [
    "Step",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "add",
    "add_raw",
    "avg_pool",
    "cmake_prefix_path",
    "contiguous",
    "conv",
    "conv_cache",
    "conv_raw",
    "conv_transpose",
    "copy_",
    "divide",
    "divide_raw",
    "explain",
    "global_avg_pool",
    "global_max_pool",
    "interpolate",
    "interpolate_raw",
    "max_pool",
    "mean",
    "mean_raw",
    "multiply",
    "multiply_raw",
    "nn",
    "optimize",
    "permute",
    "rearrange",
    "subtract",
    "subtract_raw",
    "sum",
    "sum_raw",
]
