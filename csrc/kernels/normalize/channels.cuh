// What the normalising kernels share.
#pragma once

#include "kernels/common/types.cuh"
#include "kernels/normalize/normalize.h"

namespace myops::kernels {

template <class Visitor>
void with_type_up_to_float(plan::DType type, Visitor visit) {
  return type == plan::DType::kFloat32 ? visit(float{}) : with_half_type(type, visit);
}

__device__ __forceinline__ float read(PerChannel values, int64_t channel, float if_null) {
  if (values.data == nullptr) return if_null;
  if (values.type == plan::DType::kFloat32) return static_cast<float*>(values.data)[channel];
  if (values.type == plan::DType::kFloat16) return static_cast<__half*>(values.data)[channel];
  return static_cast<__nv_bfloat16*>(values.data)[channel];
}

__device__ __forceinline__ void write(PerChannel values, int64_t channel, float value) {
  if (values.data == nullptr) return;
  if (values.type == plan::DType::kFloat32) {
    static_cast<float*>(values.data)[channel] = value;
  } else if (values.type == plan::DType::kFloat16) {
    static_cast<__half*>(values.data)[channel] = value;
  } else {
    static_cast<__nv_bfloat16*>(values.data)[channel] = value;
  }
}

template <class Value>
__device__ __forceinline__ ChannelState state_of(const Norm& norm, int64_t channel, float mean,
                                                 Value variance) {
  const Value inverse_deviation = 1 / sqrt(variance + norm.eps);
  return {mean, static_cast<float>(inverse_deviation),
          static_cast<float>(inverse_deviation * read(norm.scale, channel, 1)),
          read(norm.shift, channel, 0)};
}

// From the norm's own statistics.
__device__ __forceinline__ ChannelState state_of(const Norm& norm, int64_t channel) {
  return state_of(norm, channel, read(norm.mean, channel, 0), read(norm.variance, channel, 1));
}

// Every one of `lanes` neighbouring threads gets their sum. That is a power of two, up to a warp.
template <class Value>
__device__ __forceinline__ Value sum_over(int lanes, Value value) {
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0U, value, step);
  return value;
}

}  // namespace myops::kernels
