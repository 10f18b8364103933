// The description of a convolution, shared by everything that can run one.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <iosfwd>

#include "plan/dtype.h"

namespace myops::plan {

// Depth, height and width. A convolution of fewer dimensions has ones, or no padding, in front.
using Spatial = std::array<int64_t, 3>;

constexpr int64_t volume(const Spatial& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

struct ConvShape {
  int64_t batch;
  int64_t in_channels;
  int64_t out_channels;
  int64_t groups;
  Spatial input;
  Spatial filter;
  Spatial output;
  Spatial stride;
  Spatial padding;  // before; what there is after follows from `output`
  Spatial dilation;

  auto operator<=>(const ConvShape&) const = default;

  // Whether it has as many outputs as it would with `padding` on both sides.
  bool padded_evenly() const;
};

// Which of a convolution's three tensors is computed from the other two.
enum class ConvPass : uint8_t { kForward, kInputGradient, kWeightGradient };

std::ostream& operator<<(std::ostream& out, const ConvShape& shape);
std::ostream& operator<<(std::ostream& out, ConvPass pass);

}  // namespace myops::plan
