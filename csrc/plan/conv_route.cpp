#include "plan/conv_route.h"

#include <algorithm>

#include "plan/conv_cost.h"

namespace myops::plan {
namespace {

// Only for stems: it takes a second tensor as large as x.
std::optional<DirectConvPlan> plan_phases(const ConvShape& shape, DirectLayouts layouts,
                                          const Device& device) {
  for (int dim = 0; dim < 3; ++dim) {
    if (shape.dilation[dim] > 1 || shape.padding[dim] >= shape.filter[dim] || shape.stride[dim] > 8)
      return std::nullopt;
  }
  if (shape.groups > 1 || shape.in_channels > 4 || shape.has_patches()) return std::nullopt;
  layouts.output_channels_last = false;
  const auto forward = shape.stacked_phases().adjoint();
  auto plan = forward ? plan_direct_conv(*forward, layouts, device) : std::nullopt;
  if (plan) plan->has_zero_taps = plan->has_absent_taps = true;
  return plan;
}

std::vector<ConvOption> depthwise_options(const DepthwisePass& pass, const Device& device,
                                          bool tensor_cores) {
  std::vector<ConvOption> options{{ConvRoute::kGather, plan_gather(pass, device)}};
  if (const auto plan = plan_columns(pass, device)) options.push_back({ConvRoute::kColumns, *plan});
  if (!tensor_cores && size_of(pass.type) == 2) return options;
  if (const auto plan = plan_sliding(pass, device)) options.push_back({ConvRoute::kSliding, *plan});
  if (const auto plan = plan_banded(pass, device)) options.push_back({ConvRoute::kBanded, *plan});
  return options;
}

std::vector<ConvOption> dense_options(const ConvProblem& problem, const Device& device,
                                      bool own_kernels) {
  const ConvShape& shape = problem.shape;
  const bool backward = problem.pass == ConvPass::kInputGradient;
  const bool source_packed = backward ? problem.y_channels_last : problem.x_channels_last;
  const bool result_packed = backward ? problem.x_channels_last : problem.y_channels_last;
  const bool all_packed = problem.x_channels_last && problem.y_channels_last;
  std::vector<ConvOption> options;
  const auto offer = [&](ConvRoute route, const auto& plan) {
    if (plan) options.push_back({route, *plan});
  };
  if (own_kernels && size_of(problem.type) == 2) {
    const bool aligned = problem.alignment == kChunkBytes;
    const DirectLayouts given{source_packed && aligned, source_packed, result_packed};
    if (problem.pass == ConvPass::kWeightGradient) {
      offer(ConvRoute::kDirect, plan_direct_weight_gradient(shape, given, device));
      if (!all_packed)
        offer(ConvRoute::kDirectPacked,
              plan_direct_weight_gradient(shape, {true, true, true}, device));
    } else if (const auto forward = backward ? shape.adjoint() : shape) {
      offer(ConvRoute::kDirect, plan_direct_conv(*forward, given, device));
      if (!source_packed)
        offer(ConvRoute::kDirectPacked,
              plan_direct_conv(*forward, {true, true, result_packed}, device));
      offer(ConvRoute::kGemm, plan_gemm_conv(*forward, result_packed, device));
    } else {
      offer(ConvRoute::kPhases, plan_phases(shape, given, device));
    }
  }
  // Pixels in whole chunks can be read where they are, without the memory for a copy.
  const bool in_place = (shape.is_pointwise() || all_packed) && shape.in_channels % 8 == 0;
  // Without tensor cores, one long sum rounds several times worse than cuDNN's own way does.
  if (shape.groups == 1 && shape.has_patches() && !in_place && !problem.wants_exact_floats())
    options.push_back({ConvRoute::kPatches});
  if (problem.pass == ConvPass::kForward && problem.has_bias && problem.type != DType::kFloat64)
    options.push_back({ConvRoute::kCudnnFused});
  options.push_back({ConvRoute::kCudnn});
  if (!all_packed) options.push_back({ConvRoute::kCudnnPacked});
  return options;
}

}  // namespace

std::vector<ConvOption> conv_options(const ConvProblem& problem, const Device& device,
                                     TensorCores tensor_cores) {
  std::vector<ConvOption> options =
      is_depthwise(problem.shape)
          ? depthwise_options(DepthwisePass(problem), device, tensor_cores.depthwise)
          : dense_options(problem, device, tensor_cores.dense);
  std::ranges::stable_sort(options, {}, [&](const ConvOption& option) {
    return estimated_time(problem, option) * handicap(problem, option.route);
  });
  // cuDNN wins only on some very small depthwise layers, which it takes timing to find.
  if (is_depthwise(problem.shape) && problem.pass == ConvPass::kForward)
    options.push_back({ConvRoute::kCudnn});
  return options;
}

}  // namespace myops::plan
