// Seeded problems for the planners, from one element to the documented limits.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "plan/axes.h"
#include "plan/conv.h"
#include "plan/resample.h"

namespace myops::plan {

inline constexpr int64_t kMostElements = int64_t{1} << 33;
inline constexpr int64_t kMostConvElements =
    (int64_t{1} << 31) - 1;  // larger passes are split first

class RandomProblems {
 public:
  explicit RandomProblems(unsigned seed) : random_(seed) {}

  unsigned below(unsigned end) { return random_() % end; }
  bool chance(unsigned one_in) { return below(one_in) == 0; }

  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

  DType type() { return static_cast<DType>(below(4)); }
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
        window.padding = static_cast<int>(count(ceil_div(window.taps, 2))) - 1;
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
        const auto planes = static_cast<double>(outer * drawn.out_channels);
        const double elements = std::ranges::fold_left(extent, planes, std::multiplies());
        return 0 < elements && elements <= kMostConvElements;
      };
      if (fits(drawn.batch, drawn.output) && fits(drawn.in_channels / drawn.groups, drawn.filter))
        return drawn;
    }
  }

 private:
  std::mt19937 random_;
};

}  // namespace myops::plan
