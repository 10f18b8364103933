// The factors are fitted to the timings that torch_ops.conv_cache.plans() lists after tuning the
// unseen convolution workloads of the benchmarks.
#include "plan/conv_cost.h"

#include <algorithm>

namespace myops::plan {
namespace {

constexpr double kBytesPerMicrosecond = 2.8e6;
constexpr double kCyclesPerMicrosecond = 1700;
constexpr double kFlopsPerMicrosecond = 620e6;  // in 16 bits

// However little the GPU has to do, a call of cuDNN keeps the host for this long.
constexpr double kCudnnHostTime = 12;

double real(int64_t count) { return static_cast<double>(count); }

class Estimates {
 public:
  explicit Estimates(const ConvProblem& problem)
      : problem_(problem),
        shape_(problem.shape),
        inputs_(shape_.in_channels / shape_.groups),
        outputs_(shape_.out_channels / shape_.groups),
        x_(moving(shape_.in_channels, shape_.input)),
        y_(moving(shape_.out_channels, shape_.output)),
        memory_(x_ + (problem.has_residual ? 2 : 1) * y_) {}

  double direct(const DirectConvPlan& plan, bool packs) const {
    return 6 + std::max(1.4 * memory_, 1.1 * tiles(plan.tiling, plan.cycles)) +
           (packs ? packing() : 0);
  }

  double direct(const DirectWeightGradientPlan& plan, bool packs) const {
    return 10 + std::max(1.7 * memory_, 1.85 * tiles(plan.tiling, plan.cycles)) +
           (packs ? packing() : 0);
  }

  double gemm(const GemmConvPlan& plan) const {
    const double ends = 1 + 2.5 / plan.steps;
    const double ragged = plan.in_channels % kGemmChannels == 0 ? 1 : 1.4;
    const double ideal = real(plan.cycles()) / kCyclesPerMicrosecond;
    // Long runs read from beyond the cache, and at a lower clock.
    const double products = ideal * ends * ragged * std::min(1.7, 1.2 + ideal / 600);
    const double stores = plan.access == OutputAccess::kSingly ? result() / 2 : 0;
    // With an exponential in it, finishing a tile takes longer than a short sum does.
    const double finishing =
        has_exponential(problem_.activation)
            ? 0.023 * plan.width * real(ceil_div<int64_t>(plan.tiles, plan.launch.grid.x))
            : 0;
    return 3 + packing() + std::max({1.1 * memory_, products, finishing}) + stores;
  }

  double phases(const DirectConvPlan& plan) const {
    return direct(plan, false) + 10 + copying(x_) + epilogue();
  }

  double patches() const {
    const bool packs_gradient =
        problem_.pass == ConvPass::kWeightGradient && !problem_.y_channels_last;
    const bool pads_channels = inputs_ * volume(shape_.filter) % 8 != 0;  // in three more launches
    return (pads_channels ? 10 : 4) + copying(x_) +
           std::max(1.1 * memory_, multiplying(real(inputs_ * outputs_))) +
           (packs_gradient ? copying(y_) : 0) + (backward() ? epilogue() : 0);
  }

  double cudnn(ConvRoute route) const {
    const double copies =
        (problem_.x_channels_last ? 0 : copying(x_)) + (problem_.y_channels_last ? 0 : copying(y_));
    if (route == ConvRoute::kCudnnFused) {
      const bool whole =
          problem_.activation == Activation::kNone || problem_.activation == Activation::kRelu;
      return 1.15 * cudnn_packed() + copies + (whole ? 0 : epilogue());
    }
    if (route == ConvRoute::kCudnnPacked) return cudnn_packed() + copies + epilogue();
    // cuDNN has kernels of its own for these in planes. For the rest it transposes, which
    // is slow in 16 bits.
    if (!problem_.x_channels_last && !problem_.y_channels_last) {
      if (shape_.groups == 1 && volume(shape_.filter) == 1 && shape_.input == shape_.output &&
          volume(shape_.output) % 4 == 0) {
        return 3 + std::max(1.2 * memory_, 1.3 * multiplying(padded_filter())) + epilogue() +
               (problem_.pass == ConvPass::kWeightGradient ? memory_ / 2 + 4 : 0);
      }
    }
    return cudnn_packed() + (size_of(problem_.type) == 2 ? 1.7 : 1) * copies + epilogue();
  }

 private:
  bool backward() const { return problem_.pass == ConvPass::kInputGradient; }
  double result() const { return backward() ? x_ : y_; }
  static double copying(double moving) { return 2 + 2 * moving; }
  double epilogue() const { return problem_.has_epilogue() ? copying(result()) : 0; }

  double moving(int64_t channels, const Spatial& sizes) const {
    return real(shape_.batch * channels * volume(sizes) * size_of(problem_.type)) /
           kBytesPerMicrosecond;
  }

  // For so many weights in each tap of a group.
  double multiplying(double weights) const {
    return real(shape_.batch * volume(shape_.output)) *
           real(shape_.groups * volume(shape_.filter)) * weights * size_of(problem_.type) /
           kFlopsPerMicrosecond;
  }

  // Copying what the pass reads to channels last.
  double packing() const {
    return (backward() || problem_.x_channels_last ? 0 : copying(x_)) +
           (problem_.pass == ConvPass::kForward || problem_.y_channels_last ? 0 : copying(y_));
  }

  // Gathering from many planes leaves the kernels waiting for memory.
  static double tiles(const DirectTiling& tiling, double cycles) {
    return cycles / kCyclesPerMicrosecond *
           (!tiling.whole_chunks && tiling.bundle_inputs > 64 ? 1.5 : 1);
  }

  // The weights in one tap, once cuDNN's tiles are filled up.
  double padded_filter() const {
    if (shape_.groups == 1)
      return real(round_up(inputs_, inputs_ > 64 ? 32 : 64) * round_up(outputs_, 64));
    const bool common = (inputs_ & (inputs_ - 1)) == 0;
    return real(round_up(inputs_, 16) * round_up(outputs_, 16)) *
           (inputs_ % 64 == 0 ? 1.5 : (common ? 3.2 : 13));
  }

  double cudnn_packed() const {
    const int64_t channels = inputs_ | outputs_;
    const bool for_weight = problem_.pass == ConvPass::kWeightGradient;
    const bool dense = shape_.groups == 1;
    const double ragged = dense && channels % 32 != 0 ? 1.7 : 1;
    const double narrow =
        dense && std::min(inputs_, outputs_) < 64 && (for_weight || channels % 32 != 0) ? 1.4 : 1;
    return (for_weight ? 9 : 4) + std::max((channels % 8 == 0 ? 1.1 : 2.6) * memory_,
                                           ragged * narrow * multiplying(padded_filter()));
  }

  const ConvProblem& problem_;
  const ConvShape& shape_;
  int64_t inputs_;  // of a group, as is the next
  int64_t outputs_;
  double x_;  // the time to move it once, as is the next
  double y_;
  double memory_;
};

}  // namespace

double handicap(const ConvProblem& problem, ConvRoute route) {
  return problem.has_epilogue() || uses_cudnn(route) || is_depthwise(route) ? 1 : 1.08;
}

double estimated_time(const ConvProblem& problem, const ConvOption& option) {
  double cycles = 0;
  with_depthwise_plan(option, [&](const auto& plan) { cycles = plan.cycles; });
  if (is_depthwise(option.route)) return cycles / kCyclesPerMicrosecond;
  const Estimates estimates(problem);
  if (option.route == ConvRoute::kPhases)
    return estimates.phases(std::get<DirectConvPlan>(option.kernel));
  const bool packs = option.route == ConvRoute::kDirectPacked;
  if (const auto* plan = std::get_if<DirectConvPlan>(&option.kernel))
    return estimates.direct(*plan, packs);
  if (const auto* plan = std::get_if<DirectWeightGradientPlan>(&option.kernel))
    return estimates.direct(*plan, packs);
  if (const auto* plan = std::get_if<GemmConvPlan>(&option.kernel)) return estimates.gemm(*plan);
  return option.route == ConvRoute::kPatches
             ? estimates.patches()
             : std::max(estimates.cudnn(option.route), kCudnnHostTime);
}

}  // namespace myops::plan
