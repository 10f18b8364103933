// Convolution on the CPU, by ATen.
#include <ATen/ATen.h>

#include "ops/conv/even_padding.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

// `computed` if it already has the strides that the shape function promised in `promised`.
Tensor conform(const Tensor& promised, const Tensor& computed) {
  if (!promised.defined()) return promised;
  if (computed.strides() == promised.strides() && computed.storage_offset() == 0) return computed;
  copy_strided(promised, computed);
  return promised;
}

Tensor input_for(const Tensor& x, const EvenPadding& even) {
  if (!even.pads()) return x;
  return even.padded(suggests_channels_last(x) ? channels_last_order(x.dim())
                                               : contiguous_order(x.dim()));
}

Tensor forward(const Conv& conv) {
  Tensor output = conv_meta(conv);
  if (output.numel() == 0) return output;
  const Window& window = conv.window;
  const EvenPadding even(conv.x, window);
  const Tensor sums =
      at::convolution(input_for(conv.x, even), conv.weight, if_defined(conv.bias), window.stride,
                      even.padding(), window.dilation, false, 0, window.groups);
  if (conv.residual.defined()) sums.add_(conv.residual);
  return conform(output, activate(sums, conv.activation, conv.slope));
}

ConvGradients backward(const ConvBackward& arguments) {
  const auto& [gradient, x, weight, window, wanted] = arguments;
  const ConvGradients results = conv_backward_meta(arguments);
  if (gradient.numel() == 0) return zeroed(results);
  const EvenPadding even(x, window);
  const auto [for_x, for_weight, for_bias] = at::convolution_backward(
      gradient, input_for(x, even), weight, weight.sizes().slice(0, 1), window.stride,
      even.padding(), window.dilation, false, 0, window.groups, wanted);
  return {conform(std::get<0>(results), wanted[0] ? even.interior(for_x) : Tensor()),
          conform(std::get<1>(results), for_weight), conform(std::get<2>(results), for_bias)};
}

}  // namespace

TORCH_LIBRARY_IMPL(myops, CPU, library) {
  library.impl("conv_raw", TORCH_FN(conv_kernel<forward>));
  library.impl("_conv_backward", TORCH_FN(conv_backward_kernel<backward>));
}

}  // namespace myops::ops
