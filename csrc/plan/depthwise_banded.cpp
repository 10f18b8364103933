#include "plan/depthwise_banded.h"

#include <algorithm>

namespace myops::plan {
namespace {

constexpr int kMaxFilterSide = 127;
constexpr int kTileBytes = 40 << 10;  // five blocks share a multiprocessor

// Rows are an odd number of chunks apart, also from the last of a sample's `rows` to the first of
// the next, so that any eight in sequence lie in different banks.
PlaneBox plane_box(const DepthwisePass& pass, Box size, int rows, Box tensor, bool channels_last) {
  PlaneBox box{size};
  box.unit_pixels = !channels_last && tensor.w % 2 == 0 && pass.alignment >= 4 ? 2 : 1;
  box.units = BoxIndexer<SmallDivider>({size.n, 1, ceil_div(std::min(size.h, tensor.h), kUnitRows),
                                        std::min(size.w, tensor.w) / box.unit_pixels});
  box.by_row_step = SmallDivider(box.units.size.h);
  box.row_pitch = 8 * (size.w / 8 | 1);
  box.sample_pitch = box.row_pitch * (rows + round_up(size.h - rows, 8));
  box.bytes = 2 * (box.sample_pitch * (size.n - 1) + box.row_pitch * size.h);
  return box;
}

BoxIndexer<Divider<int>> tiles_of(Box size, Box tile) {
  return BoxIndexer<Divider<int>>(
      {ceil_div(size.n, tile.n), 1, ceil_div(size.h, tile.h), ceil_div(size.w, tile.w)});
}

LaunchConfig launch_for(const Device& device, Extent grid, int tiles, const Block& block) {
  const int64_t teams = ceil_div(2 * resident_blocks(device, block), grid.x * grid.z);
  grid.y = ceil_div<int64_t>(tiles, ceil_div<int64_t>(tiles, teams));
  return launch_config(device, grid, {}, block);
}

// How many blocks of columns all the targets of a row read.
int blocks_read(const DepthwisePass& pass, const BandedTarget& plan) {
  int count = 0;
  for (int column = 0; column < std::min(pass.target().w, 256); column += kBandColumns) {
    for (int step = 0; step < plan.steps; ++step) {
      const int first = column - plan.shift + step * kBandColumns;
      count += int{first + kBandColumns > 0 && first < pass.source().w};
    }
  }
  return count;
}

BandedTarget plan_target(const DepthwisePass& pass, const Device& device) {
  const Box& filter = pass.window.filter;
  const Box target = pass.target();
  const auto shifted = [&](int step) {
    BandedTarget plan{pass.adjoint ? filter - Box{1, 1, 1, 1} - pass.window.padding
                                   : pass.window.padding};
    plan.shift = round_up(plan.padding.w, step);
    plan.steps = 1 + ceil_div(plan.shift - plan.padding.w + filter.w - 1, kBandColumns);
    return plan;
  };
  BandedTarget plan = std::ranges::min({shifted(2), shifted(kBandColumns)}, {},
                                       [&](const auto& one) { return blocks_read(pass, one); });
  plan.tile = {1, 1, even_piece(target.h, 8 * kStripLength, kStripLength),
               even_piece(target.w, 8 * kBandColumns, kBandColumns)};
  const int columns = std::min(plan.tile.w + (plan.steps - 1) * kBandColumns,
                               round_up(pass.source().w + plan.shift % kBandColumns, kBandColumns));
  const auto halo_of = [&](int samples) {
    return plane_box(pass, {samples, 1, plan.tile.h + filter.h - 1, columns}, plan.tile.h,
                     pass.source(), pass.source_channels_last);
  };
  // The fewest samples that keep the warps busy.
  const int strips = plan.tile.h / kStripLength;
  const auto rounds_per_sample = [&](int samples) {
    const int tasks = ceil_div(samples * strips, 8) * plan.tile.w / kBandColumns;
    return (ceil_div(tasks, kBandedWarps) + 0.1) * ceil_div(target.n, samples);
  };
  for (int samples = 2; samples <= target.n && halo_of(samples).bytes <= kTileBytes; ++samples) {
    if (rounds_per_sample(samples) < 0.95 * rounds_per_sample(plan.tile.n)) plan.tile.n = samples;
  }
  plan.halo = halo_of(plan.tile.n);
  plan.tiles = tiles_of(target, plan.tile);
  plan.by_strips = SmallDivider(strips);
  plan.band_bytes = 4 * filter.h * plan.band_words();
  plan.launch.block = {{int64_t{kBandedWarps} * kWarpSize}, plan.band_bytes + plan.halo.bytes, 96};
  if (plan.launch.block.shared_bytes <= device.shared_bytes_per_block)
    plan.launch = launch_for(device, {pass.channels}, plan.tiles.size.count(), plan.launch.block);
  return plan;
}

BandedSums plan_sums(const DepthwisePass& pass, const Device& device) {
  const BoxWindow& window = pass.window;
  BandedSums plan{round_up(window.padding.w, 2)};
  plan.blocks = 1 + ceil_div(plan.shift - window.padding.w + window.filter.w - 1, 8);
  plan.column_groups = ceil_div(plan.blocks, kSumBlocks);
  plan.groups = plan.column_groups * ceil_div(window.filter.h, kSumRows);
  plan.shares = std::max(kBandedWarps / plan.groups, 1);
  // The bias gradient needs tiles over all the gradient's rows too.
  const Box size{window.input.n, 1, std::max(window.input.h, window.output.h), window.output.w};
  const auto lay_out = [&](int samples) {
    plan.tile = {samples, 1, even_piece(size.h, 64, 1), even_piece(size.w, 96, 8)};
    plan.x = plane_box(pass, plan.tile + Box{0, 0, 0, 8 * (plan.blocks - 1)}, plan.tile.h,
                       window.input, pass.target_channels_last);
    plan.gradient = plane_box(pass, plan.tile + Box{0, 0, window.filter.h - 1, 0}, plan.tile.h,
                              window.output, pass.source_channels_last);
    return plan.x.bytes + plan.gradient.bytes + 2 * plan.x.row_pitch;  // with a row of zeros
  };
  const int most = std::clamp(kTileBytes / lay_out(1), 1, size.n);
  const int tile_bytes = lay_out(even_piece(size.n, most, 1));
  plan.tiles = tiles_of(size, plan.tile);
  plan.by_rows = SmallDivider(plan.tile.h);
  const int diagonal_bytes = kBandedWarps * kDiagonalFloats * 4;
  plan.launch.block = {
      {int64_t{kBandedWarps} * kWarpSize}, std::max(tile_bytes, diagonal_bytes), 168};
  if (tile_bytes <= device.shared_bytes_per_block) {
    plan.launch = launch_for(device, {pass.channels, 1, ceil_div(plan.groups, kBandedWarps)},
                             plan.tiles.size.count(), plan.launch.block);
  }
  return plan;
}

// For one tile, in cycles of a multiprocessor.
double staging_cycles(const PlaneBox& box, bool channels_last) {
  return box.bytes / 200.0 + box.units.size.count() * (channels_last ? 15.0 : 3.1);
}

double target_cycles(const DepthwisePass& pass, const BandedTarget& plan) {
  const double tasks = ceil_div(plan.tile.n * plan.tile.h / kStripLength, 8) * (plan.tile.w / 16.0);
  const double steps = 1.0 * blocks_read(pass, plan) / ceil_div(std::min(pass.target().w, 256), 16);
  const double task =
      steps * (37.0 + 11.0 * pass.window.filter.h) + (pass.target_channels_last ? 2000.0 : 300.0);
  return plan.tiles.size.count() *
         (tasks * task + staging_cycles(plan.halo, pass.source_channels_last));
}

double sums_cycles(const DepthwisePass& pass, const BandedSums& plan) {
  const double steps = ceil_div(plan.tile.n * plan.tile.h, 16) * (plan.tile.w / 8.0);
  const double step = 28.0 * plan.groups + 1.5 * ceil_div(pass.window.filter.h, 2) * plan.blocks;
  const double staging = staging_cycles(plan.x, pass.target_channels_last) +
                         staging_cycles(plan.gradient, pass.source_channels_last);
  return plan.tiles.size.count() *
         (steps * step + static_cast<double>(plan.launch.grid.z) * staging);
}

}  // namespace

std::optional<BandedPlan> plan_banded(const DepthwisePass& pass, const Device& device) {
  const BoxWindow& window = pass.window;
  if (pass.multiplier > 1 || size_of(pass.type) != 2 ||
      std::max(window.input.d, window.output.d) > 1 || window.filter.d > 1 || window.input.h == 1 ||
      window.stride.count() > 1)
    return std::nullopt;
  for (const auto axis : kSpatialAxes) {
    if (window.dilation.*axis > 1 || window.filter.*axis > kMaxFilterSide ||
        window.padding.*axis >= window.filter.*axis)
      return std::nullopt;
  }
  BandedPlan plan{pass};
  double cycles = 0;
  if (pass.has_target) {
    plan.target = plan_target(pass, device);
    cycles += target_cycles(pass, plan.target);
  }
  if (pass.has_sums) {
    plan.sums = plan_sums(pass, device);
    plan.parts =
        static_cast<int>(plan.sums.launch.grid.y) * plan.sums.shares * plan.sums.column_groups;
    cycles += sums_cycles(pass, plan.sums);
  }
  if (std::max(plan.target.launch.block.shared_bytes, plan.sums.launch.block.shared_bytes) >
      device.shared_bytes_per_block)
    return std::nullopt;
  plan.cycles =
      (pass.has_sums ? 19000 : 6500) +
      std::max(1.3 * pass.memory_cycles(), cycles * pass.channels / device.multiprocessors);
  return plan;
}

}  // namespace myops::plan
