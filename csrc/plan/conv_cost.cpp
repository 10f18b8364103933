// The factors are fitted to the timings that torch_ops.conv_cache.plans() lists after tuning the
// unseen convolution workloads of the benchmarks.
#include "plan/conv_cost.h"

#include <algorithm>
#include <cmath>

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
        memory_(x_ + (problem.has_residual ? 2 : 1) * y_),
        weight_(moving(inputs_ * shape_.out_channels, shape_.filter) / real(shape_.batch)) {}

  double direct(const DirectConvPlan& plan, bool packs) const {
    const bool gathers =
        !packs && !(backward() ? problem_.y_channels_last : problem_.x_channels_last);
    return 7.6 + std::max(1.03 * memory_, 1.21 * tiles(plan.tiling, plan.cycles)) +
           (gathers ? 0.38 * (memory_ - result()) : 0) + (packs ? packing() : 0);
  }

  double direct(const DirectWeightGradientPlan& plan, bool packs) const {
    return 6.4 + std::max(3.2 * memory_, 3.5 * tiles(plan.tiling, plan.cycles)) +
           (packs ? packing() : 0.33 * packing());
  }

  double gemm(const GemmConvPlan& plan) const {
    const double ends = 1 + 3.1 / plan.steps;
    const double ragged = plan.in_channels % kGemmChannels == 0 ? 1 : 1.4;
    const double ideal = real(plan.cycles()) / kCyclesPerMicrosecond;
    // Long runs read from beyond the cache, and at a lower clock.
    const double products = ideal * ends * ragged * std::min(2.0, 1.15 + ideal / 540.0);
    const double stores = plan.access == OutputAccess::kSingly ? 0.38 * result() : 0;
    // With an exponential in it, finishing a tile takes longer than a short sum does.
    const double finishing =
        has_exponential(problem_.activation)
            ? 0.023 * plan.width * real(ceil_div<int64_t>(plan.tiles, plan.launch.grid.x))
            : 0;
    return 1.44 + packing() + (backward() ? 2.2 + 10.0 * weight_ : packing_weight()) +
           std::max({1.06 * memory_, products, finishing}) + stores;
  }

  double phases(const DirectConvPlan& plan) const {
    return direct(plan, false) + 10 + copying(x_) + epilogue();
  }

  double patches() const {
    const bool packs_gradient =
        problem_.pass == ConvPass::kWeightGradient && !problem_.y_channels_last;
    const bool pads_channels = inputs_ * volume(shape_.filter) % 8 != 0;  // in three more launches
    return (pads_channels ? 10.0 : 3.0) + copying(x_) +
           std::max(memory_, multiplying(real(inputs_ * outputs_))) +
           (packs_gradient ? copying(y_) : 0) + (backward() ? epilogue() : 0);
  }

  double cudnn(ConvRoute route) const {
    const double copies =
        (problem_.x_channels_last ? 0 : copying(x_)) + (problem_.y_channels_last ? 0 : copying(y_));
    const double packed = cudnn_packed() + packing_weight();
    if (route == ConvRoute::kCudnnFused) {
      const bool whole =
          problem_.activation == Activation::kNone || problem_.activation == Activation::kRelu;
      return 0.9 + 1.02 * packed + copies + (whole ? 0 : epilogue());
    }
    if (route == ConvRoute::kCudnnPacked) return packed + copies + epilogue();
    const bool in_planes = !problem_.x_channels_last && !problem_.y_channels_last;
    // cuDNN has kernels of its own for these in planes. For the rest it transposes, which
    // is slow in 16 bits.
    if (in_planes && shape_.groups == 1 && shape_.is_pointwise())
      return cudnn_planes() + epilogue();
    return packed + (size_of(problem_.type) == 2 ? 1.9 : 0.76) * copies + epilogue();
  }

 private:
  bool backward() const { return problem_.pass == ConvPass::kInputGradient; }
  double result() const { return backward() ? x_ : y_; }
  static double copying(double moving) { return 3.2 + 2.0 * moving; }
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

  double packing_weight() const { return problem_.weight_channels_last ? 0 : 2.0 + 2.1 * weight_; }

  // Gathering from many planes leaves the kernels waiting for memory.
  static double tiles(const DirectTiling& tiling, double cycles) {
    return cycles / kCyclesPerMicrosecond *
           (!tiling.whole_chunks && tiling.bundle_inputs > 64 ? 2.0 : 1);
  }

  // The weights in one tap, once cuDNN's tiles are filled up.
  double padded_filter() const {
    if (shape_.groups == 1)
      return real(round_up(inputs_, inputs_ > 64 ? 32 : 64) * round_up(outputs_, 64));
    const bool common = (inputs_ & (inputs_ - 1)) == 0;
    return real(round_up(inputs_, 16) * round_up(outputs_, 16)) *
           (inputs_ % 64 == 0 ? 1.5 : (common ? 5.5 : 13));
  }

  // The products of one sum, which few tiles do not hide.
  double depth() const {
    const int64_t pixels = shape_.batch * volume(shape_.output);
    if (problem_.pass == ConvPass::kWeightGradient) return 0.051 * std::sqrt(real(pixels));
    return 0.0026 * real((backward() ? outputs_ : inputs_) * volume(shape_.filter));
  }

  double cudnn_planes() const {
    const int64_t pixels = volume(shape_.output);
    const double ragged = pixels % 8 == 0 ? 1 : (pixels % 4 == 0 ? 1.6 : 4.8);
    const double narrow = (backward() ? outputs_ : inputs_) < 32 ? 1.7 : 1;
    return (problem_.pass == ConvPass::kWeightGradient ? 5.5 + 0.46 * memory_ : 3.4) +
           ragged * (0.91 * depth() +
                     std::max(0.9 * narrow * memory_, 1.3 * multiplying(padded_filter())));
  }

  double cudnn_packed() const {
    const int64_t channels = inputs_ | outputs_;
    const bool for_weight = problem_.pass == ConvPass::kWeightGradient;
    const bool dense = shape_.groups == 1;
    // It has kernels for a single channel that use no tensor cores.
    if (shape_.in_channels == 1 && problem_.pass == ConvPass::kForward)
      return 3.2 + std::max(1.9 * memory_, 59.0 * multiplying(real(outputs_)));
    const double ragged = dense && channels % 32 != 0 ? 1.45 : 1;
    const double narrow =
        dense && std::min(inputs_, outputs_) < 64 && (for_weight || channels % 32 != 0) ? 1.9 : 1;
    return (for_weight ? 3.5 : 2.3) + depth() +
           std::max((channels % 8 == 0 ? 1.02 : 2.1) * memory_,
                    1.08 * ragged * narrow * multiplying(padded_filter()));
  }

  const ConvProblem& problem_;
  const ConvShape& shape_;
  int64_t inputs_;  // of a group, as is the next
  int64_t outputs_;
  double x_;  // the time to move it once, as is the next
  double y_;
  double memory_;
  double weight_;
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
  if (option.route == ConvRoute::kPatches) return estimates.patches();
  const bool beats_torch_anyway = problem.has_residual || problem.activation != Activation::kNone;
  return std::max(estimates.cudnn(option.route), beats_torch_anyway ? kCudnnHostTime : 0);
}

}  // namespace myops::plan
