// Runs a pass by the route that was chosen for it.
#include <ATen/ATen.h>
#include <ATen/cudnn/Handle.h>

#include "kernels/conv/conv.h"
#include "kernels/map/epilogue.h"
#include "ops/common/types.h"
#include "ops/conv/cuda/pass.h"
#include "ops/copy/copy.h"
#include "plan/dry_run.h"

namespace myops::ops {
namespace {

using plan::ConvPass;
using plan::ConvRoute;
using plan::kChunkBytes;

// The weight of the adjoint convolution, channels last and with its taps still in order.
Tensor adjoint_weight(const Tensor& weight, int64_t groups) {
  at::DimVector sizes(weight.sizes());
  sizes[0] = weight.size(1) * groups;
  sizes[1] = weight.size(0) / groups;
  Tensor adjoint = empty_in_order(weight, c10::fromIntArrayRefKnownNonNegative(sizes),
                                  channels_last_order(weight.dim()));
  copy_strided(adjoint.unflatten(0, {groups, -1}),
               weight.unflatten(0, {groups, -1}).transpose(1, 2));
  return adjoint;
}

// The forward pass, or the input gradient as the forward pass of the adjoint.
void execute_forward_kernel(const Pass& pass, const plan::ConvOption& option) {
  const bool backward = pass.kind == ConvPass::kInputGradient;
  const bool gemm = option.route == ConvRoute::kGemm;
  Operand& source = backward ? pass.y : pass.x;
  const bool source_packed = option.route != ConvRoute::kDirect || source.channels_last();
  const Tensor& input =
      source.read(source_packed, option.route == ConvRoute::kDirect ? 1 : kChunkBytes);
  // Every block reads all its filters, which is quick only in whole chunks.
  const bool weight_packed =
      backward || pass.weight.channels_last() || pass.weight.given().size(1) % 8 == 0;
  const Tensor weight = backward ? adjoint_weight(pass.weight.given(), pass.shape.groups)
                                 : pass.weight.read(weight_packed, gemm ? kChunkBytes : 1);
  const bool result_packed = pass.result().channels_last();
  const Tensor output = pass.result().target(result_packed);
  // The kernels add a residual only in whole chunks.
  const auto access = gemm ? std::get<plan::GemmConvPlan>(option.kernel).access
                           : std::get<plan::DirectConvPlan>(option.kernel).access;
  Epilogue fused = pass.epilogue;
  Epilogue rest;
  if (fused.residual.defined() && access == plan::OutputAccess::kSingly) std::swap(fused, rest);
  const Tensor residual = residual_in(fused, result_packed);
  const kernels::ConvOperands operands{
      .type = check_float("conv", "x", input),
      .x = describe(input, source_packed),
      .weight = describe(weight, weight_packed),
      .y = describe(output, result_packed),
      .flipped = backward,
      .bias = pointer(fused.bias),
      .residual = pointer(residual),
      .activation = fused.activation,
      .slope = static_cast<float>(fused.slope),
  };
  if (gemm) {
    kernels::conv_gemm(std::get<plan::GemmConvPlan>(option.kernel), operands, pass.stream);
  } else {
    kernels::conv_direct(std::get<plan::DirectConvPlan>(option.kernel), operands, pass.stream);
  }
  apply(rest, output, pass.stream);
  pass.result().write(output);
}

void execute_weight_gradient_kernel(const Pass& pass, const plan::ConvOption& option) {
  const auto& plan = std::get<plan::DirectWeightGradientPlan>(option.kernel);
  const bool packs = option.route == ConvRoute::kDirectPacked;
  const auto read = [&](Operand& operand) {
    const bool channels_last = packs || operand.channels_last();
    return describe(operand.read(channels_last, packs ? kChunkBytes : 1), channels_last);
  };
  const Tensor weight = pass.weight.target(pass.weight.channels_last());
  const c10::DataPtr workspace = allocate_workspace(plan.workspace_bytes());
  kernels::conv_direct_weight_gradient(
      plan,
      {check_float("conv", "x", weight), read(pass.x),
       describe(weight, pass.weight.channels_last()), read(pass.y)},
      workspace.get(), pass.stream);
  pass.weight.write(weight);
}

void execute_cudnn(const Pass& pass, const Choice& choice) {
  const plan::ConvProblem problem = cudnn_problem(pass.problem(), choice.option.route);
  const bool format = problem.x_channels_last;
  // A copy costs little beside the engines that cuDNN has for tensors that are not aligned.
  const auto place = [&](Operand& operand) {
    return &operand == &pass.result() ? operand.target(format) : operand.read(format, kChunkBytes);
  };

  // cuDNN pads both ends alike. Otherwise x becomes the inner part of a padded tensor.
  const bool pads = problem.shape != pass.shape;
  Tensor x = pads ? pass.x.given() : place(pass.x);
  Tensor inner = x;
  if (pads) {
    const int64_t dims = x.dim() - 2;
    at::DimVector sizes(x.sizes().slice(0, 2));
    sizes.append(problem.shape.input.end() - dims, problem.shape.input.end());
    inner = x = empty_in_order(x, c10::fromIntArrayRefKnownNonNegative(sizes),
                               format_order(x.dim(), format));
    for (int64_t axis = 3 - dims; axis < 3; ++axis) {
      inner = inner.narrow(axis - 3, pass.shape.padding[axis], pass.shape.input[axis]);
    }
    if (pass.kind != ConvPass::kInputGradient) {
      x.zero_();
      copy_strided(inner, pass.x.given());
    }
  }
  const Tensor weight = place(pass.weight);
  const Tensor y = place(pass.y);
  Epilogue rest = pass.epilogue;
  Tensor bias = problem.has_bias ? std::exchange(rest.bias, {}) : Tensor();
  if (plan::skew_of(pointer(bias)) != 0) bias = bias.clone();
  const Tensor residual = problem.has_residual ? residual_in(rest, format) : Tensor();
  if (problem.has_residual) rest.residual.reset();
  if (problem.activation != plan::Activation::kNone) rest.activation = plan::Activation::kNone;

  if (!plan::DryRun::takes("conv/cudnn", problem)) {
    const c10::DataPtr workspace = allocate_workspace(choice.cudnn->workspace_bytes());
    choice.cudnn->run({pointer(x), pointer(weight), pointer(y), pointer(bias), pointer(residual),
                       workspace.get()},
                      at::native::getCudnnHandle());
  }
  pass.result().write(pass.kind == ConvPass::kForward
                          ? y
                          : (pass.kind == ConvPass::kInputGradient ? inner : weight));
  apply(rest, pass.result().given(), pass.stream);
}

// Whether a route's copies to channels last take more memory than torch does. That transposes both
// sides in 16 bits, only the source in wider types, and neither for a pointwise filter.
bool copies_too_much(const Pass& pass, ConvRoute route) {
  constexpr size_t kAlwaysAllowed = 24UZ << 20;
  const bool copies_both = route == ConvRoute::kCudnnPacked || route == ConvRoute::kCudnnFused;
  const bool copies = copies_both || route == ConvRoute::kGemm || route == ConvRoute::kDirectPacked;
  if (!copies || pass.kind == ConvPass::kWeightGradient || pass.shape.batch == 1) return false;
  const auto in_planes = [](const Operand& operand) {
    return operand.channels_last() ? 0 : operand.given().nbytes();
  };
  const size_t source = in_planes(pass.kind == ConvPass::kForward ? pass.x : pass.y);
  const size_t result = in_planes(pass.result());
  const size_t transposed = pass.x.given().element_size() == 2 ? source + result : source;
  const size_t of_torch =
      std::max(pass.shape.is_pointwise() ? 0 : transposed,
               pass.epilogue.activation == plan::Activation::kNone ? 0 : result);
  return source + (copies_both ? result : 0) >
         std::max(pass.for_whole_batch(of_torch), kAlwaysAllowed);
}

}  // namespace

plan::ConvProblem cudnn_problem(plan::ConvProblem problem, ConvRoute route) {
  const bool format = route != ConvRoute::kCudnn ||
                      (problem.pass == ConvPass::kInputGradient ? problem.x_channels_last
                                                                : problem.y_channels_last);
  problem.x_channels_last = problem.weight_channels_last = problem.y_channels_last = format;
  if (route != ConvRoute::kCudnnFused) problem.has_bias = problem.has_residual = false;
  if (route != ConvRoute::kCudnnFused || problem.activation != plan::Activation::kRelu)
    problem.activation = plan::Activation::kNone;
  plan::ConvShape& shape = problem.shape;
  if (!shape.padded_evenly()) {
    for (int dim = 0; dim < 3; ++dim)
      shape.input[dim] += shape.padding[dim] + shape.padding_after(dim);
    shape.padding = {};
  }
  return problem;
}

void apply(const Epilogue& epilogue, const Tensor& result, const kernels::Stream& stream) {
  if (!epilogue.bias.defined() && !epilogue.residual.defined() &&
      epilogue.activation == plan::Activation::kNone)
    return;
  Operand operand(result);
  const bool channels_last = operand.channels_last();
  const Tensor& data = operand.read(channels_last, kChunkBytes);
  const Tensor residual = residual_in(epilogue, channels_last);
  kernels::apply_epilogue(
      {channel_slabs(data, channels_last), check_float("conv", "x", data), epilogue.activation,
       epilogue.slope, pointer(epilogue.bias), pointer(residual), pointer(data)},
      stream);
  operand.write(data);
}

void execute(const Pass& pass, const Choice& choice) {
  if (copies_too_much(pass, choice.option.route)) return run_in_parts(pass);
  if (plan::uses_cudnn(choice.option.route)) return execute_cudnn(pass, choice);
  if (plan::is_depthwise(choice.option.route)) return execute_depthwise(pass, choice.option);
  if (choice.option.route == ConvRoute::kPatches) return execute_patches(pass);
  if (choice.option.route == ConvRoute::kPhases) return execute_phases(pass, choice.option);
  if (pass.kind == ConvPass::kWeightGradient)
    return execute_weight_gradient_kernel(pass, choice.option);
  execute_forward_kernel(pass, choice.option);
}

}  // namespace myops::ops
