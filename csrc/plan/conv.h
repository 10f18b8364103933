// The description of a convolution, shared by everything that can run one.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <iosfwd>
#include <optional>

#include "plan/activation.h"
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
  int64_t padding_after(int dim) const;  // that the last output reaches into

  bool is_pointwise() const { return volume(filter) == 1 && input == output; }

  // Whether no two windows share an input, and none reaches into padding.
  bool has_patches() const;

  // The convolution whose forward pass, with flipped taps, is this one's input gradient. It exists
  // only if every stride is 1.
  std::optional<ConvShape> adjoint() const;

  // The same convolution with a stride of 1, for an x whose phases are stacked as channels. This
  // one must have one group, no dilation, and less padding than taps.
  ConvShape stacked_phases() const;
};

enum class ConvPass : uint8_t {
  // One of a convolution's three tensors is computed from the other two.
  kForward,
  kInputGradient,
  kWeightGradient,
  // Only for depthwise convolutions: gradients from that of the activation's output.
  kOnlyInputGradient,
  kParameterGradients,
  kAllGradients,
};

constexpr bool differentiates_activation(ConvPass pass) {
  return pass >= ConvPass::kOnlyInputGradient;
}

// Everything that decides how a pass is run. Its tensors, named as in the forward pass, are dense.
struct ConvProblem {
  ConvShape shape;
  ConvPass pass;
  DType type;
  bool x_channels_last;
  bool weight_channels_last;
  bool y_channels_last;
  int alignment;  // in bytes, of the least aligned tensor
  bool has_bias;
  bool has_residual;
  Activation activation;
  bool allow_tf32;
  bool deterministic;
  int device;

  auto operator<=>(const ConvProblem&) const = default;

  bool wants_exact_floats() const { return type == DType::kFloat32 && !allow_tf32; }
  bool has_epilogue() const { return has_bias || has_residual || activation != Activation::kNone; }
};

// Tuning files are keyed on this text. It leaves the device out.
std::ostream& operator<<(std::ostream& out, const ConvProblem& problem);

}  // namespace myops::plan
