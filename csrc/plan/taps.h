// Which inputs an output reads along one axis, and with what weights: the one statement of every
// resize and pooling rule, for all ranks, devices and both directions.
#pragma once

#include <array>
#include <cmath>
#include <iosfwd>
#include <string_view>
#include <tuple>

#include "plan/arithmetic.h"

namespace myops::plan {

// Of an axis, a window's extent and a stride. Sums of two then fit in 32 bits.
inline constexpr int64_t kMaxAxisSize = int64_t{1} << 30;

enum class Filter : uint8_t {
  kWindow,
  kAdaptive,
  kNearest,
  kLinear,
  kCubic,
  kLinearAntialias,
  kCubicAntialias
};

inline constexpr std::array<std::string_view, 7> kFilterNames = {
    "window", "adaptive", "nearest", "linear", "cubic", "linear_antialias", "cubic_antialias"};

enum class Coordinates : uint8_t { kHalfPixel, kAlignCorners, kAsymmetric };

inline constexpr std::array<std::string_view, 3> kCoordinateNames = {"half_pixel", "align_corners",
                                                                     "asymmetric"};

// Neither end of it moves back from one position to the next.
struct Span {
  MYOPS_HOST_DEVICE int end() const { return first + count; }

  int first;
  int count;
};

struct Window1d {
  int taps = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  MYOPS_HOST_DEVICE int reach() const { return (taps - 1) * dilation + 1; }
};

struct AxisRule {
  static AxisRule identity(int size) { return pooling(size, size, {}); }
  static AxisRule pooling(int input, int output, Window1d window);
  static AxisRule adaptive(int input, int output);
  // `scale_factor` is 0 if the sizes decide it.
  static AxisRule resizing(int input, int output, Filter filter, Coordinates coordinates,
                           double scale_factor);

  bool is_identity() const;

  // The fields that the others follow from.
  auto key() const {
    return std::tuple(input, output, filter, coordinates, counts_padding, window.taps,
                      window.stride, window.padding, window.dilation, ratio, divisor, weight_steps);
  }

  // Rounds the weights to the fixed point that torch uses for 8-bit images.
  void round_weights();

  // Of a pool's window: its first tap, which may lie in the padding, and how many it has.
  MYOPS_HOST_DEVICE Span window_of(int position) const {
    if (filter == Filter::kWindow) return {position * window.stride - window.padding, window.taps};
    return scaled(position, input, by_output, output);
  }

  MYOPS_HOST_DEVICE Span inputs_of_window(int position) const {
    const Span taps = window_of(position);
    return between(taps.first, taps.first + (taps.count - 1) * window.dilation + 1, input);
  }

  // The pool's windows that extend over an input.
  MYOPS_HOST_DEVICE Span windows_over(int position) const {
    if (filter != Filter::kWindow) return scaled(position, output, by_input, input);
    const int before = position + window.padding - window.reach();
    const int first = before < 0 ? 0 : by_stride.divide(before) + 1;
    return between(first, by_stride.divide(position + window.padding) + 1, output);
  }

  MYOPS_HOST_DEVICE Span inputs_of(int position) const {
    switch (filter) {
      case Filter::kWindow:
      case Filter::kAdaptive:
        return inputs_of_window(position);
      case Filter::kNearest:
        return {nearest(position), 1};
      case Filter::kLinear:
      case Filter::kCubic: {
        const int side = filter == Filter::kLinear ? 0 : 1;
        const int below = whole_part(source(position));
        return between(below - side, below + side + 2, input);
      }
      default:
        // NOLINTBEGIN(bugprone-incorrect-roundings): this is how torch rounds
        return between(static_cast<int>(centre(position) - support() + 0.5),
                       static_cast<int>(clamp(centre(position) + support() + 0.5, 0, input)),
                       input);
        // NOLINTEND(bugprone-incorrect-roundings)
    }
  }

  MYOPS_HOST_DEVICE bool needs_inputs() const {
    return filter <= Filter::kAdaptive || filter >= Filter::kLinearAntialias;
  }

  // What a pool divides the sum of a window by.
  template <class Value = float>
  MYOPS_HOST_DEVICE Value divisor_of(int position, Span inputs) const {
    if (divisor != 0) return static_cast<Value>(divisor);
    if (filter != Filter::kWindow || !counts_padding) return static_cast<Value>(inputs.count);
    const Span taps = window_of(position);
    return static_cast<Value>(clamp(taps.end(), 0, input + window.padding) - taps.first);
  }

  // The factor that all of an output's raw weights take.
  MYOPS_HOST_DEVICE double normaliser(int position, Span inputs) const {
    if (filter <= Filter::kAdaptive) return 1 / divisor_of<double>(position, inputs);
    if (!needs_inputs()) return 1;
    double total = 0;
    for (int i = inputs.first; i < inputs.end(); ++i) total += raw_weight(position, i);
    return total == 0 ? 1 : 1 / total;
  }

  MYOPS_HOST_DEVICE double weight(int position, int of_input, double normaliser) const {
    const double exact = raw_weight(position, of_input) * normaliser;
    return weight_steps == 0 ? exact : round(exact * weight_steps) / weight_steps;
  }

  // Half the width of an antialiased filter.
  MYOPS_HOST_DEVICE double support() const {
    return (filter == Filter::kLinearAntialias ? 1 : 2) * (ratio > 1 ? ratio : 1);
  }

  Filter filter = Filter::kWindow;
  Coordinates coordinates = Coordinates::kHalfPixel;
  bool counts_padding = false;
  int input = 1;
  int output = 1;
  Window1d window = {};
  double ratio = 1;  // inputs from one output to the next
  double outputs_per_input = 1;
  double divisor = 0;       // that overrides the count of a window
  double weight_steps = 0;  // in 1, if weights are rounded
  Divider<int> by_stride = {};
  Divider<int64_t> by_input = {};
  Divider<int64_t> by_output = {};

 private:
  template <class T>
  MYOPS_HOST_DEVICE static T clamp(T value, std::type_identity_t<T> least,
                                   std::type_identity_t<T> most) {
    return value < least ? least : (value > most ? most : value);
  }

  MYOPS_HOST_DEVICE static Span between(int first, int end, int size) {
    first = clamp(first, 0, size);
    return {first, clamp(end, first, size) - first};
  }

  // All that a position overlaps, when `count` of them are stretched over `size`.
  MYOPS_HOST_DEVICE static Span scaled(int64_t position, int size, Divider<int64_t> by_count,
                                       int count) {
    const auto first = static_cast<int>(by_count.divide(position * size));
    return {first, static_cast<int>(by_count.divide((position + 1) * size + count - 1)) - first};
  }

  // In float32 as torch has it, since here a rounding picks another input.
  MYOPS_HOST_DEVICE int nearest(int position) const {
    const float shift = coordinates == Coordinates::kHalfPixel ? 0.5F : 0;
    const float point = (static_cast<float>(position) + shift) * static_cast<float>(ratio);
    return clamp(
        static_cast<int>(coordinates == Coordinates::kAlignCorners ? roundf(point) : point), 0,
        input - 1);
  }

  MYOPS_HOST_DEVICE double source(int position) const {
    if (coordinates != Coordinates::kHalfPixel) return ratio * position;
    // Fused by hand, so that the host counts the same taps as the device.
    const double point = fma(ratio, position + 0.5, -0.5);
    return filter == Filter::kLinear && point < 0 ? 0 : point;
  }

  MYOPS_HOST_DEVICE int whole_part(double point) const {
    return clamp(static_cast<int>(floor(point)), -1, input - 1);
  }

  // With antialiasing, torch aligns corners only in the ratio.
  MYOPS_HOST_DEVICE double centre(int position) const {
    return coordinates == Coordinates::kAsymmetric ? ratio * position + 0.5
                                                   : ratio * (position + 0.5);
  }

  MYOPS_HOST_DEVICE double curve(double offset) const {
    const double x = fabs(offset);
    if (filter == Filter::kLinear || filter == Filter::kLinearAntialias) return x < 1 ? 1 - x : 0;
    const double a = filter == Filter::kCubic ? -0.75 : -0.5;
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

  MYOPS_HOST_DEVICE double raw_weight(int position, int of_input) const {
    if (filter <= Filter::kNearest) return 1;
    if (filter >= Filter::kLinearAntialias)
      return curve((of_input + 0.5 - centre(position)) * (ratio > 1 ? outputs_per_input : 1));
    const double point = source(position);
    if (0 < of_input && of_input < input - 1) return curve(of_input - point);
    // Taps past an end read the input at that end.
    const int below = whole_part(point);
    double sum = 0;
    for (int tap = -1; tap <= 2; ++tap) {
      if (clamp(below + tap, 0, input - 1) == of_input)
        sum += curve(tap - clamp(point - below, 0, 1));
    }
    return sum;
  }
};

// A rule as a linear map from sources to targets: inputs to outputs, or the other way if
// `transposed`, which is the gradient.
struct AxisMap {
  MYOPS_HOST_DEVICE int sources() const { return transposed ? rule.output : rule.input; }
  MYOPS_HOST_DEVICE int targets() const { return transposed ? rule.input : rule.output; }

  // At least as many sources as so many targets in sequence read.
  int most_sources(int64_t targets) const;

  MYOPS_HOST_DEVICE Span sources_of(int target) const {
    if (!transposed) return rule.inputs_of(target);
    if (rule.filter <= Filter::kAdaptive) return rule.windows_over(target);
    // An output reads about so far to both sides of where it lies.
    const double side =
        rule.filter >= Filter::kLinearAntialias
            ? rule.support()
            : (rule.filter == Filter::kNearest ? 0.5 : (rule.filter == Filter::kLinear ? 1 : 2));
    const int first =
        first_output(target - side, [&](Span inputs) { return inputs.end() > target; });
    return {first, first_output(target + side, [&](Span inputs) { return inputs.first > target; }) -
                       first};
  }

  // Calls `visit` with the number and the weight of each of those. With a bound on their count, the
  // loop is unrolled.
  template <int kMostTaps = kMaxAxisSize, class Visitor>
  MYOPS_HOST_DEVICE void for_each_tap(int target, Span sources, Visitor visit) const {
    double normaliser = 0;
#ifdef __CUDA_ARCH__
#pragma unroll(kMostTaps < kMaxAxisSize ? kMostTaps : 1)
#endif
    for (int tap = 0; tap < kMostTaps && tap < sources.count; ++tap) {
      const int output = transposed ? sources.first + tap : target;
      if (transposed || tap == 0)
        normaliser = rule.normaliser(
            output, transposed && rule.needs_inputs() ? rule.inputs_of(output) : sources);
      visit(tap, rule.weight(output, transposed ? target : sources.first + tap, normaliser));
    }
  }

  AxisRule rule;
  bool transposed = false;

 private:
  // Gallops from the output near `point` to a bracket, then bisects.
  template <class Test>
  MYOPS_HOST_DEVICE int first_output(double point, Test passes) const {
    int low = 0;
    int high = rule.output;
    const auto guess = static_cast<int64_t>((point + 0.5) * rule.outputs_per_input);
    int64_t probe = guess < 0 ? 0 : (guess < high ? guess : high - 1);
    for (int64_t step = 1; low < high; step *= 2) {
      if (probe < low || probe >= high) {
        probe = (low + int64_t{high}) / 2;
        step = 0;
      }
      const bool passed = passes(rule.inputs_of(static_cast<int>(probe)));
      (passed ? high : low) = static_cast<int>(probe) + (passed ? 0 : 1);
      probe = step == 0 ? -1 : probe + (passed ? -step : step);
    }
    return low;
  }
};

std::ostream& operator<<(std::ostream& out, const AxisMap& map);

}  // namespace myops::plan
