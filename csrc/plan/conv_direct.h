// The plan of the direct convolution kernels, for layers with few channels in a group.
//
// There cuDNN fetches every input pixel once for each tap. These kernels stage a box of the input,
// the halo, in shared memory once, and read all the taps of a tile of outputs from it.
//
// The sum of a filter runs over octets: eight values that lie together in the halo, which are eight
// channels of one pixel or, in stems, two pixels of four channels. Narrow groups are bundled and
// treated as one dense layer with zeros off the diagonal.
#pragma once

#include <iosfwd>
#include <optional>

#include "plan/box.h"
#include "plan/launch.h"

namespace myops::plan {

inline constexpr int kOctet = 8;
// A warpgroup multiplies two tiles of 64 pixels by four octets at a time.
inline constexpr int kPassPixels = 128;
inline constexpr int kOctetsPerStep = 4;
inline constexpr int kTableBytesPerPixel = 10;

MYOPS_HOST_DEVICE int table_bytes(int pixels) {
  return round_up(pixels * kTableBytesPerPixel, 128);
}

// Wider products leave registers for fewer warpgroups.
MYOPS_HOST_DEVICE constexpr int max_teams(int width) { return width == 32 ? 4 : 3; }

// How the input under one tile of outputs lies in shared memory. Columns are sorted by their
// remainder modulo `phases`, and pitches are padded, so that the pixels which one tap gives
// consecutive outputs fall in different banks.
struct Halo {
  MYOPS_HOST_DEVICE int offset(Box at) const {
    const int column = by_phases.divide(at.w);
    return at.n * pitch.n + at.d * pitch.d + at.h * pitch.h + column * pitch.w +
           (at.w - column * phases) * phase_pitch;
  }

  PackedBox box;
  Box pitch;
  int phases;
  int phase_pitch;
  SmallDivider by_phases;
  int bytes;
};

// What the forward and weight-gradient kernels have in common.
struct DirectTiling {
  BoxWindow window;
  int in_channels = 0;  // of the whole layer, as is the next
  int out_channels = 0;
  int group_inputs = 0;
  int group_outputs = 0;
  int bundle_inputs = 0;
  int bundle_outputs = 0;
  int width = 0;              // output channels in one matrix product: 32 or 64
  bool pairs = false;         // whether an octet is two pixels
  bool whole_chunks = false;  // whether the input's octets are aligned chunks in global memory
  int pixel_octets = 0;
  int row_octets = 0;  // in one row of the filter
  int real_octets = 0;
  int octets = 0;  // with the padding that fills the last step

  PackedBox tile = {};  // of output pixels
  BoxIndexer<Divider<int>> tiles = {};
  Halo halo = {};
  Divider<int> by_group_outputs = {};
};

struct DirectConvPlan {
  DirectTiling tiling;
  int widths;  // matrix products across the output channels whose filters a block holds
  int slices;  // blocks that share the output channels of a bundle
  int teams;   // warpgroups, each with its own tiles
  int depth;   // halos of each team: with two, it fills one while it works on the other
  OutputAccess access;
  bool has_zero_taps;  // whether inputs outside an output's window meet zero weights
  int filter_bytes;    // with the biases and the offsets of the octets
  LaunchConfig launch;
};

struct DirectWeightGradientPlan {
  DirectTiling tiling;
  int slices;  // blocks that share the output channels of a bundle
  int shares;  // blocks that share the tiles, each leaving one partial sum of every weight
  LaunchConfig launch;

  int64_t workspace_bytes() const;
};

struct DirectLayouts {
  bool input_in_chunks;  // channels last, and aligned
  bool input_channels_last;
  bool output_channels_last;
};

// Empty if the layer does not fit in shared memory.
std::optional<DirectConvPlan> plan_direct_conv(const ConvShape& shape, DirectLayouts layouts,
                                               const Device& device);
std::optional<DirectWeightGradientPlan> plan_direct_weight_gradient(const ConvShape& shape,
                                                                    DirectLayouts layouts,
                                                                    const Device& device);

// The weight-gradient kernel's warpgroups each own this many octets of the filter.
MYOPS_HOST_DEVICE constexpr int octets_per_warpgroup(int width) { return width == 32 ? 32 : 16; }
inline constexpr int kMaxGradientWarpgroups = 4;
inline constexpr int kGradientStepPixels = 32;

std::ostream& operator<<(std::ostream& out, const DirectTiling& tiling);

}  // namespace myops::plan
