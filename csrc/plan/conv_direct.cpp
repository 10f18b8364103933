#include "plan/conv_direct.h"

#include <algorithm>
#include <limits>
#include <ostream>
#include <vector>

namespace myops::plan {
namespace {

constexpr int kLineBytes = 128;
constexpr int kMaxTilePixels = 512;

std::optional<DirectTiling> arrange_channels(const ConvShape& shape, DirectLayouts layouts) {
  constexpr int64_t kMaxFilterValues = 8192;
  const int64_t inputs = shape.in_channels / shape.groups;
  const int64_t outputs = shape.out_channels / shape.groups;
  if (!fits_32_bits(shape) || round_up(inputs, 4) * volume(shape.filter) > kMaxFilterValues) {
    return std::nullopt;
  }
  // As many groups as fill the narrower product, in whole chunks if that can be had.
  int64_t bundle = std::clamp<int64_t>(32 / std::max(inputs, outputs), 1, shape.groups);
  const int64_t whole = kOctet / alignment_of(inputs | outputs, kOctet);
  if (bundle < shape.groups && whole * std::max(inputs, outputs) <= 64) {
    bundle = std::min(shape.groups, std::max(whole, bundle / whole * whole));
  }

  DirectTiling tiling{.window = BoxWindow(shape)};
  tiling.in_channels = static_cast<int>(shape.in_channels);
  tiling.out_channels = static_cast<int>(shape.out_channels);
  tiling.group_inputs = static_cast<int>(inputs);
  tiling.group_outputs = static_cast<int>(outputs);
  tiling.by_group_outputs = Divider<int>(outputs);
  tiling.bundle_inputs = static_cast<int>(bundle * inputs);
  tiling.bundle_outputs = static_cast<int>(bundle * outputs);
  // The narrower product costs three quarters of the wider one.
  tiling.width =
      3 * ceil_div(tiling.bundle_outputs, 32) < 4 * ceil_div(tiling.bundle_outputs, 64) ? 32 : 64;
  const BoxWindow& window = tiling.window;
  tiling.pairs = shape.in_channels <= 4 && shape.groups == 1 && window.stride.w % 2 == 0 &&
                 window.dilation.w == 1;
  tiling.whole_chunks =
      layouts.input_in_chunks && (tiling.bundle_inputs | tiling.in_channels) % kOctet == 0;
  tiling.pixel_octets = ceil_div(tiling.bundle_inputs, kOctet);
  tiling.row_octets =
      tiling.pairs ? ceil_div(window.filter.w, 2) : window.filter.w * tiling.pixel_octets;
  tiling.real_octets = window.filter.d * window.filter.h * tiling.row_octets;
  tiling.octets = round_up(tiling.real_octets, kOctetsPerStep);
  return tiling;
}

int bundles(const DirectTiling& tiling) {
  return ceil_div(tiling.in_channels, tiling.bundle_inputs);
}

struct HaloSize {
  Box extent;
  Box pitch;
  int phases;
  int phase_pitch;
  int64_t bytes;
};

std::optional<HaloSize> halo_size(const DirectTiling& tiling, Box tile, int64_t limit) {
  const BoxWindow& window = tiling.window;
  const auto reach = [&](int Box::* axis) {
    const int taps = axis == &Box::w && tiling.pairs ? 2 * tiling.row_octets : window.filter.*axis;
    return int64_t{tile.*axis - 1} * window.stride.*axis +
           int64_t{taps - 1} * window.dilation.*axis + 1;
  };
  const int64_t depth = reach(&Box::d);
  const int64_t height = reach(&Box::h);
  const int64_t width = reach(&Box::w);
  if (std::max({depth, height, width}) > limit / kOctet) return std::nullopt;
  const int64_t pixel = tiling.pairs ? kChunkBytes / 2 : (tiling.pixel_octets | 1) * kChunkBytes;
  const int phases = tiling.pairs ? 1 : window.stride.w;
  const int64_t phase = ceil_div(width, phases) * pixel;

  // The next row of outputs should carry on in the banks where the last one stopped.
  int64_t row = round_up(phases * phase, kChunkBytes);
  const int64_t outputs_row = tile.w * pixel * window.stride.w / phases;
  for (int64_t tried = row; tile.w % 8 != 0 && tried < row + kLineBytes; tried += kChunkBytes) {
    if ((tried * window.stride.h - outputs_row) % kLineBytes == 0) {
      row = tried;
      break;
    }
  }
  const int64_t bytes = round_up(tile.n * depth * height * row, kLineBytes);
  if (bytes > limit) return std::nullopt;
  return HaloSize{box(tile.n, {depth, height, width}),
                  box(depth * height * row, {height * row, row, pixel}), phases,
                  static_cast<int>(phase), bytes};
}

// Extents that cut `size` evenly, and round ones.
std::vector<int> extents_for(int size) {
  std::vector<int> extents;
  for (int extent = 1; extent <= std::min(size, kMaxTilePixels); ++extent) {
    const bool even = ceil_div(size, ceil_div(size, extent)) == extent;
    const bool few = size <= 256 || size % extent == 0;
    if ((even && few) || (extent & (extent - 1)) == 0) extents.push_back(extent);
  }
  return extents;
}

Box tile_counts(const DirectTiling& tiling, Box tile) {
  const Box& output = tiling.window.output;
  return {ceil_div(output.n, tile.n), ceil_div(output.d, tile.d), ceil_div(output.h, tile.h),
          ceil_div(output.w, tile.w)};
}

OutputAccess output_access(const DirectTiling& tiling, DirectLayouts layouts, Box tile) {
  const Box& output = tiling.window.output;
  if (layouts.output_channels_last) {
    return (tiling.out_channels | tiling.bundle_outputs) % kOctet == 0 ? OutputAccess::kPixelChunks
                                                                       : OutputAccess::kSingly;
  }
  const bool whole_rows = tile.w == output.w;
  const int runs = whole_rows ? tile.h * tile.w | output.h * output.w : tile.w | output.w;
  return runs % kOctet == 0 ? OutputAccess::kPlaneChunks : OutputAccess::kSingly;
}

// Roughly the cycles that a multiprocessor spends on moving one tile in and out.
double transfer_cycles(const DirectTiling& tiling, DirectLayouts layouts, Box tile, Box halo,
                       int outputs) {
  // Short rows waste the sectors at their ends, the more so in planes.
  const double pixels =
      halo.n * halo.d * halo.h * (halo.w + (layouts.input_channels_last ? 1.0 : 12.0));
  const double loads =
      pixels * tiling.pixel_octets * (tiling.whole_chunks || tiling.pairs ? 0.4 : 0.8);
  const int run = tile.w == tiling.window.output.w ? tile.w * tile.h : tile.w;
  const double ends = (layouts.output_channels_last ? 1.0 : 24.0) / run;
  const double singly = output_access(tiling, layouts, tile) == OutputAccess::kSingly ? 1.5 : 0;
  return loads + tile.count() * outputs * (1 + ends + singly) / 16;
}

// Settles the tile for which `cycles(tile, halo)` is least. False if no halo fits in `limit` bytes.
template <class Cycles>
bool choose_tile(DirectTiling& tiling, int64_t limit, Cycles cycles) {
  const Box& output = tiling.window.output;
  const std::vector<int> depths = extents_for(output.d);
  const std::vector<int> heights = extents_for(output.h);
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](Box tile) {
    const auto halo = halo_size(tiling, tile, limit);
    const double cost = halo ? cycles(tile, *halo) : least;
    if (!halo || cost >= least) return;
    least = cost;
    tiling.tile = PackedBox(tile);
    tiling.halo = {PackedBox(halo->extent),
                   halo->pitch,
                   halo->phases,
                   halo->phase_pitch,
                   SmallDivider(halo->phases),
                   static_cast<int>(halo->bytes)};
  };
  for (const int w : extents_for(output.w)) {
    for (const int h : heights) {
      for (const int d : depths) {
        for (int pixels = kPassPixels; pixels <= kMaxTilePixels; pixels += kPassPixels) {
          if (d * h * w <= pixels) consider({std::min(output.n, pixels / (d * h * w)), d, h, w});
        }
      }
    }
  }
  if (tiling.halo.bytes == 0) return false;
  tiling.tiles = BoxIndexer<Divider<int>>(tile_counts(tiling, tiling.tile.pixels.size));
  return true;
}

// Matrix products are bound by shared memory: 64 pixels and `width` filters for two octets.
double product_cycles(const DirectTiling& tiling, int pixels) {
  return pixels / 64.0 * tiling.octets / 2 * (64 + tiling.width) * 32 / kLineBytes;
}

}  // namespace

std::optional<DirectConvPlan> plan_direct_conv(const ConvShape& shape, DirectLayouts layouts,
                                               const Device& device) {
  auto arranged = arrange_channels(shape, layouts);
  if (!arranged) return std::nullopt;
  DirectTiling& tiling = *arranged;

  // Filters take up to a third of shared memory, or what one product needs, and halos the rest.
  const int64_t width_bytes = int64_t{tiling.width} * (tiling.octets * kChunkBytes + 4);
  const int all_widths = ceil_div(tiling.bundle_outputs, tiling.width);
  const int slices = static_cast<int>(ceil_div<int64_t>(
      all_widths, std::max<int64_t>(1, device.shared_bytes_per_block / 3 / width_bytes)));
  const int widths = ceil_div(all_widths, slices);
  const int64_t fixed_bytes =
      round_up(widths * width_bytes + 4L * (tiling.octets + 2 * kOctetsPerStep), kLineBytes);
  const int64_t room = device.shared_bytes_per_block - fixed_bytes;
  const int64_t columns = int64_t{slices} * bundles(tiling);
  const int64_t blocks = std::max<int64_t>(1, device.multiprocessors / columns);

  struct Layout {
    int64_t teams;
    int64_t depth;
    int64_t bytes;
  };
  const auto lay_out = [&](Box tile, Box halo, int64_t halo_bytes) {
    const bool transposes = output_access(tiling, layouts, tile) != OutputAccess::kPixelChunks;
    const int64_t scratch = transposes ? 4 * kWarpScratchBytes : 0;
    const int64_t tables =
        table_bytes(halo.count()) + table_bytes(round_up(tile.count(), kPassPixels));
    const int64_t teams =
        std::min<int64_t>(max_teams(tiling.width), (room - tables) / (halo_bytes + scratch));
    const int64_t depth =
        tiling.whole_chunks && tables + teams * (2 * halo_bytes + scratch) <= room ? 2 : 1;
    return Layout{teams, depth, fixed_bytes + tables + teams * (depth * halo_bytes + scratch)};
  };
  const bool fits = choose_tile(tiling, room / 2, [&](Box tile, const HaloSize& halo) {
    const Layout layout = lay_out(tile, halo.extent, halo.bytes);
    if (layout.teams < 2) return std::numeric_limits<double>::infinity();
    const double busy = widths * product_cycles(tiling, round_up(tile.count(), kPassPixels)) +
                        transfer_cycles(tiling, layouts, tile, halo.extent, widths * tiling.width) +
                        100;
    // Teams hide each other's waits; one alone cannot keep the multiprocessor busy.
    const double alone = 2.5 * busy + (layout.depth == 2 ? 500 : 2500);
    const int64_t tiles = ceil_div<int64_t>(tile_counts(tiling, tile).count(), blocks);
    return std::max(static_cast<double>(tiles) * busy,
                    static_cast<double>(ceil_div(tiles, layout.teams)) * alone);
  });
  if (!fits) return std::nullopt;

  const int64_t tiles = tiling.tiles.size.count();
  const Box& tile = tiling.tile.pixels.size;
  const Layout layout = lay_out(tile, tiling.halo.box.pixels.size, tiling.halo.bytes);
  const Block block{{kWarpgroupSize, layout.teams}, layout.bytes};
  return DirectConvPlan{
      .tiling = tiling,
      .widths = widths,
      .slices = slices,
      .teams = static_cast<int>(layout.teams),
      .depth = static_cast<int>(layout.depth),
      .access = output_access(tiling, layouts, tile),
      .has_zero_taps = tiling.bundle_inputs > tiling.group_inputs ||
                       tiling.octets > tiling.real_octets ||
                       (tiling.pairs && tiling.window.filter.w % 2 != 0),
      .filter_bytes = static_cast<int>(fixed_bytes),
      .launch = launch_config(device, {columns, std::min(blocks, tiles)}, {1}, block),
  };
}

int64_t DirectWeightGradientPlan::workspace_bytes() const {
  return launch.grid.count() * tiling.real_octets * kOctet * tiling.width * int64_t{sizeof(float)};
}

std::optional<DirectWeightGradientPlan> plan_direct_weight_gradient(const ConvShape& shape,
                                                                    DirectLayouts layouts,
                                                                    const Device& device) {
  auto arranged = arrange_channels(shape, layouts);
  if (!arranged) return std::nullopt;
  DirectTiling& tiling = *arranged;
  if (tiling.real_octets > kMaxGradientWarpgroups * octets_per_warpgroup(64)) tiling.width = 32;
  const int warpgroups = ceil_div(tiling.real_octets, octets_per_warpgroup(tiling.width));
  if (warpgroups > kMaxGradientWarpgroups) return std::nullopt;
  const int slices = ceil_div(tiling.bundle_outputs, tiling.width);
  const int64_t columns = int64_t{slices} * bundles(tiling);

  // A block holds two tiles, each with its halo and its gradient.
  const int64_t per_multiprocessor = kMaxGradientWarpgroups / warpgroups;
  const int64_t room = device.shared_bytes_per_block / per_multiprocessor - 1024;
  const int64_t blocks =
      std::max<int64_t>(1, device.multiprocessors * per_multiprocessor / columns);
  const auto shared_bytes = [&](Box tile, Box halo, int64_t halo_bytes) {
    const int pixels = round_up(tile.count(), kGradientStepPixels);
    return kLineBytes + table_bytes(halo.count()) + 2L * table_bytes(pixels) +
           2 * (halo_bytes + 2L * tiling.width * pixels);
  };
  const bool fits = choose_tile(tiling, room / 2, [&](Box tile, const HaloSize& halo) {
    if (shared_bytes(tile, halo.extent, halo.bytes) > room)
      return std::numeric_limits<double>::infinity();
    const double busy = product_cycles(tiling, round_up(tile.count(), kGradientStepPixels)) +
                        transfer_cycles(tiling, layouts, tile, halo.extent, tiling.width) + 300;
    return static_cast<double>(ceil_div<int64_t>(tile_counts(tiling, tile).count(), blocks)) * busy;
  });
  if (!fits) return std::nullopt;

  const int64_t shares = std::min<int64_t>(blocks, tiling.tiles.size.count());
  const Block block{
      {kWarpgroupSize, warpgroups},
      shared_bytes(tiling.tile.pixels.size, tiling.halo.box.pixels.size, tiling.halo.bytes)};
  return DirectWeightGradientPlan{tiling, slices, static_cast<int>(shares),
                                  launch_config(device, {columns, shares}, {1}, block)};
}

std::ostream& operator<<(std::ostream& out, const DirectTiling& tiling) {
  const Box& tile = tiling.tile.pixels.size;
  return out << "tile=" << tile.n << 'x' << tile.d << 'x' << tile.h << 'x' << tile.w
             << " bundle=" << tiling.bundle_inputs << "->" << tiling.bundle_outputs
             << " width=" << tiling.width << " octets=" << tiling.octets
             << " halo_bytes=" << tiling.halo.bytes;
}

}  // namespace myops::plan
