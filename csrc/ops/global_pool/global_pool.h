// Global pooling: its operators, and the shape functions that every device shares.
#pragma once

#include <tuple>

#include "ops/common/layout.h"
#include "ops/common/operator.h"

namespace myops::ops {

using Pool = Tensor(const Tensor& x, bool keepdim);
inline constexpr Operator<"myops::global_avg_pool", Pool> global_avg_pool;
inline constexpr Operator<"myops::global_max_pool", Pool> global_max_pool;

// The maxima, and the flat position of the first occurrence of each, as [N, C].
inline constexpr Operator<"myops::_global_argmax_pool",
                          std::tuple<Tensor, Tensor>(const Tensor& x, bool keepdim)>
    global_argmax_pool;

// Spreads N x C values over a tensor of `shape`: to `positions`, or else in equal shares.
inline constexpr Operator<"myops::_global_unpool",
                          Tensor(const Tensor& values, const OptionalTensor& positions,
                                 SymIntArrayRef shape, bool channels_last)>
    global_unpool;

// Each checks its arguments and allocates the result.
Tensor global_avg_pool_meta(const Tensor& x, bool keepdim);
Tensor global_max_pool_meta(const Tensor& x, bool keepdim);
std::tuple<Tensor, Tensor> global_argmax_pool_meta(const Tensor& x, bool keepdim);
Tensor global_unpool_meta(const Tensor& values, const OptionalTensor& positions,
                          SymIntArrayRef shape, bool channels_last);

}  // namespace myops::ops
