// The ways to run a pass of a convolution, and which to prefer when none has been timed.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "plan/conv_direct.h"
#include "plan/conv_gemm.h"

namespace myops::plan {

// A "packed" route first copies the tensors that it reads to channels last.
enum class ConvRoute : uint8_t {
  kDirect,
  kDirectPacked,
  kGemm,
  kPatches,  // copies disjoint windows out as channels, which leaves a 1x1 convolution
  kPhases,   // the direct kernel, for an input gradient whose stride is turned into channels
  kCudnn,
  kCudnnPacked,
  kCudnnFused,  // packed, with bias and residual inside the cuDNN graph
};

// Tuning files hold these names.
inline constexpr std::array<std::string_view, 8> kConvRouteNames = {
    "direct", "direct_packed", "gemm", "patches", "phases", "cudnn", "cudnn_packed", "cudnn_fused"};

constexpr std::string_view name_of(ConvRoute route) {
  return kConvRouteNames[static_cast<size_t>(route)];
}

constexpr bool uses_cudnn(ConvRoute route) { return route >= ConvRoute::kCudnn; }

using ConvKernelPlan =
    std::variant<std::monostate, DirectConvPlan, DirectWeightGradientPlan, GemmConvPlan>;

struct ConvOption {
  ConvRoute route;
  ConvKernelPlan kernel = {};
};

// Every route that may take the problem, the most promising first. cuDNN can still decline one.
// `own_kernels` says whether the build has them for the device.
std::vector<ConvOption> conv_options(const ConvProblem& problem, const Device& device,
                                     bool own_kernels);

}  // namespace myops::plan
