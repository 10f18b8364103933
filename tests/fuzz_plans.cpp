// On each generation of GPU, every problem must get a launch that the device allows. The sanitizers
// watch for overflow on the way.
#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "devices.h"
#include "plan/channel_walk.h"
#include "plan/conv_route.h"
#include "plan/copy_staging.h"
#include "plan/max_window.h"
#include "plan/reduce.h"
#include "random_problems.h"

namespace myops::plan {
namespace {

class Case : RandomProblems {
 public:
  explicit Case(unsigned seed) : RandomProblems(seed), device_(kDevices[seed % kDevices.size()]) {}

  std::string text() const {
    return "sm_" + std::to_string(device_.capability) + " " + text_.str();
  }

  void resample() {
    const bool pools = chance(2);
    Volumes volumes = pools ? pooled(false) : resized();
    volumes.depth.transposed = volumes.height.transposed = volumes.width.transposed = chance(2);
    text_ << volumes;
    for (const AxisMap& map : {volumes.depth, volumes.height, volumes.width}) check_taps(map);
    if (volumes.is_identity()) return;
    const bool in_bytes = !pools && !volumes.width.transposed && chance(4);
    const std::optional<DType> element = in_bytes ? std::nullopt : std::optional(type());
    check(plan_resample({volumes, element, alignment(element_bytes(element))}, device_).launch);
  }

  void max_window() {
    WindowProblem problem{pooled(true), type(), Positions::kIndices, alignment(1)};
    const Volumes& volumes = problem.volumes;
    text_ << volumes;
    if (std::max(volumes.source_size(), volumes.target_size()) > kMaxAxisSize) return;
    const double taps = 1.0 * volumes.depth.rule.window.taps * volumes.height.rule.window.taps *
                        volumes.width.rule.window.taps;
    if (taps <= kMaxTapsInByte && !chance(4)) problem.positions = Positions::kTaps;
    for (const auto plan : {plan_window_maxima, plan_window_pick, plan_window_unpool})
      check(plan(problem));
    if (const auto scatter = plan_window_scatter(problem, device_)) check(scatter->launch);
    problem.positions = Positions::kNone;
    check(plan_window_maxima(problem));
  }

  void reduce() {
    const auto op = pick({ReduceOp::kSum, ReduceOp::kMean, ReduceOp::kMax, ReduceOp::kArgMax});
    ReduceProblem problem{{}, {}, type(), op, nullptr};
    problem.src = address(size_of(problem.type));
    int64_t outputs = 1;
    for (const Axis& axis : strided()) {
      if (problem.reduced.empty() || chance(2)) {
        problem.reduced.push_back({axis.size, axis.src, 0});
      } else if (axis.size > 1) {
        problem.kept.push_back({axis.size, axis.src, std::exchange(outputs, outputs * axis.size)});
      }
    }
    text_ << "kept " << problem.kept << " reduced " << problem.reduced;
    check(plan_reduce(problem, device_).launch);
  }

  void copy() {
    const int bytes = pick({1, 2, 4, 8, 16});
    const CopyProblem problem{strided(), bytes, std::nullopt, address(bytes), address(bytes)};
    text_ << problem.axes << " of " << bytes;
    const CopyPlan plan = plan_copy(problem, gpu_copy_policy(device_));
    if (!plan.tiled()) return;
    const TiledCopy tiled(plan);
    check(launch_config(device_, {tiled.grid.count()}, {1}, tiled.block(plan)));
  }

  void channel_walk() {
    const auto sizes = shape(3, kMostElements);
    const Slabs slabs{sizes[0], sizes[1], sizes[2]};
    text_ << slabs;
    check(plan_channel_walk(slabs, type(), pick({0, 8}), 64, device_).launch);
  }

  void conv() {
    ConvProblem problem{conv_shape(), ConvPass::kForward, type(),    chance(2), chance(2),
                        chance(2),    alignment(8),       chance(2), false,     {},
                        chance(2),    chance(2),          0};
    problem.pass = static_cast<ConvPass>(below(is_depthwise(problem.shape) ? 6 : 3));
    problem.activation = pick({Activation::kNone, Activation::kRelu, Activation::kGelu});
    text_ << problem;
    const TensorCores cores{device_.capability == 90, device_.capability >= 80};
    for (const ConvOption& option : conv_options(problem, device_, cores)) {
      std::visit(
          [&](const auto& plan) {
            if constexpr (requires { plan.launch; }) check(plan.launch);
          },
          option.kernel);
    }
  }

 private:
  // Tables in shared memory are sized by `most_sources`, and a gradient must miss no output.
  void check_taps(const AxisMap& map) {
    const auto targets = static_cast<int>(count(std::min(map.targets(), 300)));
    const auto skipped = static_cast<int>(count(map.targets() - targets + 1) - 1);
    const int first = chance(2) ? skipped : map.targets() - targets - skipped;
    const Span own = map.sources_of(first);
    const int end = map.sources_of(first + targets - 1).end();
    if (own.first < 0 || own.count < 0 || end > map.sources() ||
        end - own.first > map.most_sources(targets))
      throw std::logic_error("targets read more sources than were allowed for");
    const AxisMap adjoint{map.rule, !map.transposed};
    for (const int source : {own.first - 1, own.first, own.end() - 1, own.end()}) {
      if (source < 0 || source >= map.sources()) continue;
      const Span readers = adjoint.sources_of(source);
      if ((own.first <= source && source < own.end()) !=
          (readers.first <= first && first < readers.end()))
        throw std::logic_error("a map and its transpose have different taps");
    }
  }

  void check(const LaunchConfig& launch) const {
    const auto& [grid, block] = launch;
    launch_config(device_, grid, {}, block);
    if (std::min({grid.x, grid.y, grid.z, block.threads.x, block.threads.y}) < 1 ||
        block.shared_bytes < 0)
      throw std::logic_error("the launch is empty");
  }

  void check(const WindowPlan& plan) const {
    const int threads = round_up(plan.threads > 0 ? plan.threads : plan.block_items, kWarpSize);
    if (threads > kWindowThreads) throw std::logic_error("the block is too large");
    check(launch_config(device_, {int64_t{plan.items.size.count()} * plan.vectors},
                        {plan.block_items}, {{threads}, plan.shared_bytes}));
  }

  Device device_;
  std::ostringstream text_;
};

int faults_among(unsigned first, unsigned count) {
  const std::map<std::string, void (Case::*)()> engines{
      {"resample", &Case::resample}, {"max_window", &Case::max_window},
      {"reduce", &Case::reduce},     {"copy", &Case::copy},
      {"conv", &Case::conv},         {"channel_walk", &Case::channel_walk}};
  int faults = 0;
  for (const auto& [name, engine] : engines) {
    for (unsigned seed = first; seed < first + count; ++seed) {
      Case drawn(seed);
      try {
        (drawn.*engine)();
      } catch (const std::exception& error) {
        ++faults;
        std::cout << name << ' ' << seed << ": " << error.what() << ": " << drawn.text() << '\n';
      }
    }
  }
  return faults;
}

}  // namespace
}  // namespace myops::plan

// Takes the first seed and a count of them.
// NOLINTNEXTLINE(bugprone-exception-escape): a bad argument ends the test
int main(int /*count*/, char** arguments) {
  return myops::plan::faults_among(std::stoi(arguments[1]), std::stoi(arguments[2])) > 0;
}
