// The plan of the implicit matrix product, for dense layers with many channels.
#pragma once

#include <iosfwd>
#include <optional>

#include "plan/box.h"
#include "plan/launch.h"

namespace myops::plan {

inline constexpr int kGemmPixels = 128;   // in a tile
inline constexpr int kGemmChannels = 64;  // input channels in a stage
inline constexpr int kGemmMaxStages = 8;
inline constexpr int kGemmWarpBytes = kWarpScratchBytes + 512;  // with the biases of a tile

struct GemmConvPlan {
  BoxWindow window;
  int spatial_dims;  // that the tensor memory accelerator is told of
  int in_channels;
  int out_channels;
  int width;  // output channels in a tile: 64, 96 or 128
  int column_tiles;
  int tiles;
  int steps;  // stages that make up a tile's sum
  int stages;
  OutputAccess access;
  LaunchConfig launch;

  // Roughly how long the tensor cores need, in cycles.
  int64_t cycles() const {
    return ceil_div<int64_t>(tiles, launch.grid.x) * steps * (2 * width + 256);
  }
};

// Empty if the accelerator cannot express the window. Input and weight are channels last.
std::optional<GemmConvPlan> plan_gemm_conv(ConvShape shape, bool output_channels_last,
                                           const Device& device);

std::ostream& operator<<(std::ostream& out, const GemmConvPlan& plan);

}  // namespace myops::plan
