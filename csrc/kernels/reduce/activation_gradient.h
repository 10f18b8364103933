#pragma once

#include "kernels/common/stream.h"
#include "plan/activation.h"
#include "plan/channel_walk.h"
#include "plan/reduce.h"
#include "plan/slabs.h"

namespace myops::kernels {

// The gradient before an activation and, in the same pass, its sum for each channel.
struct ActivationGradient {
  plan::Slabs shape;  // [outer][channels][inner]; channels last has an inner size of 1
  plan::DType type;
  plan::Activation activation;
  double slope;
  const void* gradient;
  const void* saved;  // what plan::differentiates_from_output says
  void* result;
  void* sums;  // or null
};

struct ActivationGradientPlan {
  plan::ChannelWalk walk;
  plan::ReducePlan sums;  // its workspace_bytes() is needed if there are sums
};

ActivationGradientPlan plan_activation_gradient(const ActivationGradient& problem,
                                                const plan::Device& device);

void activation_gradient(const ActivationGradient& problem, const ActivationGradientPlan& plan,
                         void* workspace, const Stream& stream);

}  // namespace myops::kernels
