// Derivatives of convolution.
//
// A bare convolution and its two gradients are the three partial derivatives of one form that is
// linear in x, in weight and in the output's gradient. So each derivative of one is another.
#include "ops/common/autograd.h"

#include <ATen/ATen.h>

#include "ops/conv/activation.h"
#include "ops/conv/gradients.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

// The constants that every node here keeps, in this order. A node of the forward pass has all.
enum Constant : uint8_t {
  kLists = 4,
  kGroups = kLists,
  kActivation,
  kSlope,
  kTransposed,
  kResidualOrder
};

std::vector<c10::IValue> save(const Window& window) {
  return {window.stride, window.padding_before, window.padding_after, window.dilation,
          window.groups};
}

class SavedWindow {
 public:
  explicit SavedWindow(const Saved& saved) : groups_(saved.constants[kGroups].toInt()) {
    for (size_t i = 0; i < lists_.size(); ++i) lists_[i] = saved.constants[i].toDimVector();
  }
  Window get() const { return {lists_[0], lists_[1], lists_[2], lists_[3], groups_}; }

 private:
  std::array<at::DimVector, kLists> lists_;
  int64_t groups_;
};

// How a bare convolution's output changes with the given changes to its x and weight.
Tensor output_change(const Conv& at, const Tensor& x_change, const Tensor& weight_change) {
  return plus(x_change.defined() ? call(at.bare(x_change, at.weight)) : Tensor(),
              weight_change.defined() ? call(at.bare(at.x, weight_change)) : Tensor());
}

// How the gradients of x and weight change with the given changes to x and weight.
TensorPair gradient_changes(const ConvBackward& at, const Tensor& x_change,
                            const Tensor& weight_change) {
  Tensor for_x;
  Tensor for_weight;
  if (at.wanted[0] && weight_change.defined()) {
    for_x =
        std::get<0>(call(ConvBackward{at.gradient, at.x, weight_change, at.window, {true, false}}));
  }
  if (at.wanted[1] && x_change.defined()) {
    for_weight =
        std::get<1>(call(ConvBackward{at.gradient, x_change, at.weight, at.window, {false, true}}));
  }
  return {for_x, for_weight};
}

// The gradients of the sum that is activated, and of the bias. That sum is the node's second output
// if the activation needs it, so that higher derivatives can reach it.
TensorPair through_activation(const Tensors& gradients, const Saved& saved, bool for_bias) {
  const std::string& name = saved.constants[kActivation].toStringRef();
  const double slope = saved.constants[kSlope].toDouble();
  const Tensor direct = gradients.size() > 1 ? gradients[1] : Tensor();
  Tensor before = gradients[0];
  if (before.defined() && saved.tensors[2].defined()) {
    if (!direct.defined())
      return activation_backward(before, saved.tensors[2], name, slope, for_bias);
    before = std::get<0>(activation_backward(before, saved.tensors[2], name, slope, false));
  }
  before = plus(before, direct);
  return {before,
          for_bias ? std::get<1>(activation_backward(before, before, "none", 0, true)) : Tensor()};
}

// Saved: x, weight and what the activation needs; the residual's shape.
Tensors conv_backward(Tensors gradients, Saved saved, const std::vector<bool>& needed) {
  const Tensor& x = saved.tensors[0];
  const Tensor& weight = saved.tensors[1];
  const SavedWindow window(saved);
  const bool transposed = saved.constants[kTransposed].toBool();
  const bool is_depthwise =
      window.get().groups > 1 && TORCH_GUARD_OR_FALSE(weight.sym_size(1).sym_eq(1));
  if (is_depthwise && !transposed && !needed[3] &&
      (gradients.size() == 1 || !gradients[1].defined())) {
    const auto [for_x, for_weight, for_bias] =
        call(ConvGradients{{gradients[0], x, weight, window.get(), {needed[0], needed[1]}},
                           saved.tensors[2].defined() ? saved.tensors[2] : gradients[0],
                           check_activation("conv", saved.constants[kActivation].toStringRef()),
                           saved.constants[kSlope].toDouble(),
                           needed[2]});
    return {for_x, for_weight, for_bias, {}};
  }
  const auto [gradient, for_bias] = through_activation(gradients, saved, needed[2]);
  gradients.clear();
  saved.tensors[2].reset();
  Tensors results{{}, {}, for_bias, {}};
  if (transposed) {
    if (needed[0])
      results[0] = in_order(call(Conv{gradient, weight, {}, window.get()}), order_of(x));
    if (needed[1])
      results[1] =
          std::get<1>(call(ConvBackward{x, gradient, weight, window.get(), {false, true}}));
  } else if (needed[0] || needed[1]) {
    std::tie(results[0], results[1]) =
        call(ConvBackward{gradient, x, weight, window.get(), {needed[0], needed[1]}});
  }
  if (needed[3]) {
    results[3] =
        in_order(at::sum_to(gradient, saved.sizes), saved.constants[kResidualOrder].toDimVector());
  }
  return results;
}

// The tangent of the sum that is activated.
Tensor sum_tangent(const Conv& conv, SymIntArrayRef shape) {
  Tensor added = tangent_of(conv.residual);
  if (const Tensor bias = tangent_of(conv.bias); bias.defined()) {
    c10::SymDimVector per_channel(shape.size() - 1, 1);
    per_channel[0] = shape[1];
    added = plus(added, bias.reshape_symint(per_channel));
  }
  const Tensor product = output_change(conv.bare(primal_of(conv.x), primal_of(conv.weight)),
                                       tangent_of(conv.x), tangent_of(conv.weight));
  return plus(product, added.defined() ? added.expand_symint(shape).clone() : added);
}

Tensor conv_autograd(const Conv& conv) {
  History history{conv.x, conv.weight, conv.bias, conv.residual};
  const bool has_tangent = tangent_of(conv.x).defined() || tangent_of(conv.weight).defined() ||
                           tangent_of(conv.bias).defined() || tangent_of(conv.residual).defined();
  if (!history.wanted() && !has_tangent) return below_autograd([&] { return call(conv); });

  const bool activates = conv.activation != plan::Activation::kNone;
  const bool keeps_sum =
      activates && !plan::differentiates_from_output(conv.activation, conv.slope);
  const Tensors outputs = below_autograd([&]() -> Tensors {
    if (!keeps_sum) return {call(conv)};
    Conv linear = conv;
    linear.activation = plan::Activation::kNone;
    const Tensor sum = call(linear);
    return {activate(sum, conv.activation, conv.slope), sum};
  });
  const std::string_view name = plan::name_of(conv.activation);
  const auto set_tangents = [&] {
    if (!has_tangent) return;
    Tensor tangent = sum_tangent(conv, outputs[0].sym_sizes());
    if (keeps_sum) set_tangent(outputs[1], tangent);
    if (activates)
      tangent = std::get<0>(
          activation_backward(tangent, primal_of(outputs.back()), name, conv.slope, false));
    set_tangent(outputs[0], tangent);
  };
  if (!history.wanted()) {
    set_tangents();
    return outputs[0];
  }
  Saved saved{{conv.x, conv.weight, activates ? outputs.back() : Tensor()}, {}, save(conv.window)};
  saved.constants.insert(saved.constants.end(),
                         {name, conv.slope, conv.output_padding.has_value()});
  if (conv.residual.defined()) {
    saved.sizes = conv.residual.sym_sizes().vec();
    saved.constants.emplace_back(IntArrayRef(order_of(conv.residual)));
  }
  history.record("MyopsConvBackward", outputs, conv_backward, std::move(saved), set_tangents);
  return outputs[0];
}

// Saved: the gradient, x and weight.
Tensors conv_double_backward(Tensors gradients, Saved saved, const std::vector<bool>& needed) {
  const SavedWindow window(saved);
  const ConvBackward at{
      saved.tensors[0], saved.tensors[1], saved.tensors[2], window.get(), {needed[1], needed[2]}};
  const auto [for_x, for_weight] = gradient_changes(at, gradients[0], gradients[1]);
  const Conv forward{at.x, at.weight, {}, at.window};
  return {needed[0] ? output_change(forward, gradients[0], gradients[1]) : Tensor(), for_x,
          for_weight};
}

TensorPair conv_backward_autograd(const ConvBackward& backward) {
  const auto& [gradient, x, weight, window, wanted] = backward;
  History history{gradient, x, weight};
  const auto [for_x, for_weight] = below_autograd([&] { return call(backward); });
  if (history.wanted()) {
    history.record("MyopsConvBackwardBackward", {for_x, for_weight}, conv_double_backward,
                   {{gradient, x, weight}, {}, save(window)});
  }

  ConvBackward at{primal_of(gradient), primal_of(x), primal_of(weight), window, wanted};
  const auto [x_part, weight_part] = gradient_changes(at, tangent_of(x), tangent_of(weight));
  at.gradient = tangent_of(gradient);
  const TensorPair direct = at.gradient.defined() ? call(at) : TensorPair();
  set_tangent(for_x, plus(std::get<0>(direct), x_part));
  set_tangent(for_weight, plus(std::get<1>(direct), weight_part));
  return {for_x, for_weight};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement_conv<conv_autograd>(library, Key::Autograd);
  implement<conv_backward_kernel<conv_backward_autograd>>(library, "_conv_backward",
                                                          {Key::Autograd});
}

}  // namespace myops::ops
