#include "plan/conv_gemm.h"

#include <algorithm>
#include <ostream>
#include <utility>

namespace myops::plan {
namespace {

bool does_nothing(const ConvShape& shape, int dim) {
  return shape.filter[dim] == 1 && shape.padding[dim] == 0 &&
         shape.input[dim] == shape.output[dim] && (shape.stride[dim] == 1 || shape.input[dim] == 1);
}

// The accelerator packs the corners and tap offsets of all dimensions into 16 bits each.
bool accelerator_reaches(const ConvShape& shape, int dims) {
  const int64_t limit = int64_t{1} << (16 / dims - 1);
  for (int dim = 3 - dims; dim < 3; ++dim) {
    const int64_t lower = -shape.padding[dim];
    const int64_t upper =
        lower + (shape.output[dim] - 1) * shape.stride[dim] + 1 - shape.input[dim];
    if (std::min(lower, upper) < -limit || std::max(lower, upper) >= limit ||
        shape.stride[dim] > 8 || (shape.filter[dim] - 1) * shape.dilation[dim] >= 2 * limit) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::optional<GemmConvPlan> plan_gemm_conv(ConvShape shape, bool output_channels_last,
                                           const Device& device) {
  if (shape.groups != 1 || shape.in_channels % 8 != 0 || !fits_32_bits(shape)) return std::nullopt;
  const bool in_chunks =
      (output_channels_last ? shape.out_channels : volume(shape.output)) % 8 == 0;
  const OutputAccess chunks =
      output_channels_last ? OutputAccess::kPixelChunks : OutputAccess::kPlaneChunks;
  // Room for aligning the stages, for the barriers, and for each consuming warp's scratch.
  constexpr int64_t kOtherBytes = 2048 + 8 * kGemmWarpBytes;
  // Leading dimensions that the filter does not move along are only more batch.
  int dims = 3;
  for (int dim = 0; dim < 2 && does_nothing(shape, dim); ++dim, --dims) {
    shape.batch *= shape.input[dim];
    shape.input[dim] = shape.output[dim] = 1;
  }
  if (dims == 1 && does_nothing(shape, 2)) {
    shape.input[2] = shape.output[2] = shape.input[2] * std::exchange(shape.batch, 1);
    shape.stride[2] = 1;
  }
  if (!accelerator_reaches(shape, dims)) return std::nullopt;

  const int64_t row_tiles = ceil_div(shape.batch * volume(shape.output), kGemmPixels);
  std::optional<GemmConvPlan> best;
  for (const int width : {128, 96, 64}) {
    const int64_t column_tiles = ceil_div(shape.out_channels, width);
    const int64_t tiles = row_tiles * column_tiles;
    if (tiles >= int64_t{1} << 30) continue;
    const int64_t stage_bytes = int64_t{kGemmPixels + width} * kGemmChannels * 2;
    const int64_t stages = std::min<int64_t>(
        kGemmMaxStages, (device.shared_bytes_per_block - kOtherBytes) / stage_bytes);
    const Block block{{kWarpgroupSize, 3}, stages * stage_bytes + kOtherBytes};
    const GemmConvPlan plan{
        .window = BoxWindow(shape),
        .spatial_dims = dims,
        .in_channels = static_cast<int>(shape.in_channels),
        .out_channels = static_cast<int>(shape.out_channels),
        .width = width,
        .column_tiles = static_cast<int>(column_tiles),
        .tiles = static_cast<int>(tiles),
        .steps =
            static_cast<int>(volume(shape.filter) * ceil_div(shape.in_channels, kGemmChannels)),
        .stages = static_cast<int>(stages),
        .access = in_chunks ? chunks : OutputAccess::kSingly,
        .launch =
            launch_config(device, {std::min<int64_t>(tiles, device.multiprocessors)}, {1}, block),
    };
    if (!best || plan.cycles() < best->cycles()) best = plan;
  }
  return best;
}

std::ostream& operator<<(std::ostream& out, const GemmConvPlan& plan) {
  return out << "tile=" << kGemmPixels << 'x' << plan.width << " tiles=" << plan.tiles
             << " steps=" << plan.steps << " stages=" << plan.stages;
}

}  // namespace myops::plan
