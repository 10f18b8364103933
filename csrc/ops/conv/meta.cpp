// Checks, shapes and layouts of convolution.
#include <ATen/ExpandUtils.h>

#include "ops/common/types.h"
#include "ops/conv/conv.h"

namespace myops::ops {
namespace {

// Far above real use, and low enough that no product with a size overflows.
constexpr int64_t kMaxWindowValue = int64_t{1} << 24;

void check_like_x(const char* name, const Tensor& tensor, const Tensor& x) {
  TORCH_CHECK(tensor.scalar_type() == x.scalar_type(), "conv: ", name, " has dtype ",
              tensor.scalar_type(), ", expected x's ", x.scalar_type());
  TORCH_CHECK(tensor.device() == x.device(), "conv: ", name, " is on ", tensor.device(),
              ", expected x's device, ", x.device());
}

}  // namespace

plan::Activation check_activation(std::string_view name) {
  const auto activation = plan::activation_named(name);
  TORCH_CHECK(activation, "conv: activation is '", name, "', expected one of ",
              c10::Join(", ", plan::kActivationNames));
  return *activation;
}

void check_list(const char* name, IntArrayRef values, const Tensor& weight, int64_t least) {
  const int64_t dims = weight.dim() - 2;
  TORCH_CHECK(1 <= dims && dims <= 3, "conv: weight has shape ", weight.sym_sizes(),
              ", expected output channels, input channels and 1 to 3 spatial dimensions");
  TORCH_CHECK(values.size() == 1 || std::ssize(values) == dims, "conv: ", name, " is ", values,
              ", expected one entry or ", dims);
  for (const int64_t value : values) {
    TORCH_CHECK(least <= value && value <= kMaxWindowValue, "conv: ", name, " is ", values,
                ", expected entries from ", least, " to ", kMaxWindowValue);
  }
}

c10::SymDimVector conv_output_shape(const Tensor& x, const Tensor& weight, const Window& window) {
  check_list("stride", window.stride, weight, 1);
  check_list("padding", window.padding_before, weight, 0);
  check_list("padding", window.padding_after, weight, 0);
  check_list("dilation", window.dilation, weight, 1);
  TORCH_CHECK(x.dim() == weight.dim(), "conv: x has shape ", x.sym_sizes(), ", expected ",
              weight.dim(), " dimensions like weight");
  check_float("conv", "x", x);
  check_like_x("weight", weight, x);

  const int64_t groups = window.groups;
  const SymInt filters = weight.sym_size(0);
  TORCH_CHECK(groups > 0, "conv: groups is ", groups, ", expected 1 or more");
  TORCH_SYM_CHECK(filters.sym_gt(0) & (filters % groups).sym_eq(0), "conv: weight has ", filters,
                  " output channels, expected a positive multiple of groups, ", groups);
  TORCH_SYM_CHECK(x.sym_size(1).sym_eq(weight.sym_size(1) * groups), "conv: x has ", x.sym_size(1),
                  " channels, expected ", weight.sym_size(1) * groups, " for weight of shape ",
                  weight.sym_sizes(), " and groups ", groups);

  // As in torch, an input with no channels gives an output with none.
  const bool no_channels = TORCH_GUARD_OR_FALSE(x.sym_size(1).sym_eq(0));
  c10::SymDimVector shape{x.sym_size(0), no_channels ? 0 : filters};
  for (int64_t dim = 0; dim < x.dim() - 2; ++dim) {
    const SymInt size = x.sym_size(dim + 2);
    const SymInt taps = weight.sym_size(dim + 2);
    TORCH_SYM_CHECK(size.sym_gt(0) & taps.sym_gt(0), "conv: x has shape ", x.sym_sizes(),
                    " and weight ", weight.sym_sizes(),
                    ", expected spatial dimensions that are not empty");
    const SymInt padded =
        size + along(window.padding_before, dim) + along(window.padding_after, dim);
    const SymInt reach = (taps - 1) * along(window.dilation, dim) + 1;
    TORCH_SYM_CHECK(padded.sym_ge(reach), "conv: dimension ", dim + 2, " of x has size ", padded,
                    " with padding, expected at least the dilated weight's ", reach);
    shape.push_back((padded - reach) / along(window.stride, dim) + 1);
  }
  return shape;
}

bool conv_uses_channels_last(const Tensor& x, const Tensor& weight) {
  // In float64, only torch's 2-D CPU kernel does. A fake tensor's keys tell what it stands for.
  const bool on_gpu = x.key_set().has_backend(c10::BackendComponent::CUDABit);
  if (x.scalar_type() == at::kDouble && (on_gpu || x.dim() == 5)) return false;
  if (x.dim() == 3) return order_of(weight).back() == 1;  // torch first makes a 1-D x contiguous
  return suggests_channels_last(x) || suggests_channels_last(weight);
}

Tensor conv_meta(const Conv& conv) {
  const c10::SymDimVector shape = conv_output_shape(conv.x, conv.weight, conv.window);
  if (conv.bias.defined()) {
    check_like_x("bias", conv.bias, conv.x);
    TORCH_CHECK(conv.bias.sym_sizes() == conv.weight.sym_sizes().slice(0, 1),
                "conv: bias has shape ", conv.bias.sym_sizes(), ", expected [",
                conv.weight.sym_size(0), "]");
  }
  if (conv.residual.defined()) {
    check_like_x("residual", conv.residual, conv.x);
    TORCH_CHECK(at::is_expandable_to(conv.residual.sym_sizes(), shape), "conv: residual has shape ",
                conv.residual.sym_sizes(), ", expected one that broadcasts to the output's ",
                SymIntArrayRef(shape));
  }
  const int64_t rank = conv.x.dim();
  return empty_in_order(conv.x, shape,
                        conv_uses_channels_last(conv.x, conv.weight) ? channels_last_order(rank)
                                                                     : contiguous_order(rank));
}

ConvGradients zeroed(ConvGradients gradients) {
  const auto& [for_x, for_weight, for_bias] = gradients;
  for (const Tensor& gradient : {for_x, for_weight, for_bias}) {
    if (gradient.defined()) gradient.zero_();
  }
  return gradients;
}

ConvGradients conv_backward_meta(const ConvBackward& backward) {
  const auto& [gradient, x, weight, window, wanted] = backward;
  const c10::SymDimVector shape = conv_output_shape(x, weight, window);
  check_like_x("gradient", gradient, x);
  TORCH_CHECK(gradient.sym_sizes() == SymIntArrayRef(shape), "conv: gradient has shape ",
              gradient.sym_sizes(), ", expected ", SymIntArrayRef(shape));
  return {wanted[0] ? empty_dense_like(x) : Tensor(),
          wanted[1] ? empty_dense_like(weight) : Tensor(),
          wanted[2] ? empty_in_order(weight, weight.sym_size(0), {0}) : Tensor()};
}

}  // namespace myops::ops
