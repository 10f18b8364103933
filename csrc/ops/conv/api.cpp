// The schemas of convolution, and its API operators in terms of the raw ones.
#include <ATen/ATen.h>

#include "ops/conv/conv.h"

namespace myops {
namespace ops {
namespace {

Tensor conv_by_size(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                    IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, int64_t groups,
                    std::string_view activation, const OptionalTensor& residual) {
  return conv_kernel<call_batched>(x, weight, bias, stride, padding, padding, dilation, groups,
                                   activation, kDefaultSlope, residual);
}

Tensor conv_by_name(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                    IntArrayRef stride, std::string_view padding, IntArrayRef dilation,
                    int64_t groups, std::string_view activation, const OptionalTensor& residual) {
  if (padding == "valid") {
    return conv_by_size(x, weight, bias, stride, 0, dilation, groups, activation, residual);
  }
  TORCH_CHECK(padding == "same", "conv: padding is '", padding,
              "', expected 'same', 'valid' or sizes");
  const auto [before, after] = same_padding(weight, stride, dilation);
  return conv_kernel<call_batched>(x, weight, bias, stride, before, after, dilation, groups,
                                   activation, kDefaultSlope, residual);
}

// torch lets output_padding reach the stride if it stays below the dilation. Each whole stride of
// it is the same as one more zero at the end of the input.
Tensor transpose_any_padding(const Conv& conv) {
  check_window(conv);
  Conv reduced = conv;
  at::DimVector left;
  at::DimVector zeros;
  for (int64_t dim = 0; dim < conv.weight.dim() - 2; ++dim) {
    const int64_t extra = along(conv.output_padding.value_or(IntArrayRef()), dim);
    const int64_t stride = along(conv.window.stride, dim);
    const int64_t whole = extra < along(conv.window.dilation, dim) ? extra / stride : 0;
    left.push_back(extra - whole * stride);
    zeros.insert(zeros.begin(), {0, whole});
  }
  reduced.output_padding = left;
  if (std::ranges::max(zeros) == 0) return call_batched(reduced);
  reduced.x = at::constant_pad_nd(conv.x, zeros);
  // On a GPU, torch leaves cuDNN out here, and channels last with it.
  return stands_on_gpu(conv.x) ? contiguous(call_batched(reduced)) : call_batched(reduced);
}

}  // namespace

std::pair<at::DimVector, at::DimVector> same_padding(const Tensor& weight, IntArrayRef stride,
                                                     IntArrayRef dilation) {
  TORCH_CHECK(std::all_of(stride.begin(), stride.end(), [](int64_t step) { return step == 1; }),
              "conv: stride is ", stride, ", expected 1 with padding 'same'");
  check_window({{}, weight, {}, {stride, 0, 0, dilation, 1}});
  at::DimVector before;
  at::DimVector after;
  for (int64_t dim = 0; dim < weight.dim() - 2; ++dim) {
    const int64_t taps = weight.sym_size(dim + 2).guard_int(__FILE__, __LINE__);
    const int64_t total = along(dilation, dim) * (taps - 1);
    before.push_back(total / 2);
    after.push_back(total - total / 2);
  }
  return {before, after};
}

Tensor call_batched(const Conv& conv) {
  if (conv.x.dim() != conv.weight.dim() - 1) return call(conv);
  Conv batched = conv;
  batched.x = conv.x.unsqueeze(0);
  return call(batched).squeeze(0);
}

Tensor call(const Conv& conv) {
  const Window& window = conv.window;
  if (conv.output_padding) {
    return Operator<"myops::_conv_transpose", decltype(conv_transpose)>{}(
        conv.x, conv.weight, if_defined(conv.bias), window.stride, window.padding_before,
        *conv.output_padding, window.groups, window.dilation, plan::name_of(conv.activation));
  }
  return conv_raw(conv.x, conv.weight, if_defined(conv.bias), window.stride, window.padding_before,
                  window.padding_after, window.dilation, window.groups,
                  plan::name_of(conv.activation), conv.slope, if_defined(conv.residual));
}

TensorPair call(const ConvBackward& backward) {
  const Window& window = backward.window;
  return Operator<"myops::_conv_backward", decltype(conv_backward_kernel<conv_backward_meta>)>{}(
      backward.gradient, backward.x, backward.weight, window.stride, window.padding_before,
      window.padding_after, window.dilation, window.groups, backward.wanted);
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_composite<conv_by_size>(
      library,
      "conv(Tensor x, Tensor weight, Tensor? bias=None, int[1] stride=1, int[1] padding=0, "
      "int[1] dilation=1, int groups=1, str activation=\"none\", Tensor? residual=None) -> Tensor");
  define_composite<conv_by_name>(
      library,
      "conv.padding(Tensor x, Tensor weight, Tensor? bias=None, int[1] stride=1, "
      "str padding=\"valid\", int[1] dilation=1, int groups=1, str activation=\"none\", "
      "Tensor? residual=None) -> Tensor");
  define(library,
         "conv_raw(Tensor x, Tensor weight, Tensor? bias, int[1] stride, int[1] padding_before, "
         "int[1] padding_after, int[1] dilation, int groups, str activation, float slope, "
         "Tensor? residual) -> Tensor");
  define(
      library,
      "_conv_backward(Tensor gradient, Tensor x, Tensor weight, int[] stride, "
      "int[] padding_before, int[] padding_after, int[] dilation, int groups, bool[2] wanted) -> "
      "(Tensor, Tensor)");
  define_composite<conv_transpose_kernel<transpose_any_padding>>(
      library,
      "conv_transpose(Tensor x, Tensor weight, Tensor? bias=None, int[1] stride=1, int[1] "
      "padding=0, "
      "int[1] output_padding=0, int groups=1, int[1] dilation=1, str activation=\"none\") -> "
      "Tensor");
  define(library,
         "_conv_transpose(Tensor x, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
         "int[] output_padding, int groups, int[] dilation, str activation) -> Tensor");
  implement_conv<conv_meta>(library, Key::Meta);
  implement<conv_backward_kernel<conv_backward_meta>>(library, "_conv_backward", {Key::Meta});
}

}  // namespace ops

at::Tensor conv(const at::Tensor& x, const at::Tensor& weight,
                const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups,
                std::string_view activation, const std::optional<at::Tensor>& residual) {
  return ops::Operator<"myops::conv", decltype(ops::conv_by_size)>{}(
      x, weight, bias, stride, padding, dilation, groups, activation, residual);
}

at::Tensor conv(const at::Tensor& x, const at::Tensor& weight,
                const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                std::string_view padding, at::IntArrayRef dilation, int64_t groups,
                std::string_view activation, const std::optional<at::Tensor>& residual) {
  return ops::Operator<"myops::conv", decltype(ops::conv_by_name), "padding">{}(
      x, weight, bias, stride, padding, dilation, groups, activation, residual);
}

at::Tensor conv_raw(const at::Tensor& x, const at::Tensor& weight,
                    const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                    at::IntArrayRef padding_before, at::IntArrayRef padding_after,
                    at::IntArrayRef dilation, int64_t groups, std::string_view activation,
                    double slope, const std::optional<at::Tensor>& residual) {
  return ops::Operator<"myops::conv_raw", decltype(conv_raw)>{}(
      x, weight, bias, stride, padding_before, padding_after, dilation, groups, activation, slope,
      residual);
}

at::Tensor conv_transpose(const at::Tensor& x, const at::Tensor& weight,
                          const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                          at::IntArrayRef padding, at::IntArrayRef output_padding, int64_t groups,
                          at::IntArrayRef dilation, std::string_view activation) {
  return ops::Operator<"myops::conv_transpose", decltype(conv_transpose)>{}(
      x, weight, bias, stride, padding, output_padding, groups, dilation, activation);
}

}  // namespace myops
