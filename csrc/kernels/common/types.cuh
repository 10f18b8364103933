// Element types on the device: choosing one at run time, and converting between them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "plan/dtype.h"

namespace myops::kernels {

// Calls `visit` with a value of the C++ type that `type` names.
template <class Visitor>
void with_type(plan::DType type, Visitor visit) {
  switch (type) {
    case plan::DType::kFloat16:
      return visit(__half{});
    case plan::DType::kBFloat16:
      return visit(__nv_bfloat16{});
    case plan::DType::kFloat32:
      return visit(float{});
    case plan::DType::kFloat64:
      return visit(double{});
  }
}

// Calls `visit` with a value of the 16-bit type that `type` names.
template <class Visitor>
void with_half_type(plan::DType type, Visitor visit) {
  return type == plan::DType::kFloat16 ? visit(__half{}) : visit(__nv_bfloat16{});
}

// Calls `visit` with `value` as a constant. Any value that is not listed counts as the last.
#pragma nv_exec_check_disable
template <int kFirst, int... kRest, class Visitor>
__host__ __device__ __forceinline__ void with_one_of(int value, Visitor visit) {
  if constexpr (sizeof...(kRest) > 0) {
    if (value != kFirst) return with_one_of<kRest...>(value, visit);
  }
  visit(std::integral_constant<int, kFirst>{});
}

// The same on the host, if `value` is from 0 up to `kCount`.
template <int kCount, class Visitor>
void with_constant(int value, Visitor visit) {
  if constexpr (kCount > 0) {
    if (value == kCount - 1) return visit(std::integral_constant<int, kCount - 1>{});
    with_constant<kCount - 1>(value, visit);
  }
}

// The type that arithmetic on T is done in.
template <class T>
using Math = std::conditional_t<sizeof(T) == 8, T, float>;

// A quotient that is then rounded to T. In 16 bits a few instructions give the same bits as exact
// division does, since a quotient of such short numbers lies well clear of a tie.
template <class T>
__device__ __forceinline__ Math<T> quotient(Math<T> x, Math<T> y) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  } else if constexpr (std::is_same_v<T, __half>) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(y));
    const float rough = x * reciprocal;
    const float rest = fmaf(-rough, y, x);
    return fabsf(rest) > 0 && isfinite(rest) ? fmaf(rest, reciprocal, rough) : rough;
  }
#endif
  return x / y;
}

// Whether either is a NaN, in one instruction.
__device__ __forceinline__ bool is_unordered(float a, float b) { return !(a <= b) && !(a > b); }

template <class Value>
__device__ __forceinline__ Value max_or_nan(Value a, Value b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Value, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b > a || isnan(b) ? b : a;
}

// Rounds as torch does: a double reaches the 16-bit types by way of float, and a level of an image
// is clamped, with halves going up.
template <class To, class From>
__device__ __forceinline__ To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    return static_cast<To>(min(max(static_cast<int>(value + 0.5F), 0), 255));
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

}  // namespace myops::kernels
