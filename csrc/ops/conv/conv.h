// Convolution: its operators, their arguments, and the shape functions that every device shares.
#pragma once

#include <myops/myops.h>

#include <array>
#include <tuple>

#include "ops/common/layout.h"
#include "ops/common/operator.h"
#include "plan/conv.h"

namespace myops::ops {

// How a filter moves over its input. Each list has one entry, or one for each spatial dimension.
struct Window {
  IntArrayRef stride;
  IntArrayRef padding_before;
  IntArrayRef padding_after;
  IntArrayRef dilation;
  int64_t groups;
};

// The arguments of conv_raw or _conv_transpose. Absent tensors are undefined.
struct Conv {
  Tensor x;
  Tensor weight;
  Tensor bias;
  Window window;
  plan::Activation activation = plan::Activation::kNone;
  double slope = 0;
  Tensor residual = {};
  // Set if transposed. The window is then that of the convolution which this is the adjoint of.
  std::optional<IntArrayRef> output_padding = {};

  const char* name() const { return output_padding ? "conv_transpose" : "conv"; }

  // The same without bias, residual or activation, on other tensors.
  Conv bare(const Tensor& input, const Tensor& filters) const {
    return {input, filters, {}, window, plan::Activation::kNone, 0, {}, output_padding};
  }
};

using TensorPair = std::tuple<Tensor, Tensor>;
using PairMask = std::array<bool, 2>;

// The arguments of _conv_backward, which returns the wanted ones of the gradients of x and weight.
struct ConvBackward {
  Tensor gradient;
  Tensor x;
  Tensor weight;
  Window window;
  PairMask wanted;
};

// Through the dispatcher.
Tensor call(const Conv& conv);
TensorPair call(const ConvBackward& backward);

// Takes an input with or without a batch dimension, as torch does.
Tensor call_batched(const Conv& conv);

// Before and after.
std::pair<at::DimVector, at::DimVector> same_padding(const Tensor& weight, IntArrayRef stride,
                                                     IntArrayRef dilation);

plan::Activation check_activation(const char* op, std::string_view name);

// These give a function of the structs above the signature of an operator.
template <Tensor (*kKernel)(const Conv&)>
Tensor conv_kernel(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                   IntArrayRef stride, IntArrayRef padding_before, IntArrayRef padding_after,
                   IntArrayRef dilation, int64_t groups, std::string_view activation, double slope,
                   const OptionalTensor& residual) {
  return kKernel({x,
                  weight,
                  or_undefined(bias),
                  {stride, padding_before, padding_after, dilation, groups},
                  check_activation("conv", activation),
                  slope,
                  or_undefined(residual)});
}

inline constexpr double kDefaultSlope = 0.01;  // of torch's leaky_relu

template <Tensor (*kKernel)(const Conv&)>
Tensor conv_transpose_kernel(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                             IntArrayRef stride, IntArrayRef padding, IntArrayRef output_padding,
                             int64_t groups, IntArrayRef dilation, std::string_view activation) {
  return kKernel({x,
                  weight,
                  or_undefined(bias),
                  {stride, padding, padding, dilation, groups},
                  check_activation("conv_transpose", activation),
                  kDefaultSlope,
                  {},
                  output_padding});
}

template <TensorPair (*kKernel)(const ConvBackward&)>
TensorPair conv_backward_kernel(const Tensor& gradient, const Tensor& x, const Tensor& weight,
                                IntArrayRef stride, IntArrayRef padding_before,
                                IntArrayRef padding_after, IntArrayRef dilation, int64_t groups,
                                PairMask wanted) {
  return kKernel(
      {gradient, x, weight, {stride, padding_before, padding_after, dilation, groups}, wanted});
}

template <Tensor (*kKernel)(const Conv&)>
void implement_conv(torch::Library& library, Key key) {
  implement<conv_kernel<kKernel>>(library, "conv_raw", {key});
  implement<conv_transpose_kernel<kKernel>>(library, "_conv_transpose", {key});
}

// Checks the window's lists against the weight's rank.
void check_window(const Conv& conv);

// Each checks its arguments, the first only their shapes; the last two allocate the results.
c10::SymDimVector conv_shape(const Conv& conv);
c10::SymDimVector conv_output_shape(const Conv& conv);
Tensor conv_meta(const Conv& conv);
TensorPair conv_backward_meta(const ConvBackward& backward);

// Fills the gradients of an empty convolution.
TensorPair zeroed(TensorPair gradients);

}  // namespace myops::ops
