// The CUDA kernels of the convolution operators, in terms of passes.
#include <ATen/ATen.h>

#include "kernels/reduce/activation_gradient.h"
#include "ops/common/types.h"
#include "ops/conv/activation.h"
#include "ops/conv/cuda/pass.h"
#include "ops/conv/gradients.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

using plan::ConvPass;

plan::ConvShape shape_of(const Tensor& x, const Tensor& weight, const Tensor& y,
                         const Window& window) {
  const int64_t dims = x.dim() - 2;
  const auto spatial = [&](IntArrayRef values, int64_t absent) {
    plan::Spatial all{absent, absent, absent};
    for (int64_t dim = 0; dim < dims; ++dim) all[3 - dims + dim] = along(values, dim);
    return all;
  };
  return {.batch = x.size(0),
          .in_channels = x.size(1),
          .out_channels = y.size(1),
          .groups = window.groups,
          .input = spatial(x.sizes().slice(2), 1),
          .filter = spatial(weight.sizes().slice(2), 1),
          .output = spatial(y.sizes().slice(2), 1),
          .stride = spatial(window.stride, 1),
          .padding = spatial(window.padding_before, 0),
          .dilation = spatial(window.dilation, 1)};
}

Tensor forward(const Conv& conv) {
  Tensor output = conv_meta(conv);
  if (output.numel() == 0) return output;
  const OnDevice device(output);
  const bool transposed = conv.output_padding.has_value();
  Operand x(transposed ? output : conv.x);
  Operand weight(conv.weight);
  Operand y(transposed ? conv.x : output);
  Epilogue epilogue{conv.bias, conv.residual, conv.activation, conv.slope};
  if (conv.bias.defined()) epilogue.bias = in_order(conv.bias, {0});
  if (conv.residual.defined() && conv.residual.sizes() != output.sizes())
    epilogue.residual = conv.residual.expand_as(output);
  run({transposed ? ConvPass::kInputGradient : ConvPass::kForward,
       shape_of(x.given(), conv.weight, y.given(), conv.window), x, weight, y, std::move(epilogue),
       device.stream()});
  return output;
}

plan::ConvShape shape_of(const ConvBackward& arguments) {
  return shape_of(arguments.x, arguments.weight, arguments.gradient, arguments.window);
}

void run_depthwise(const ConvBackward& bare, const Gradients& gradients, Epilogue epilogue) {
  const bool for_parameters = gradients.weight.defined() || gradients.bias.defined();
  if (!for_parameters && !gradients.x.defined()) return;
  const ConvPass with_input =
      for_parameters ? ConvPass::kAllGradients : ConvPass::kOnlyInputGradient;
  const OnDevice device(bare.x);
  Operand x(for_parameters ? bare.x : gradients.x);
  Operand weight(bare.weight);
  Operand y(bare.gradient);
  run({gradients.x.defined() ? with_input : ConvPass::kParameterGradients, shape_of(bare), x,
       weight, y, std::move(epilogue), device.stream(), gradients});
}

TensorPair backward(const ConvBackward& arguments) {
  TensorPair results = conv_backward_meta(arguments);
  if (arguments.gradient.numel() == 0) return zeroed(results);
  const plan::ConvShape shape = shape_of(arguments);
  if (plan::is_depthwise(shape)) {
    run_depthwise(arguments, {.x = std::get<0>(results), .weight = std::get<1>(results)}, {});
    return results;
  }
  const OnDevice device(arguments.x);
  auto& [for_x, for_weight] = results;
  Operand y(arguments.gradient);
  if (arguments.wanted[1]) {
    for_x.reset();  // which leaves room for this pass's copies
    Operand x(arguments.x);
    Operand weight(for_weight);
    run({ConvPass::kWeightGradient, shape, x, weight, y, {}, device.stream()});
  }
  if (arguments.wanted[0]) {
    if (!for_x.defined()) for_x = empty_dense_like(arguments.x);
    Operand x(for_x);
    Operand weight(arguments.weight);
    run({ConvPass::kInputGradient, shape, x, weight, y, {}, device.stream()});
  }
  return results;
}

TensorTriple all_gradients(const ConvGradients& arguments) {
  const ConvBackward& bare = arguments.bare;
  const bool fits = bare.gradient.numel() > 0 &&
                    bare.gradient.sym_sizes() ==
                        SymIntArrayRef(conv_output_shape({bare.x, bare.weight, {}, bare.window}));
  if (!fits || !(bare.wanted[0] || bare.wanted[1]) || !plan::is_depthwise(shape_of(bare)))
    return in_steps(arguments);
  TensorTriple results = conv_gradients_meta(arguments);
  const auto& [for_x, for_weight, for_bias] = results;
  run_depthwise(bare, {arguments.saved, for_x, for_weight, for_bias},
                {.activation = arguments.activation, .slope = arguments.slope});
  return results;
}

TensorPair activation_gradient(const Tensor& gradient, const Tensor& saved, std::string_view name,
                               double slope, bool sum_channels) {
  TensorPair results = activation_backward_meta(gradient, saved, name, slope, sum_channels);
  const auto& [before, sums] = results;
  if (gradient.numel() == 0) return zeroed(results);
  if (!before.defined()) {
    std::vector<bool> reduced(gradient.dim(), true);
    reduced[1] = false;
    if (sum_channels) reduce_on_gpu(plan::ReduceOp::kSum, gradient, reduced, sums);
    return results;
  }
  const OnDevice device(gradient);
  const bool channels_last = Operand(before).channels_last();
  // The kernel can work in place, so a gradient in another layout needs no tensor of its own.
  const bool ready = Operand(gradient).is_ready(channels_last);
  if (!ready) copy_strided(before, gradient);
  const Tensor points = Operand(saved).read(channels_last);
  const kernels::ActivationGradient problem{
      .shape = channel_slabs(before, channels_last),
      .type = check_float("conv", "gradient", gradient),
      .activation = check_activation("conv", name),
      .slope = slope,
      .gradient = (ready ? gradient : before).const_data_ptr(),
      .saved = points.const_data_ptr(),
      .result = before.mutable_data_ptr(),
      .sums = sum_channels ? sums.mutable_data_ptr() : nullptr,
  };
  const auto plan = kernels::plan_activation_gradient(problem, device.stream().device);
  const c10::DataPtr workspace = allocate_workspace(sum_channels ? plan.sums.workspace_bytes() : 0);
  kernels::activation_gradient(problem, plan, workspace.get(), device.stream());
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement_conv<forward>(library, Key::CUDA);
  implement<conv_backward_kernel<backward>>(library, "_conv_backward", {Key::CUDA});
  implement<conv_gradients_kernel<all_gradients>>(library, "_conv_gradients", {Key::CUDA});
  implement<activation_gradient>(library, "_activation_backward", {Key::CUDA});
}

}  // namespace myops::ops
