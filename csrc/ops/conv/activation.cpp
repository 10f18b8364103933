#include "ops/conv/activation.h"

#include <ATen/ATen.h>

#include "ops/common/autograd.h"
#include "ops/common/names.h"
#include "ops/common/types.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

using plan::Activation;

// In ATen operators, which serves the CPU, higher derivatives and vmap alike.
TensorPair composed(const Tensor& gradient, const Tensor& saved, std::string_view name,
                    double slope, bool sum_channels) {
  Tensor before = times_derivative(gradient, saved, check_activation("conv", name), slope);
  if (before.defined()) before = in_order(before, order_of(saved));
  Order dims = contiguous_order(gradient.dim());
  dims.erase(dims.begin() + 1);
  return {before, sum_channels ? (before.defined() ? before : gradient).sum(dims) : Tensor()};
}

TensorPair on_cpu(const Tensor& gradient, const Tensor& saved, std::string_view name, double slope,
                  bool sum_channels) {
  const auto [before, sums] = activation_backward_meta(gradient, saved, name, slope, sum_channels);
  const auto [computed, computed_sums] = composed(gradient, saved, name, slope, sum_channels);
  return {conform(before, computed), conform(sums, computed_sums)};
}

TensorPair with_autograd(const Tensor& gradient, const Tensor& saved, std::string_view name,
                         double slope, bool sum_channels) {
  if (is_differentiated({gradient, saved}))
    return composed(gradient, saved, name, slope, sum_channels);
  return below_autograd(activation_backward, gradient, saved, name, slope, sum_channels);
}

}  // namespace

plan::Activation check_activation(const char* op, std::string_view name) {
  return named<Activation>(op, "activation", name, plan::kActivationNames);
}

Tensor activate(const Tensor& x, Activation activation, double slope) {
  switch (activation) {
    case Activation::kRelu:
      return at::relu(x);
    case Activation::kRelu6:
      return at::relu6(x);
    case Activation::kLeakyRelu:
      return at::leaky_relu(x, slope);
    case Activation::kSilu:
      return at::silu(x);
    case Activation::kGelu:
      return at::gelu(x);
    case Activation::kHardswish:
      return at::hardswish(x);
    case Activation::kSigmoid:
      return at::sigmoid(x);
    default:
      return x;
  }
}

Tensor times_derivative(const Tensor& gradient, const Tensor& saved, Activation activation,
                        double slope) {
  switch (activation) {
    case Activation::kRelu:
      return at::threshold_backward(gradient, saved, 0);
    case Activation::kRelu6:
      return at::hardtanh_backward(gradient, saved, 0, 6);
    case Activation::kLeakyRelu:
      return at::leaky_relu_backward(gradient, saved, slope, false);
    case Activation::kSilu: {
      // ATen's silu_backward has no derivative of its own.
      const Tensor x = saved.to(at::promote_types(saved.scalar_type(), at::kFloat));
      const Tensor sigmoid = at::sigmoid(x);
      return (gradient * sigmoid * (1 + x * (1 - sigmoid))).to(saved.scalar_type());
    }
    case Activation::kGelu:
      return at::gelu_backward(gradient, saved);
    case Activation::kHardswish:
      return at::hardswish_backward(gradient, saved);
    case Activation::kSigmoid:
      return at::sigmoid_backward(gradient, saved);
    default:
      return {};
  }
}

void check_saved(const Tensor& gradient, const Tensor& saved) {
  check_float("_activation_backward", "gradient", gradient);
  TORCH_CHECK(
      gradient.dim() >= 3 && gradient.sym_sizes() == saved.sym_sizes() &&
          gradient.dtype() == saved.dtype() && gradient.device() == saved.device(),
      "_activation_backward: expected gradient and saved to be like a convolution's output");
}

TensorPair activation_backward_meta(const Tensor& gradient, const Tensor& saved,
                                    std::string_view name, double /*slope*/, bool sum_channels) {
  check_saved(gradient, saved);
  const bool activates = check_activation("conv", name) != Activation::kNone;
  const Order order = format_order(saved.dim(), order_of(saved).back() == 1);
  return {activates ? empty_in_order(saved, saved.sym_sizes(), order) : Tensor(),
          sum_channels ? empty_in_order(saved, saved.sym_size(1), {0}) : Tensor()};
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define(library,
         "_activation_backward(Tensor gradient, Tensor saved, str activation, float slope, "
         "bool sum_channels) -> (Tensor, Tensor)");
  implement<activation_backward_meta>(library, "_activation_backward", {Key::Meta});
  implement<on_cpu>(library, "_activation_backward", {Key::CPU});
  implement<with_autograd>(library, "_activation_backward", {Key::Autograd});
  implement<composed>(library, "_activation_backward", {Key::FuncTorchBatched});
}

}  // namespace myops::ops
