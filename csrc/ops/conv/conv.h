// Convolution: its operators, their arguments, and the shape functions that every device shares.
#pragma once

#include <myops/myops.h>

#include <array>
#include <tuple>

#include "ops/common/layout.h"
#include "ops/common/operator.h"
#include "plan/activation.h"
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

// The arguments of conv_raw. Absent tensors are undefined.
struct Conv {
  Tensor x;
  Tensor weight;
  Tensor bias;
  Window window;
  plan::Activation activation = plan::Activation::kNone;
  double slope = 0;
  Tensor residual = {};
};

// One tensor, or flag, for each of x, weight and bias.
using ConvGradients = std::tuple<Tensor, Tensor, Tensor>;
using ConvMask = std::array<bool, 3>;

// The arguments of _conv_backward, which returns the wanted gradients of a bare convolution.
struct ConvBackward {
  Tensor gradient;
  Tensor x;
  Tensor weight;
  Window window;
  ConvMask wanted;
};

// Through the dispatcher.
Tensor call(const Conv& conv);
ConvGradients call(const ConvBackward& backward);

plan::Activation check_activation(std::string_view name);

// These give a function of the structs above the signature of the operator.
template <Tensor (*kKernel)(const Conv&)>
Tensor conv_kernel(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                   IntArrayRef stride, IntArrayRef padding_before, IntArrayRef padding_after,
                   IntArrayRef dilation, int64_t groups, std::string_view activation, double slope,
                   const OptionalTensor& residual) {
  return kKernel({x,
                  weight,
                  or_undefined(bias),
                  {stride, padding_before, padding_after, dilation, groups},
                  check_activation(activation),
                  slope,
                  or_undefined(residual)});
}

template <ConvGradients (*kKernel)(const ConvBackward&)>
ConvGradients conv_backward_kernel(const Tensor& gradient, const Tensor& x, const Tensor& weight,
                                   IntArrayRef stride, IntArrayRef padding_before,
                                   IntArrayRef padding_after, IntArrayRef dilation, int64_t groups,
                                   ConvMask wanted) {
  return kKernel(
      {gradient, x, weight, {stride, padding_before, padding_after, dilation, groups}, wanted});
}

// Entry `dim` of one of a window's lists.
inline int64_t along(IntArrayRef values, int64_t dim) {
  return values[values.size() == 1 ? 0 : dim];
}

void check_list(const char* name, IntArrayRef values, const Tensor& weight, int64_t least);

// Each checks its arguments and allocates the results.
c10::SymDimVector conv_output_shape(const Tensor& x, const Tensor& weight, const Window& window);
Tensor conv_meta(const Conv& conv);
ConvGradients conv_backward_meta(const ConvBackward& backward);

// Fills the gradients of an empty convolution.
ConvGradients zeroed(ConvGradients gradients);

// Whether torch would compute, and return, channels last.
bool conv_uses_channels_last(const Tensor& x, const Tensor& weight);

// ATen's differentiable activations.
Tensor activate(const Tensor& x, plan::Activation activation, double slope);

}  // namespace myops::ops
