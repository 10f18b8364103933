// The plans of the direct convolution kernels, on the tiling of plan/conv_tiling.h.
#pragma once

#include "plan/conv_tiling.h"
#include "plan/launch.h"

namespace myops::plan {

inline constexpr int kMaxDirectWarpgroups = 4;
// A warpgroup makes two matrix products at a time, of 64 pixels each.
inline constexpr int kPassPixels = 128;

// Which of a tile's pixels each matrix product takes. The tensor cores read eight groups of eight
// consecutive slots, equally far apart: a square of pixels, or else a stretch of the halo's rows,
// gaps and all. Rows that fall outside the tile are computed and dropped. A product's first
// row is never one of them, because the kernel finds the product by that pixel's place.
struct ProductGrid {
  MYOPS_HOST_DEVICE Box pixel(Box tile, int product, int row) const {
    const int plane = product / per_plane;
    const int in_plane = product - plane * per_plane;
    const int n = plane / tile.d;
    const int slot = 64 * in_plane + row;
    if (squares_across == 0) return {n, plane - n * tile.d, slot / row_slots, slot % row_slots};
    return {n, plane - n * tile.d, in_plane / squares_across * 8 + row / 8,
            in_plane % squares_across * 8 + row % 8};
  }

  MYOPS_HOST_DEVICE int group_bytes() const {
    return (squares_across == 0 ? 8 : row_slots) * kChunkBytes;
  }

  int squares_across;  // 0 for stretches
  int row_slots;
  int per_plane;
  int passes;
};

// The two octets that one instruction sums over, the one that comes first in the halo first. After
// an odd number of octets, the last one is taken again with weights of zero.
struct OctetPair {
  MYOPS_HOST_DEVICE OctetPair(const DirectTiling& tiling, int step) {
    const int second = 2 * step + 1 < tiling.octets ? 2 * step + 1 : 2 * step;
    const int a = Octet(tiling, 2 * step).offset(tiling);
    const int b = Octet(tiling, second).offset(tiling);
    swapped = b < a;
    offset = swapped ? b : a;
    distance = swapped ? a - b : b - a;
  }

  bool swapped;
  int offset;
  int distance;
};

struct DirectConvPlan {
  DirectTiling tiling;
  ProductGrid products;
  int steps;       // pairs of octets
  int widths;      // matrix products across the output channels whose filters a block holds
  int slices;      // blocks that share the output channels of a bundle
  int teams;       // warpgroups, each with its own tiles
  int depth;       // halos of each team: with two, it fills one while it works on the other
  int head_start;  // passes, times widths, that a team begins before the next one begins its tile
  OutputAccess access;
  bool has_zero_taps;            // whether inputs outside an output's window meet zero weights
  bool has_absent_taps = false;  // whether a weight of -0 stands for a tap that is not there
  int filter_bytes;              // with the biases
  int halo_bytes;                // with room for what dropped rows read past the end
  double cycles;                 // an estimate, for comparing with other routes
  LaunchConfig launch;
};

// The weight-gradient kernel's warpgroups each own this many octets of the filter, and sum over
// this many pixels at a time.
MYOPS_HOST_DEVICE constexpr int octets_per_warpgroup(int width) { return width == 32 ? 32 : 16; }
inline constexpr int kGradientStepPixels = 32;

struct DirectWeightGradientPlan {
  DirectTiling tiling;
  int slices;  // blocks that share the output channels of a bundle
  int shares;  // blocks that share the tiles, each leaving one partial sum of every weight
  double cycles;
  LaunchConfig launch;

  int64_t workspace_bytes() const;
};

// Empty if the layer does not fit in shared memory.
std::optional<DirectConvPlan> plan_direct_conv(const ConvShape& shape, DirectLayouts layouts,
                                               const Device& device);
std::optional<DirectWeightGradientPlan> plan_direct_weight_gradient(const ConvShape& shape,
                                                                    DirectLayouts layouts,
                                                                    const Device& device);

}  // namespace myops::plan
