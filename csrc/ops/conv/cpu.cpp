// Convolution on the CPU, by ATen.
#include <ATen/ATen.h>

#include "ops/conv/activation.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

// ATen pads both ends of a dimension equally, so the input is padded by the difference.
struct EvenPadding {
  EvenPadding(const Window& window, int64_t dims) : excess(2 * dims) {
    for (int64_t dim = 0; dim < dims; ++dim) {
      const int64_t before = along(window.padding_before, dim);
      const int64_t after = along(window.padding_after, dim);
      padding.push_back(std::min(before, after));
      excess[2 * (dims - 1 - dim)] = before - padding.back();
      excess[2 * (dims - 1 - dim) + 1] = after - padding.back();
    }
  }

  // A `sign` of -1 crops the difference off again.
  Tensor pad(const Tensor& x, int64_t sign = 1) const {
    if (!x.defined() || std::ranges::max(excess) == 0) return x;
    std::vector<int64_t> amounts(excess.begin(), excess.end());
    for (int64_t& amount : amounts) amount *= sign;
    return at::constant_pad_nd(x, amounts);
  }

  at::DimVector padding;
  at::DimVector excess;  // as constant_pad_nd takes it
};

// In channels last and bfloat16, oneDNN never returns from a wide depthwise filter, and leaves
// part of a 3-D weight gradient unwritten if the input is shallow.
bool fails_in_channels_last(const Tensor& weight) {
  const bool hangs = weight.size(1) == 1 && weight.size(-1) > 13;
  return weight.scalar_type() == at::kBFloat16 && (hangs || weight.dim() == 5);
}

// That of torch 2.16 corrupts the heap in the weight gradient of a strided pointwise filter with
// fewer input channels than a vector holds.
bool gradient_fails_in_channels_last(const Tensor& weight, const Window& window) {
  return weight.size(1) < 16 && std::ranges::max(weight.sizes().slice(2)) == 1 &&
         std::ranges::max(window.stride) > 1;
}

Tensor channels_first_if(bool needed, const Tensor& tensor) {
  return needed && suggests_channels_last(tensor) ? tensor.clone(at::MemoryFormat::Contiguous)
                                                  : tensor;
}

Tensor forward(const Conv& conv) {
  Tensor output = conv_meta(conv);
  if (output.numel() == 0) return output;
  const Window& window = conv.window;
  const EvenPadding even(window, conv.x.dim() - 2);
  constexpr int64_t kNone = 0;
  const bool fails = fails_in_channels_last(conv.weight);
  const Tensor sums = at::convolution(
      channels_first_if(fails, even.pad(conv.x)), channels_first_if(fails, conv.weight),
      if_defined(conv.bias), window.stride, even.padding, window.dilation,
      conv.output_padding.has_value(), conv.output_padding.value_or(kNone), window.groups);
  if (conv.residual.defined()) sums.add_(conv.residual);
  return conform(output, activate(sums, conv.activation, conv.slope));
}

TensorPair backward(const ConvBackward& arguments) {
  const auto& [gradient, x, weight, window, wanted] = arguments;
  const TensorPair results = conv_backward_meta(arguments);
  if (gradient.numel() == 0) return zeroed(results);
  const EvenPadding even(window, x.dim() - 2);
  const bool fails = fails_in_channels_last(weight) ||
                     (wanted[1] && gradient_fails_in_channels_last(weight, window));
  const auto [for_x, for_weight, for_bias] = at::convolution_backward(
      gradient, channels_first_if(fails, even.pad(x)), channels_first_if(fails, weight),
      std::nullopt, window.stride, even.padding, window.dilation, false, 0, window.groups,
      {wanted[0], wanted[1], false});
  return {conform(std::get<0>(results), even.pad(for_x, -1)),
          conform(std::get<1>(results), for_weight)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement_conv<forward>(library, Key::CPU);
  implement<conv_backward_kernel<backward>>(library, "_conv_backward", {Key::CPU});
}

}  // namespace myops::ops
