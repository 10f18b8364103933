#include "ops/layers/layers.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "ops/common/autograd.h"
#include "ops/common/types.h"
#include "ops/conv/activation.h"
#include "ops/copy/copy.h"
#include "ops/layers/parts.h"

namespace myops::ops {
namespace {

Tail tail_of(std::string_view activation, double slope, bool in_place,
             const OptionalTensor& residual) {
  return {or_undefined(residual), check_activation("layer", activation), slope, in_place};
}

// That of a convolution or matrix product of `x`.
at::ScalarType product_type(const Tensor& x) {
  const c10::DeviceType device = x.device().type();
  const bool lowers = (x.is_cuda() || x.is_cpu()) && at::autocast::is_autocast_enabled(device) &&
                      at::autocast::is_eligible(x, device);
  return lowers ? at::autocast::get_autocast_dtype(device) : x.scalar_type();
}

Tensor with_tail(Conv conv, const Tail& tail) {
  if (tail.residual.defined()) {
    const bool fits = conv.x.dim() == conv.weight.dim() &&
                      tail.fits(conv_shape(conv), product_type(conv.x), conv.x.device());
    if (!fits) return tail.after(call_batched(conv));
  }
  conv.residual = tail.residual;
  conv.activation = tail.activation;
  conv.slope = tail.slope;
  return call_batched(conv);
}

Tensor convolve(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, int64_t groups,
                bool channels_last, std::string_view activation, double slope, bool in_place,
                const OptionalTensor& residual) {
  const Tail tail = tail_of(activation, slope, in_place, residual);
  if (!float_type(x)) {
    return tail.after(
        padding.empty()
            ? at::_convolution_mode(x, weight, bias, stride, "same", dilation, groups)
            : at::convolution(x, weight, bias, stride, padding, dilation, false, 0, groups));
  }
  Conv conv{x, weight, or_undefined(bias), {stride, padding, padding, dilation, groups}};
  std::pair<at::DimVector, at::DimVector> same;
  if (padding.empty()) {
    same = same_padding(weight, stride, dilation);
    conv.window.padding_before = same.first;
    conv.window.padding_after = same.second;
  }
  if (channels_last && x.dim() == weight.dim() && x.dim() > 3 && x.dtype() != at::kDouble)
    conv.x = in_order(x.to(product_type(x)), channels_last_order(x.dim()));
  return with_tail(conv, tail);
}

// Over pixels in 16 bits, the product is short of memory bandwidth, and a 1x1 convolution saves
// the passes after it. Anywhere else cuBLAS does better.
Tensor multiply(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, bool permuted,
                std::string_view activation, double slope, bool in_place,
                const OptionalTensor& residual) {
  Tail tail = tail_of(activation, slope, in_place, residual);
  const auto planes = [](const Tensor& pixels) { return pixels.permute({0, 3, 1, 2}); };
  const bool as_conv = x.is_cuda() && x.dim() == 4 && weight.dim() == 2 && x.is_floating_point() &&
                       c10::elementSize(product_type(x)) == 2 && is_dense(x, contiguous_order(4)) &&
                       weight.sym_size(0) % 8 == 0 && weight.sym_size(1) % 8 == 0 &&
                       (!bias || bias->dim() == 1) && (!residual || residual->dim() == 4) &&
                       !is_differentiated({x, weight, or_undefined(bias), tail.residual});
  if (!as_conv) {
    const Tensor product = at::linear(x, weight, bias);
    return tail.after(permuted ? planes(product) : product);
  }
  if (residual && !permuted) tail.residual = planes(tail.residual);
  constexpr int64_t kZero = 0;
  constexpr int64_t kOne = 1;
  const Tensor output = with_tail({planes(x),
                                   planes(weight.unsqueeze(1).unsqueeze(1)),
                                   or_undefined(bias),
                                   {kOne, kZero, kZero, kOne, 1}},
                                  tail);
  return permuted ? output : output.permute({0, 2, 3, 1});
}

Tensor normalise_batch(const Tensor& x, const OptionalTensor& running_mean,
                       const OptionalTensor& running_var, const OptionalTensor& weight,
                       const OptionalTensor& bias, bool training, double momentum, double eps,
                       std::string_view activation, double slope, bool in_place,
                       const OptionalTensor& residual) {
  const Tail tail = tail_of(activation, slope, in_place, residual);
  if (training && x.dim() > 1) {
    const SymInt values = x.sym_size(0) * product(x.sym_sizes().slice(2));
    TORCH_CHECK_VALUE(!TORCH_GUARD_OR_FALSE(values.sym_eq(1)), "batch_norm: x has shape ",
                      x.sym_sizes(), ", expected more than 1 value per channel when training");
  }
  if constexpr (kWithCuda) {
    Tensor output = try_batch_norm_on_gpu({x, or_undefined(running_mean), or_undefined(running_var),
                                           or_undefined(weight), or_undefined(bias), training,
                                           momentum, eps, tail});
    if (output.defined()) return output;
  }
  return tail.after(at::batch_norm(x, weight, bias, running_mean, running_var, training, momentum,
                                   eps, at::globalContext().userEnabledCuDNN()));
}

Tensor normalise_rows(const Tensor& x, IntArrayRef shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps) {
  if constexpr (kWithCuda) {
    Tensor output = try_layer_norm_on_gpu(x, shape, or_undefined(weight), or_undefined(bias), eps);
    if (output.defined()) return output;
  }
  return at::layer_norm(x, shape, weight, bias, eps);
}

}  // namespace

Tensor Tail::after(const Tensor& output) const {
  const Tensor sum = plus(output, residual);
  return activate(in_place ? sum.to(output.scalar_type()) : sum, activation, slope);
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_composite<convolve>(
      library,
      "_conv_layer(Tensor x, Tensor weight, Tensor? bias, int[1] stride, int[1] padding, "
      "int[1] dilation, int groups, bool channels_last, str activation, float slope, "
      "bool in_place, Tensor? residual) -> Tensor");
  define_composite<multiply>(
      library,
      "_linear_layer(Tensor x, Tensor weight, Tensor? bias, bool permuted, str activation, "
      "float slope, bool in_place, Tensor? residual) -> Tensor");
  define_composite<normalise_batch>(
      library,
      "_batch_norm_layer(Tensor x, Tensor(a!)? running_mean, Tensor(b!)? running_var, "
      "Tensor? weight, Tensor? bias, bool training, float momentum, float eps, str activation, "
      "float slope, bool in_place, Tensor? residual) -> Tensor");
  define_composite<normalise_rows>(
      library,
      "_layer_norm(Tensor x, int[1] shape, Tensor? weight, Tensor? bias, float eps) -> Tensor");
}

Tensor conv_layer(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                  IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, int64_t groups,
                  bool channels_last, std::string_view activation, double slope, bool in_place,
                  const OptionalTensor& residual) {
  return Operator<"myops::_conv_layer", decltype(conv_layer)>{}(
      x, weight, bias, stride, padding, dilation, groups, channels_last, activation, slope,
      in_place, residual);
}

Tensor linear_layer(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                    bool permuted, std::string_view activation, double slope, bool in_place,
                    const OptionalTensor& residual) {
  return Operator<"myops::_linear_layer", decltype(linear_layer)>{}(
      x, weight, bias, permuted, activation, slope, in_place, residual);
}

Tensor batch_norm_layer(const Tensor& x, const OptionalTensor& running_mean,
                        const OptionalTensor& running_var, const OptionalTensor& weight,
                        const OptionalTensor& bias, bool training, double momentum, double eps,
                        std::string_view activation, double slope, bool in_place,
                        const OptionalTensor& residual) {
  return Operator<"myops::_batch_norm_layer", decltype(batch_norm_layer)>{}(
      x, running_mean, running_var, weight, bias, training, momentum, eps, activation, slope,
      in_place, residual);
}

Tensor layer_norm(const Tensor& x, IntArrayRef shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  return Operator<"myops::_layer_norm", decltype(normalise_rows)>{}(x, shape, weight, bias, eps);
}

}  // namespace myops::ops
