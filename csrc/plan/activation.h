#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace myops::plan {

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kRelu6,
  kLeakyRelu,
  kSilu,
  kGelu,
  kHardswish,
  kSigmoid
};

inline constexpr std::array<std::string_view, 8> kActivationNames = {
    "none", "relu", "relu6", "leaky_relu", "silu", "gelu", "hardswish", "sigmoid"};

constexpr std::string_view name_of(Activation activation) {
  return kActivationNames[static_cast<size_t>(activation)];
}

constexpr bool has_exponential(Activation activation) {
  return activation == Activation::kSilu || activation == Activation::kGelu ||
         activation == Activation::kSigmoid;
}

// Whether the derivative can be had from the output, so that training need not keep the input.
constexpr bool differentiates_from_output(Activation activation, double slope) {
  return activation == Activation::kRelu || activation == Activation::kRelu6 ||
         activation == Activation::kSigmoid || (activation == Activation::kLeakyRelu && slope >= 0);
}

}  // namespace myops::plan
