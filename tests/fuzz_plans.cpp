// Plans seeded problems, from one element to the documented limits, for each generation of GPU.
// Each must get a launch that the device allows. The sanitizers watch for overflow on the way.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "devices.h"
#include "plan/channel_walk.h"
#include "plan/conv_route.h"
#include "plan/copy_staging.h"
#include "plan/max_window.h"
#include "plan/reduce.h"

namespace myops::plan {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 33;
constexpr int64_t kMostConvElements = (int64_t{1} << 31) - 1;  // larger passes are split first

class Case {
 public:
  explicit Case(unsigned seed) : random_(seed), device_(kDevices[seed % kDevices.size()]) {}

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
    problem.pass = static_cast<ConvPass>(random_() % (is_depthwise(problem.shape) ? 6 : 3));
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
  bool chance(unsigned one_in) { return random_() % one_in == 0; }

  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  DType type() { return static_cast<DType>(random_() % 4); }
  int alignment(int least) { return chance(4) ? least : kChunkBytes; }

  char* address(int element) {
    alignas(256) static char memory[256];
    return memory + alignment(element);
  }

  // Even in its logarithm, but more often at either end or a whole number of chunks.
  int64_t count(int64_t most) {
    if (chance(12)) return chance(2) ? 1 : most;
    const double power = static_cast<double>(random_()) / std::mt19937::max();
    const auto drawn = static_cast<int64_t>(std::pow(most, power));
    return std::min(chance(3) ? round_up(drawn, 8) : drawn, most);
  }

  std::vector<int64_t> shape(int64_t rank, int64_t elements) {
    const int64_t longest = pick<int64_t>({300, 5000, kMaxAxisSize});
    std::vector<int64_t> sizes;
    for (; rank > 0; --rank) elements /= sizes.emplace_back(count(std::min(elements, longest)));
    std::ranges::shuffle(sizes, random_);
    return sizes;
  }

  // A source that may be permuted, sliced or expanded, and a dense destination.
  Axes strided() {
    Axes axes;
    int64_t span = 1;
    for (const int64_t size : shape(count(6), kMostElements)) {
      if (chance(8)) span += count(span);
      axes.push_back({size, chance(12) ? 0 : std::exchange(span, span * size), 0});
    }
    std::ranges::shuffle(axes, random_);
    span = 1;
    for (Axis& axis : axes) axis.dst = std::exchange(span, span * axis.size);
    return axes;
  }

  template <class RuleOf>
  Volumes volumes(RuleOf rule_of) {
    const int64_t rank = pick({1, 2, 2, 3});
    const auto sizes = shape(2 + rank, kMostElements);
    int64_t room = kMostElements / (sizes[0] * sizes[1]);
    const auto map = [&](int64_t from_last) -> AxisMap {
      if (from_last > rank) return {AxisRule::identity(1)};
      const AxisRule rule = rule_of(static_cast<int>(sizes[1 + from_last]),
                                    std::clamp<int64_t>(room, 1, kMaxAxisSize));
      room /= rule.output;
      return {rule};
    };
    const int64_t inner = chance(2) ? sizes[1] : 1;
    return {sizes[0] * sizes[1] / inner, map(3), map(2), map(1), inner};
  }

  Volumes resized() {
    const Filter filter = pick({Filter::kNearest, Filter::kLinear, Filter::kCubic,
                                Filter::kLinearAntialias, Filter::kCubicAntialias});
    const Coordinates coordinates =
        pick({Coordinates::kHalfPixel, Coordinates::kAlignCorners, Coordinates::kAsymmetric});
    return volumes([&](int input, int64_t most) {
      const int64_t output = chance(3) ? count(most) : input * count(8) / count(4);
      return AxisRule::resizing(input, static_cast<int>(std::clamp<int64_t>(output, 1, most)),
                                filter, coordinates, 0);
    });
  }

  Volumes pooled(bool may_dilate) {
    const bool adapts = chance(4);
    const bool common = chance(2);
    const Window1d usual = pick<Window1d>({{2, 2}, {3, 2, 1}, {3, 1, 1}, {5, 1, 2}, {3, 2}});
    return volumes([&](int input, int64_t most) {
      if (adapts) return AxisRule::adaptive(input, static_cast<int>(count(most)));
      Window1d window = usual;
      if (!common || input < window.taps) {
        window.taps = static_cast<int>(count(input));
        window.stride = chance(3) ? window.taps : static_cast<int>(count(input));
        window.padding = static_cast<int>(count(plan::ceil_div(window.taps, 2))) - 1;
        if (may_dilate && chance(4)) window.dilation = static_cast<int>(count(input / window.taps));
      }
      const int room = input + 2 * window.padding - window.reach();
      return AxisRule::pooling(input, room / window.stride + 1, window);
    });
  }

  ConvShape conv_shape() {
    for (;;) {
      const int rank = pick({1, 2, 2, 3});
      const auto sizes = shape(2 + rank, kMostConvElements);
      ConvShape drawn{.batch = sizes[0], .in_channels = sizes[1], .out_channels = 0, .groups = 0};
      drawn.groups = pick<int64_t>({1, sizes[1], std::gcd(sizes[1], count(64))});
      drawn.out_channels =
          drawn.groups * (drawn.groups > 64 || chance(3) ? pick({1, 1, 1, 2, 5}) : count(4096));
      const bool common = !chance(4);
      const int64_t taps = pick({1, 2, 3, 3, 5, 7, 31});
      const int64_t stride = pick({1, 1, 2});
      for (int dim = 0; dim < 3; ++dim) {
        const bool used = dim >= 3 - rank;
        const auto odd = [&] { return count(pick({8, 64, 1 << 24})); };
        drawn.input[dim] = used ? sizes[dim + rank - 1] : 1;
        drawn.filter[dim] = !used ? 1 : (common ? taps : count(drawn.input[dim]));
        drawn.stride[dim] = !used ? 1 : (common ? stride : odd());
        drawn.dilation[dim] = used && chance(6) ? odd() : 1;
        const int64_t reach = (drawn.filter[dim] - 1) * drawn.dilation[dim] + 1;
        drawn.padding[dim] =
            !used ? 0 : (common ? std::min<int64_t>(reach / 2, 1 << 24) : odd() - 1);
        const int64_t room = drawn.input[dim] + 2 * drawn.padding[dim] - reach;
        drawn.output[dim] = room < 0 ? 0 : room / drawn.stride[dim] + 1;
      }
      const auto fits = [&](int64_t outer, const Spatial& extent) {
        const double elements = std::ranges::fold_left(extent, 1.0 * outer, std::multiplies());
        return 0 < elements && elements * drawn.out_channels <= kMostConvElements;
      };
      if (fits(drawn.batch, drawn.output) && fits(drawn.in_channels / drawn.groups, drawn.filter))
        return drawn;
    }
  }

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

  std::mt19937 random_;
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
int main(int /*count*/, char** arguments) {
  return myops::plan::faults_among(std::atoi(arguments[1]), std::atoi(arguments[2])) > 0;
}
