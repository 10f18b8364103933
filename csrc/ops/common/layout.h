// Memory layouts, on sizes that may be symbolic.
#pragma once

#include <ATen/core/DimVector.h>

#include "ops/common/operator.h"

namespace myops::ops {

// A tensor's dimensions from the outermost in memory to the innermost.
using Order = at::DimVector;

Order contiguous_order(int64_t rank);
Order channels_last_order(int64_t rank);
Order format_order(int64_t rank, bool channels_last);  // one of those two
Order inverse_of(IntArrayRef permutation);

// Dimensions of a tensor of that rank, counted from the front. None may be named twice.
Order checked_dims(const char* op, const char* argument, IntArrayRef dims, int64_t rank);

// The order of the strides. A tensor that broadcasts has none, and counts as contiguous.
Order order_of(const Tensor& x);

// Whether the strides are those of a dense tensor in this order, dimensions of size 1 aside.
bool is_dense(SymIntArrayRef sizes, SymIntArrayRef strides, IntArrayRef order);
bool is_dense(const Tensor& x, IntArrayRef order);

// Whether torch takes `x` for channels_last or channels_last_3d.
bool suggests_channels_last(const Tensor& x);

// The same, or at another rank whether its channels are innermost.
bool has_channels_last(const Tensor& x);

// Also for a fake tensor in a Meta kernel, whose keys tell what it stands for.
bool stands_on_gpu(const Tensor& x);

// These allocate with the dtype and device of `like`. In a Meta kernel they make Meta tensors.
Tensor empty_in_order(const Tensor& like, SymIntArrayRef sizes, IntArrayRef order,
                      std::optional<at::ScalarType> type = std::nullopt);
Tensor empty_dense_like(const Tensor& like);  // with the strides of `like`, if that is dense

SymInt product(SymIntArrayRef sizes);

}  // namespace myops::ops
