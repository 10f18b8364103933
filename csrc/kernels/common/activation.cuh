#pragma once

#include "plan/activation.h"

namespace myops::kernels {

// Each formula passes NaN on, as torch's does.
template <class Value>
__device__ __forceinline__ Value activate(plan::Activation activation, Value x, Value slope) {
  const auto clamp = [](Value v) { return v < 0 ? Value{0} : (v > 6 ? Value{6} : v); };
  switch (activation) {
    case plan::Activation::kRelu:
      return x < 0 ? Value{0} : x;
    case plan::Activation::kRelu6:
      return clamp(x);
    case plan::Activation::kLeakyRelu:
      return x > 0 ? x : x * slope;
    case plan::Activation::kSilu:
      return x / (1 + exp(-x));
    case plan::Activation::kGelu:
      return x * Value{0.5} * (1 + erf(x * static_cast<Value>(M_SQRT1_2)));
    case plan::Activation::kHardswish:
      return x * clamp(x + 3) * static_cast<Value>(1.0 / 6);
    case plan::Activation::kSigmoid:
      return 1 / (1 + exp(-x));
    default:
      return x;
  }
}

}  // namespace myops::kernels
