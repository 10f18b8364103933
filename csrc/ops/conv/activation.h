// The activations that convolutions fuse, and their backward pass.
#pragma once

#include "ops/conv/conv.h"

namespace myops::ops {

// By ATen, so differentiable. The second is undefined if there is no activation.
Tensor activate(const Tensor& x, plan::Activation activation, double slope);
Tensor times_derivative(const Tensor& gradient, const Tensor& saved, plan::Activation activation,
                        double slope);

// The gradient before the activation, laid out as `saved` is, and if wanted its sum for each
// channel. `saved` is what plan::differentiates_from_output says. With no activation, `saved` is
// ignored and the first result is undefined, since it would be `gradient` itself.
using ActivationBackward = TensorPair(const Tensor& gradient, const Tensor& saved,
                                      std::string_view activation, double slope, bool sum_channels);
inline constexpr Operator<"myops::_activation_backward", ActivationBackward> activation_backward;

ActivationBackward activation_backward_meta;
void check_saved(const Tensor& gradient, const Tensor& saved);

}  // namespace myops::ops
