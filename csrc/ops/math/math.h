// The internal operators behind arithmetic and reductions.
#pragma once

#include "ops/common/layout.h"
#include "ops/common/names.h"
#include "plan/combine.h"

namespace myops::ops {

// x and y, broadcast and combined in `dtype`, then summed to `shape` and laid out in `order`. Only
// products and quotients are summed. A CPU tensor of no dimensions may go with any device.
using Combine = Tensor(const Tensor& x, const Tensor& y, std::string_view operation,
                       at::ScalarType dtype, SymIntArrayRef shape, IntArrayRef order);
inline constexpr Operator<"myops::_combine", Combine> combine;

// In one pass on a GPU: the gradient times or over y, laid out as x is; and y's gradient,
// which is in at least float32 if `divides`. It has no gradient of its own.
using ProductGradients = std::tuple<Tensor, Tensor>(const Tensor& gradient, const Tensor& x,
                                                    const Tensor& y, bool divides);
inline constexpr Operator<"myops::_product_gradients", ProductGradients> product_gradients;

// The sum or mean over `dims`, which rise. The result is contiguous.
using Reduce = Tensor(const Tensor& x, IntArrayRef dims, bool keepdim, bool mean,
                      at::ScalarType dtype);
inline constexpr Operator<"myops::_reduce", Reduce> reduce;

// Each checks its arguments and allocates the result.
Combine combine_meta;
ProductGradients product_gradients_meta;
Reduce reduce_meta;

// The GPU kernel of `combine`, for a result that is allocated, and whose operands are checked.
void combine_to(const Tensor& result, IntArrayRef order, plan::Operation operation, const Tensor& x,
                const Tensor& y);

inline plan::Operation operation_named(std::string_view name) {
  return named<plan::Operation>("_combine", "operation", name, plan::kOperationNames);
}

Tensor apply_by_aten(plan::Operation operation, const Tensor& x, const Tensor& y);

// Whether a compiler is looking on. It can fuse ATen's operators with their neighbours, but not
// ours.
bool is_traced(const Tensor& x);

// The dimensions that summing `full` to `shape` takes away.
Order summed_dims(SymIntArrayRef full, SymIntArrayRef shape);

}  // namespace myops::ops
