#include "plan/depthwise.h"

#include <algorithm>
#include <cmath>
#include <ostream>

namespace myops::plan {

DepthwisePass::DepthwisePass(const ConvProblem& problem)
    : window(problem.shape),
      channels(static_cast<int>(problem.shape.in_channels)),
      multiplier(static_cast<int>(problem.shape.out_channels / problem.shape.in_channels)),
      type(problem.type),
      activation(problem.activation),
      adjoint(problem.pass != ConvPass::kForward),
      has_target(problem.pass != ConvPass::kWeightGradient &&
                 problem.pass != ConvPass::kParameterGradients),
      has_sums(!has_target || problem.pass == ConvPass::kAllGradients),
      has_saved(differentiates_activation(problem.pass) && problem.activation != Activation::kNone),
      has_residual(problem.has_residual),
      source_channels_last(adjoint ? problem.y_channels_last : problem.x_channels_last),
      target_channels_last(adjoint ? problem.x_channels_last : problem.y_channels_last),
      alignment(problem.alignment) {}

double DepthwisePass::memory_cycles() const {
  constexpr double kBytesPerCycle = 1650;
  const double x = 1.0 * channels * window.input.count();
  const double y = 1.0 * filters() * window.output.count();
  const int targets = int{has_target} + int{has_sums} + int{has_residual};
  const double elements = adjoint ? (has_saved ? 2 : 1) * y + targets * x : x + targets * y;
  return elements * size_of(type) / kBytesPerCycle;
}

std::ostream& operator<<(std::ostream& out, const DepthwisePass& pass) {
  return out << "channels=" << pass.channels << " multiplier=" << pass.multiplier
             << " filter=" << pass.window.filter;
}

double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double one : cycles) sum += one * one * one;
  return std::cbrt(sum);
}

double activation_work(const DepthwisePass& pass) {
  if (pass.activation == Activation::kNone) return 0;
  return has_exponential(pass.activation) ? 8 : 3;
}

bool is_depthwise(const ConvShape& shape) {
  // A single channel with many filters is a stem.
  return shape.in_channels == shape.groups && (shape.groups > 1 || shape.out_channels == 1) &&
         fits_32_bits(shape);
}

int64_t partial_sums_bytes(const DepthwisePass& pass, int parts) {
  return int64_t{parts} * pass.filters() * (pass.taps() + 1) * std::max(size_of(pass.type), 4);
}

GatherPlan plan_gather(const DepthwisePass& pass, const Device& device) {
  const auto items = [](Box size) {
    return int64_t{ceil_div(size.n, kGatherSamples)} * size.d * size.h * size.w;
  };
  const double products = 1.0 * kGatherSamples * static_cast<double>(items(pass.window.output)) *
                          pass.filters() * (pass.taps() + 3);
  const double cycles =
      products * (pass.has_saved ? 13.0 : 10.0) / (100.0 * device.multiprocessors);
  GatherPlan plan{pass};
  plan.cycles = 3000 + 1.7 * pass.memory_cycles();
  if (pass.has_target) {
    const int64_t channels = pass.adjoint ? pass.channels : pass.filters();
    plan.target_launch = launch_config(device, {items(pass.target()) * channels}, {kGatherThreads},
                                       {{kGatherThreads}});
    // A thread waits for each of its taps in turn.
    plan.cycles += overlapped({cycles, 1500.0 + 370.0 * pass.taps()});
  }
  if (pass.has_sums) {
    const int64_t lanes = pass.source_channels_last
                              ? std::min<int64_t>(ceil_power_of_two(pass.filters()), kWarpSize)
                              : 1;
    const Block block{{lanes, kGatherThreads / lanes}, 0, 64};
    const int64_t columns =
        ceil_div<int64_t>(pass.filters(), lanes) * ceil_div(pass.taps(), kGatherTaps);
    plan.parts = static_cast<int>(std::min(ceil_div(4 * resident_blocks(device, block), columns),
                                           ceil_div(items(pass.window.output), block.threads.y)));
    plan.sums_launch = launch_config(device, {columns, plan.parts}, {}, block);
    plan.cycles += 12000 + 2.5 * cycles;
  }
  return plan;
}

}  // namespace myops::plan
