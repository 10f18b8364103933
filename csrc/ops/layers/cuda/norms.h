// From tensors to the arguments of the normalising kernels.
#pragma once

#include "kernels/normalize/normalize.h"
#include "ops/common/cuda.h"
#include "ops/common/types.h"

namespace myops::ops {

inline bool has_kernel_type(const Tensor& x) {
  return float_type(x).value_or(plan::DType::kFloat64) != plan::DType::kFloat64;
}

// Whether `per_channel` takes a tensor, which may be undefined.
inline bool is_per_channel(const Tensor& vector, int64_t channels) {
  return !vector.defined() ||
         (has_kernel_type(vector) && vector.numel() == channels && vector.is_contiguous());
}

inline kernels::PerChannel per_channel(const Tensor& vector) {
  if (!vector.defined()) return {};
  return {pointer(vector), check_float("norm", "a parameter", vector)};
}

}  // namespace myops::ops
