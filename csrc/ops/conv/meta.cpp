// Checks, shapes and layouts of convolution.
#include <ATen/ExpandUtils.h>

#include "ops/common/types.h"
#include "ops/conv/conv.h"

namespace myops::ops {
namespace {

// Far above real use, and low enough that no product with a size overflows.
constexpr int64_t kMaxWindowValue = int64_t{1} << 24;

void check_like_x(const Conv& conv, const char* name, const Tensor& tensor) {
  TORCH_CHECK(tensor.scalar_type() == conv.x.scalar_type(), conv.name(), ": ", name, " has dtype ",
              tensor.scalar_type(), ", expected x's ", conv.x.scalar_type());
  TORCH_CHECK(tensor.device() == conv.x.device(), conv.name(), ": ", name, " is on ",
              tensor.device(), ", expected x's device, ", conv.x.device());
}

SymInt output_channels(const Conv& conv) {
  const int64_t groups = conv.window.groups;
  const SymInt filters = conv.weight.sym_size(0);
  TORCH_CHECK(groups > 0, conv.name(), ": groups is ", groups, ", expected 1 or more");
  TORCH_SYM_CHECK(filters.sym_gt(0) & (filters % groups).sym_eq(0), conv.name(), ": weight has ",
                  filters, conv.output_padding ? " input" : " output",
                  " channels, expected a positive multiple of groups, ", groups);
  const SymInt others = conv.weight.sym_size(1) * groups;
  const SymInt inputs = conv.output_padding ? filters : others;
  TORCH_SYM_CHECK(conv.x.sym_size(1).sym_eq(inputs), conv.name(), ": x has ", conv.x.sym_size(1),
                  " channels, expected ", inputs, " for weight of shape ", conv.weight.sym_sizes(),
                  " and groups ", groups);
  // As in torch, an input with no channels gives an output with none.
  if (TORCH_GUARD_OR_FALSE(inputs.sym_eq(0))) return 0;
  return conv.output_padding ? others : filters;
}

SymInt output_size(const Conv& conv, int64_t dim) {
  const Window& window = conv.window;
  const SymInt size = conv.x.sym_size(dim + 2);
  const SymInt taps = conv.weight.sym_size(dim + 2);
  TORCH_SYM_CHECK(size.sym_gt(0) & taps.sym_gt(0), conv.name(), ": x has shape ",
                  conv.x.sym_sizes(), " and weight ", conv.weight.sym_sizes(),
                  ", expected spatial dimensions that are not empty");
  const int64_t stride = along(window.stride, dim);
  const int64_t padding = along(window.padding_before, dim) + along(window.padding_after, dim);
  const SymInt reach = (taps - 1) * along(window.dilation, dim) + 1;
  if (!conv.output_padding) {
    TORCH_SYM_CHECK((size + padding).sym_ge(reach), "conv: dimension ", dim + 2, " of x has size ",
                    size + padding, " with padding, expected at least the dilated weight's ",
                    reach);
    return (size + padding - reach) / stride + 1;
  }
  const int64_t extra = along(*conv.output_padding, dim);
  TORCH_CHECK(extra < stride, "conv_transpose: output_padding is ", *conv.output_padding,
              ", expected entries below the stride or the dilation");
  SymInt result = (size - 1) * stride + reach + extra - padding;
  TORCH_SYM_CHECK(result.sym_gt(0), "conv_transpose: padding is ", window.padding_before,
                  ", which leaves dimension ", dim + 2, " of the output a size of ", result,
                  ", expected 1 or more");
  return result;
}

// Whether torch would return channels last.
bool gives_channels_last(const Tensor& x, const Tensor& weight) {
  // In float64, only torch's 2-D CPU kernel does.
  if (x.scalar_type() == at::kDouble && (stands_on_gpu(x) || x.dim() == 5)) return false;
  if (x.dim() > 3) return suggests_channels_last(x) || suggests_channels_last(weight);
  // torch makes a 1-D x contiguous, and judges the weight as a 2-D one of height 1.
  c10::SymDimVector sizes(weight.sym_sizes());
  c10::SymDimVector strides(weight.sym_strides());
  strides.insert(strides.begin() + 2, sizes[2] * strides[2]);
  sizes.insert(sizes.begin() + 2, 1);
  return c10::is_channels_last_strides_2d<SymInt>(sizes, strides);
}

}  // namespace

void check_window(const Conv& conv) {
  const int64_t dims = conv.weight.dim() - 2;
  TORCH_CHECK(1 <= dims && dims <= 3, conv.name(), ": weight has shape ", conv.weight.sym_sizes(),
              ", expected two channel dimensions and 1 to 3 spatial dimensions");
  const auto check = [&](const char* name, IntArrayRef values, int64_t least) {
    TORCH_CHECK(values.size() == 1 || std::ssize(values) == dims, conv.name(), ": ", name, " is ",
                values, ", expected one entry or ", dims);
    for (const int64_t value : values) {
      TORCH_CHECK(least <= value && value <= kMaxWindowValue, conv.name(), ": ", name, " is ",
                  values, ", expected entries from ", least, " to ", kMaxWindowValue);
    }
  };
  check("stride", conv.window.stride, 1);
  check("padding", conv.window.padding_before, 0);
  check("padding", conv.window.padding_after, 0);
  check("dilation", conv.window.dilation, 1);
  if (conv.output_padding) check("output_padding", *conv.output_padding, 0);
}

c10::SymDimVector conv_shape(const Conv& conv) {
  check_window(conv);
  TORCH_CHECK(conv.x.dim() == conv.weight.dim(), conv.name(), ": x has shape ", conv.x.sym_sizes(),
              ", expected ", conv.weight.dim(), " dimensions like weight");
  c10::SymDimVector shape{conv.x.sym_size(0), output_channels(conv)};
  for (int64_t dim = 0; dim < conv.x.dim() - 2; ++dim) shape.push_back(output_size(conv, dim));
  return shape;
}

c10::SymDimVector conv_output_shape(const Conv& conv) {
  c10::SymDimVector shape = conv_shape(conv);
  check_float(conv.name(), "x", conv.x);
  check_like_x(conv, "weight", conv.weight);
  return shape;
}

Tensor conv_meta(const Conv& conv) {
  const c10::SymDimVector shape = conv_output_shape(conv);
  if (conv.bias.defined()) {
    check_like_x(conv, "bias", conv.bias);
    const SymInt count = conv.output_padding ? shape[1] : conv.weight.sym_size(0);
    TORCH_CHECK(conv.bias.sym_sizes() == SymIntArrayRef(count), conv.name(), ": bias has shape ",
                conv.bias.sym_sizes(), ", expected [", count, "]");
  }
  if (conv.residual.defined()) {
    check_like_x(conv, "residual", conv.residual);
    TORCH_CHECK(at::is_expandable_to(conv.residual.sym_sizes(), shape), "conv: residual has shape ",
                conv.residual.sym_sizes(), ", expected one that broadcasts to the output's ",
                SymIntArrayRef(shape));
  }
  return empty_in_order(conv.x, shape,
                        format_order(conv.x.dim(), gives_channels_last(conv.x, conv.weight)));
}

TensorPair conv_backward_meta(const ConvBackward& backward) {
  const auto& [gradient, x, weight, window, wanted] = backward;
  const Conv conv{x, weight, {}, window};
  const c10::SymDimVector shape = conv_output_shape(conv);
  check_like_x(conv, "gradient", gradient);
  TORCH_CHECK(gradient.sym_sizes() == SymIntArrayRef(shape), "conv: gradient has shape ",
              gradient.sym_sizes(), ", expected ", SymIntArrayRef(shape));
  return {wanted[0] ? empty_dense_like(x) : Tensor(),
          wanted[1] ? empty_dense_like(weight) : Tensor()};
}

TensorPair zeroed(TensorPair gradients) {
  for (const Tensor& gradient : {std::get<0>(gradients), std::get<1>(gradients)}) {
    if (gradient.defined()) gradient.zero_();
  }
  return gradients;
}

}  // namespace myops::ops
