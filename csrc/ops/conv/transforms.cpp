// Gradients, autocast and vmap rules of convolution.
//
// A bare convolution and its two gradients are the three partial derivatives of one form that is
// linear in x, in weight and in the output's gradient. So each derivative of one is another.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "ops/common/autograd.h"
#include "ops/common/vmap.h"
#include "ops/conv/conv.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

std::vector<c10::IValue> save(const Window& window) {
  return {window.stride, window.padding_before, window.padding_after, window.dilation,
          window.groups};
}

class SavedWindow {
 public:
  explicit SavedWindow(const Saved& saved) : groups_(saved.constants[4].toInt()) {
    for (size_t i = 0; i < lists_.size(); ++i) lists_[i] = saved.constants[i].toDimVector();
  }
  Window get() const { return {lists_[0], lists_[1], lists_[2], lists_[3], groups_}; }

 private:
  std::array<at::DimVector, 4> lists_;
  int64_t groups_;
};

// How a bare convolution's output, of `shape`, changes with the given changes to x, weight and
// bias.
Tensor output_change(const Tensor& x, const Tensor& weight, const Window& window,
                     const Tensors& changes, SymIntArrayRef shape) {
  Tensor total;
  if (changes[0].defined()) total = call(Conv{changes[0], weight, {}, window});
  if (changes[1].defined()) total = plus(total, call(Conv{x, changes[1], {}, window}));
  if (changes[2].defined()) {
    c10::SymDimVector per_channel(shape.size() - 1, 1);
    per_channel[0] = shape[1];
    total = plus(total, changes[2].reshape_symint(per_channel).expand_symint(shape));
  }
  return total;
}

// How the gradients of x and weight change with the given changes to x and weight.
std::pair<Tensor, Tensor> gradient_changes(const ConvBackward& at, const Tensor& x_change,
                                           const Tensor& weight_change) {
  const auto with = [&](const Tensor& x, const Tensor& weight, ConvMask wanted) {
    return call(ConvBackward{at.gradient, x, weight, at.window, wanted});
  };
  std::pair<Tensor, Tensor> changes;
  if (at.wanted[0] && weight_change.defined()) {
    changes.first = std::get<0>(with(at.x, weight_change, {true, false, false}));
  }
  if (at.wanted[1] && x_change.defined()) {
    changes.second = std::get<1>(with(x_change, at.weight, {false, true, false}));
  }
  return changes;
}

// Saved: x and weight; the residual's shape; the window, and the residual's order.
Tensors conv_backward(const Tensors& gradients, const Saved& saved,
                      const std::vector<bool>& needed) {
  Tensors results(4);
  if (needed[0] || needed[1] || needed[2]) {
    std::tie(results[0], results[1], results[2]) =
        call(ConvBackward{gradients[0],
                          saved.tensors[0],
                          saved.tensors[1],
                          SavedWindow(saved).get(),
                          {needed[0], needed[1], needed[2]}});
  }
  if (needed[3]) {
    results[3] = in_order(at::sum_to(gradients[0], saved.sizes), saved.constants[5].toDimVector());
  }
  return results;
}

Tensor conv_autograd(const Conv& conv) {
  History history{conv.x, conv.weight, conv.bias, conv.residual};
  const Tensors tangents{tangent_of(conv.x), tangent_of(conv.weight), tangent_of(conv.bias),
                         tangent_of(conv.residual)};
  const bool has_tangent =
      std::any_of(tangents.begin(), tangents.end(), [](const Tensor& t) { return t.defined(); });
  if (conv.activation != plan::Activation::kNone && (history.wanted() || has_tangent)) {
    Conv linear = conv;
    linear.activation = plan::Activation::kNone;
    return activate(conv_autograd(linear), conv.activation, conv.slope);
  }

  const Tensor output = below_autograd([&] { return call(conv); });
  if (history.wanted()) {
    Saved saved{{conv.x, conv.weight}, {}, save(conv.window)};
    if (conv.residual.defined()) {
      saved.sizes = conv.residual.sym_sizes().vec();
      saved.constants.emplace_back(IntArrayRef(order_of(conv.residual)));
    }
    history.record("MyopsConvBackward", {output}, conv_backward, std::move(saved));
  }
  if (has_tangent) {
    const SymIntArrayRef shape = output.sym_sizes();
    const Tensor change =
        output_change(primal_of(conv.x), primal_of(conv.weight), conv.window, tangents, shape);
    set_tangent(
        output,
        plus(change, tangents[3].defined() ? tangents[3].expand_symint(shape).clone() : Tensor()));
  }
  return output;
}

// Saved: the gradient, x and weight; the window.
Tensors conv_double_backward(const Tensors& gradients, const Saved& saved,
                             const std::vector<bool>& needed) {
  const SavedWindow window(saved);
  const ConvBackward at{saved.tensors[0],
                        saved.tensors[1],
                        saved.tensors[2],
                        window.get(),
                        {needed[1], needed[2], false}};
  const auto [for_x, for_weight] = gradient_changes(at, gradients[0], gradients[1]);
  return {needed[0] ? output_change(at.x, at.weight, at.window, gradients, at.gradient.sym_sizes())
                    : Tensor(),
          for_x, for_weight};
}

ConvGradients conv_backward_autograd(const ConvBackward& backward) {
  const auto& [gradient, x, weight, window, wanted] = backward;
  History history{gradient, x, weight};
  const ConvGradients results = below_autograd([&] { return call(backward); });
  const auto& [for_x, for_weight, for_bias] = results;
  if (history.wanted()) {
    history.record("MyopsConvBackwardBackward", {for_x, for_weight, for_bias}, conv_double_backward,
                   {{gradient, x, weight}, {}, save(window)});
  }

  ConvBackward at{primal_of(gradient), primal_of(x), primal_of(weight), window, wanted};
  const auto [x_part, weight_part] = gradient_changes(at, tangent_of(x), tangent_of(weight));
  at.gradient = tangent_of(gradient);
  const ConvGradients direct = at.gradient.defined() ? call(at) : ConvGradients();
  set_tangent(for_x, plus(std::get<0>(direct), x_part));
  set_tangent(for_weight, plus(std::get<1>(direct), weight_part));
  set_tangent(for_bias, std::get<2>(direct));
  return results;
}

template <c10::DeviceType kDevice>
Tensor conv_autocast(const Conv& conv) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  Conv lowered = conv;
  for (Tensor* tensor : {&lowered.x, &lowered.weight, &lowered.bias, &lowered.residual}) {
    *tensor =
        at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), *tensor, kDevice);
  }
  return call(lowered);
}

// Mapped inputs join the batch. Mapped filters become further groups, and then inputs join the
// channels.
Window with_mapped_groups(Window window, const Vmap& vmap) {
  window.groups *= vmap.size().guard_int(__FILE__, __LINE__);
  return window;
}

Tensor conv_vmap(const Conv& conv) {
  const Vmap vmap;
  const bool filters_mapped = vmap.maps(conv.weight) || vmap.maps(conv.bias);
  if (!filters_mapped && !vmap.maps(conv.x) && !vmap.maps(conv.residual)) return call(conv);
  const c10::SymDimVector shape = conv_output_shape(conv.x, conv.weight, conv.window);
  const int64_t dim = filters_mapped ? 1 : 0;
  Conv all = conv;
  all.x = vmap.folded(conv.x, dim);
  all.residual = vmap.folded(vmap.expanded(conv.residual, shape), dim);
  if (filters_mapped) {
    all.weight = vmap.folded(conv.weight, 0);
    all.bias = vmap.folded(conv.bias, 0);
    all.window = with_mapped_groups(conv.window, vmap);
  }
  return vmap.unfolded(call(all), dim);
}

ConvGradients conv_backward_vmap(const ConvBackward& backward) {
  const Vmap vmap;
  const auto& [gradient, x, weight, window, wanted] = backward;
  if (!vmap.maps(gradient) && !vmap.maps(x) && !vmap.maps(weight)) return call(backward);
  const bool as_groups = vmap.maps(weight) || wanted[1] || wanted[2];
  const int64_t dim = as_groups ? 1 : 0;
  const auto [for_x, for_weight, for_bias] = call(ConvBackward{
      vmap.folded(gradient, dim), vmap.folded(x, dim), as_groups ? vmap.folded(weight, 0) : weight,
      as_groups ? with_mapped_groups(window, vmap) : window, wanted});
  return {vmap.unfolded(for_x, dim), vmap.unfolded(for_weight, 0), vmap.unfolded(for_bias, 0)};
}

}  // namespace

Tensor activate(const Tensor& x, plan::Activation activation, double slope) {
  switch (activation) {
    case plan::Activation::kRelu:
      return at::relu(x);
    case plan::Activation::kRelu6:
      return at::relu6(x);
    case plan::Activation::kLeakyRelu:
      return at::leaky_relu(x, slope);
    case plan::Activation::kSilu:
      return at::silu(x);
    case plan::Activation::kGelu:
      return at::gelu(x);
    case plan::Activation::kHardswish:
      return at::hardswish(x);
    case plan::Activation::kSigmoid:
      return at::sigmoid(x);
    default:
      return x;
  }
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement<conv_kernel<conv_autograd>>(library, "conv_raw", {Key::Autograd});
  implement<conv_kernel<conv_vmap>>(library, "conv_raw", {Key::FuncTorchBatched});
  implement<conv_kernel<conv_autocast<at::kCPU>>>(library, "conv_raw", {Key::AutocastCPU});
  implement<conv_kernel<conv_autocast<at::kCUDA>>>(library, "conv_raw", {Key::AutocastCUDA});
  implement<conv_backward_kernel<conv_backward_autograd>>(library, "_conv_backward",
                                                          {Key::Autograd});
  implement<conv_backward_kernel<conv_backward_vmap>>(library, "_conv_backward",
                                                      {Key::FuncTorchBatched});
}

}  // namespace myops::ops
