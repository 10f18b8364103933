#include "plan/depthwise_sliding.h"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "plan/depthwise_runs.h"

namespace myops::plan {
namespace {

constexpr int kMaxStrips = 160;

int block_channels(const DepthwisePass& pass) {
  return kPixelChunks * kChunkBytes / size_of(pass.type);
}

bool is_eligible(const DepthwisePass& pass) {
  const BoxWindow& window = pass.window;
  return pass.multiplier == 1 && pass.type != DType::kFloat64 &&
         pass.taps() <= 2 * kStripLength * SlidingPlan::kMaxPieces &&
         window.stride.count() <= SlidingPlan::kMaxPhases &&
         std::ranges::all_of(kSpatialAxes, [&](auto axis) {
           const int dilation = window.dilation.*axis;
           const int padding = window.padding.*axis;
           return (dilation == 1 || window.stride.*axis == 1) &&
                  (!pass.has_sums ||
                   (padding % dilation == 0 && padding / dilation < window.filter.*axis));
         });
}

int samples_to_fold(const DepthwisePass& pass) {
  if (pass.source_channels_last || pass.target_channels_last) return 1;
  const int lanes = block_channels(pass);
  const auto blocks_per_sample = [&](int samples) {
    return 1.0 * ceil_div(samples * pass.channels, lanes) / samples;
  };
  int best = 1;
  for (int samples = 2; samples <= lanes; ++samples) {
    if (pass.window.input.n % samples == 0 &&
        blocks_per_sample(samples) < 0.98 * blocks_per_sample(best))
      best = samples;
  }
  return best;
}

PixelBox units_for(const DepthwisePass& pass, Box size, bool channels_last) {
  const int element = size_of(pass.type);
  const int bytes = alignment_of(static_cast<uint64_t>(pass.channels) * element | pass.alignment);
  PixelBox box;
  if (channels_last && bytes >= 4) box.unit_bytes = bytes;
  if (!channels_last && element == 2 && size.w % 2 == 0 && pass.alignment >= 4 &&
      pass.window.dilation.w == 1)
    box.unit_pixels = 2;
  return box;
}

void lay_out(PixelBox& box, Box size, Box strip_step) {
  size.w = round_up(size.w, box.unit_pixels);
  box.units = PackedBox({size.n, size.d, size.h, size.w / box.unit_pixels});
  box.pitch = Box{size.d * size.h * size.w, size.h * size.w, size.w, 1} *
              Box{kPixelBytes, kPixelBytes, kPixelBytes, kPixelBytes};
  box.strip_step = box.place(strip_step);
  box.bytes = size.count() * kPixelBytes;
  box.table_bytes = table_bytes(size.count() / box.unit_pixels);
}

// The plan, but for what depends on the size of the tile.
SlidingPlan outline(const DepthwisePass& pass) {
  const Box ones{1, 1, 1, 1};
  SlidingPlan plan{pass, samples_to_fold(pass), pass.source(), pass.target()};
  plan.source.n = plan.target.n /= plan.folded_samples;
  plan.source_phases = pass.adjoint ? ones : pass.window.stride;
  plan.target_phases = pass.adjoint ? pass.window.stride : ones;
  const bool across = plan.target.h == 1 || pass.window.filter.w > 2 * pass.window.filter.h;
  plan.strip = across ? Box{1, 1, 1, kStripLength} : Box{1, 1, kStripLength, 1};
  plan.halo = units_for(pass, plan.source, pass.source_channels_last);
  plan.tile = units_for(pass, plan.target, pass.target_channels_last);
  return plan;
}

class Planner {
 public:
  Planner(const DepthwisePass& pass, const Device& device)
      : device_(device),
        outline_(outline(pass)),
        filter_(pass, outline_.strip.w > 1 ? &Box::w : &Box::h, outline_.halo.unit_pixels) {}

  std::optional<SlidingPlan> with_tile(Box strips, int teams) const;

  // In one lattice. The bias gradient needs tiles over the whole source too.
  Box tiles_of(Box strips) const {
    const DepthwisePass& pass = outline_.pass;
    const Box size = strips * outline_.strip * pass.window.dilation;
    Box tiles{};
    for (const auto axis : kBoxAxes) {
      tiles.*axis = ceil_div(std::max(ceil_div(outline_.target.*axis, outline_.target_phases.*axis),
                                      pass.has_sums ? outline_.source.*axis : 0),
                             size.*axis);
    }
    return tiles;
  }

 private:
  bool add_pieces(SlidingPlan& plan) const;
  double estimate(const SlidingPlan& plan) const;

  const Device& device_;
  SlidingPlan outline_;
  FilterRuns filter_;
};

bool Planner::add_pieces(SlidingPlan& plan) const {
  plan.tap_step = filter_.tap_step;
  plan.source_shift = filter_.shift;
  if (plan.pass.has_sums) plan.centre = plan.halo.place(filter_.centre);
  for (auto run = filter_.runs.begin(); run != filter_.runs.end(); ++run) {
    if (plan.piece_count == SlidingPlan::kMaxPieces) return false;
    const int place = plan.halo.place(run->first);
    Piece& piece = plan.pieces[plan.piece_count++];
    piece = {{place, place}, {static_cast<int16_t>(run->tap), -1}, run->length};
    const auto next = run + 1;
    if (next != filter_.runs.end() && next->phase == run->phase && next->length == run->length) {
      piece.places[1] = plan.halo.place(next->first);
      piece.taps[1] = static_cast<int16_t>((++run)->tap);
    }
    std::fill(plan.first_piece + run->phase + 1, std::end(plan.first_piece), plan.piece_count);
  }
  return true;
}

std::optional<SlidingPlan> Planner::with_tile(Box strips, int teams) const {
  SlidingPlan plan = outline_;
  const DepthwisePass& pass = plan.pass;
  const Box ones{1, 1, 1, 1};
  const Box tiles = tiles_of(strips);
  plan.tile_size = strips * plan.strip;
  const Box extent = plan.tile_size * plan.target_phases;
  if (tiles.w > 1 && (plan.tile_size.w * plan.source_phases.w % plan.halo.unit_pixels != 0 ||
                      extent.w % plan.tile.unit_pixels != 0))
    return std::nullopt;
  const Box along = plan.strip.w > 1 ? Box{0, 0, 0, 1} : Box{0, 0, 1, 0};
  lay_out(plan.halo, (plan.tile_size - ones) * plan.source_phases + filter_.reach,
          along * plan.source_phases);
  lay_out(plan.tile, extent, along * plan.target_phases);
  if (!add_pieces(plan)) return std::nullopt;

  const int sum_bytes = teams * (2 * plan.piece_count * kRunSlots + 1) * block_channels(pass) * 4;
  const Block block{{int64_t{teams} * kPixelChunks * kWarpSize},
                    kChunkBytes + plan.piece_count * kPieceWeightBytes + plan.halo.table_bytes +
                        plan.tile.table_bytes + plan.tile.bytes +
                        int64_t{plan.halo.bytes} * (pass.has_saved ? 2 : 1) +
                        (pass.has_sums ? sum_bytes : 0),
                    kSlidingRegisters};
  Box lattices{tiles.count(), 1, 1, 1};
  int64_t count = lattices.n;
  for (const auto axis : kSpatialAxes) {
    count *= lattices.*axis =
                 std::min(pass.window.dilation.*axis,
                          std::max(plan.target.*axis, pass.has_sums ? plan.source.*axis : 0));
  }
  if (block.shared_bytes > device_.shared_bytes_per_block || count >= 1 << 30) return std::nullopt;

  plan.strips = BoxIndexer<SmallDivider>(strips);
  plan.tiles = BoxIndexer<Divider<int>>(tiles);
  plan.lattices = BoxIndexer<Divider<int>>(lattices);
  const int64_t groups = ceil_div(plan.lane_channels(), block_channels(pass));
  const int64_t slots = std::max<int64_t>(resident_blocks(device_, block) / groups, 1);
  plan.launch = launch_config(device_, {groups, count}, {1, ceil_div(count, slots)}, block);
  plan.parts = pass.has_sums ? static_cast<int>(plan.launch.grid.y) * plan.folded_samples : 0;
  plan.cycles = estimate(plan);
  return plan;
}

double Planner::estimate(const SlidingPlan& plan) const {
  const DepthwisePass& pass = plan.pass;
  const bool halves = size_of(pass.type) == 2;
  const int teams = static_cast<int>(plan.launch.block.threads.x) / (kPixelChunks * kWarpSize);
  const int products = int{pass.has_target} + int{pass.has_sums};
  // Eight strips that are not side by side share banks.
  const Box& strips = plan.strips.size;
  const bool conflicts = strips.w % 8 != 0 && strips.count() > strips.w;
  double task =
      (99.0 + 120.0 * products * plan.target_phases.count()) + 22.0 * activation_work(pass);
  for (const TapRun& run : filter_.runs)
    task += products * (halves ? 16.0 + 16.0 * run.length : 10.0 + 23.0 * run.length) *
            (conflicts ? 1.1 : 1);
  const int tasks = ceil_div(strips.count(), task_strips(size_of(pass.type)));
  // In cycles of one scheduler, which has one warp of each team.
  double work = teams * (130.0 + task * ceil_div(tasks, teams));
  double waits = 1;
  double traffic = 0;
  const auto transfer = [&](const PixelBox& box, bool channels_last, int width, int loads,
                            int stores) {
    const Box& size = box.units.pixels.size;
    const double rounds = std::ceil(1.0 * size.count() / kWarpSize);
    const double planes = channels_last ? 400 : 48.0 * pass.window.dilation.w;
    work += rounds * (loads + stores) * (box.unit_bytes > 0 ? 530.0 / box.unit_bytes : planes);
    if (box.unit_bytes == 0) waits += loads * std::ceil(rounds / (5 * teams)) * 1.1;
    // Each piece of a row of a plane touches sectors that it uses only part of.
    const int columns = size.w * box.unit_pixels;
    const double ends = channels_last || columns >= width ? 0 : 36.0 / size_of(pass.type) / columns;
    traffic += box.bytes * (loads + 2.4 * stores) * (1 + ends);
  };
  transfer(plan.halo, pass.source_channels_last, plan.source.w, pass.has_saved ? 2 : 1, 0);
  transfer(plan.tile, pass.target_channels_last, plan.target.w,
           int{pass.has_sums || pass.has_residual}, int{pass.has_target});
  if (pass.has_saved) work += plan.halo.bytes / 19.0;

  const Extent& grid = plan.launch.grid;
  const double together = std::ceil(static_cast<double>(grid.count()) / device_.multiprocessors);
  const double resident =
      static_cast<double>(resident_blocks(device_, plan.launch.block)) / device_.multiprocessors;
  const double rounds = 0.53 + std::ceil(plan.lattices.size.count() / static_cast<double>(grid.y));
  return (pass.has_sums ? 11500.0 : 6000.0) +
         overlapped(
             {rounds * together * work * 1.3, rounds * together * traffic / 40.0,
              rounds * std::ceil(together / resident) * (1300.0 * waits + 2.7 * work / teams),
              1.4 * pass.memory_cycles()});
}

// The sizes that cut `count` into even pieces, and those that fill whole tasks.
std::vector<int> piece_sizes(int count) {
  std::vector<int> sizes;
  for (int size = 1; size <= std::min(count, kMaxStrips); ++size) {
    const int least = ceil_div(count, ceil_div(count, size));
    const bool even = size == least || size == round_up(least, 2);
    if (size % 16 == 0 || size == count || (even && (size <= 32 || 4 * size > count)))
      sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const SlidingPlan& plan) {
  return out << plan.pass << " tile=" << plan.tile_size << " strip=" << plan.strip
             << " pieces=" << plan.piece_count << " folded_samples=" << plan.folded_samples;
}

std::optional<SlidingPlan> plan_sliding(const DepthwisePass& pass, const Device& device, Box strips,
                                        int teams) {
  return is_eligible(pass) ? Planner(pass, device).with_tile(strips, teams) : std::nullopt;
}

std::optional<SlidingPlan> plan_sliding(const DepthwisePass& pass, const Device& device) {
  if (!is_eligible(pass)) return std::nullopt;
  const Planner planner(pass, device);
  const Box all = planner.tiles_of({1, 1, 1, 1});
  std::vector<Box> tiles{{1, 1, 1, 1}};
  for (const auto axis : {&Box::w, &Box::h, &Box::d, &Box::n}) {
    std::vector<Box> grown;
    for (const int size : piece_sizes(all.*axis)) {
      for (Box strips : tiles) {
        strips.*axis = size;
        const bool whole_rows = strips.n == 1 || (strips.w == all.w && strips.h == all.h);
        if (strips.count() <= kMaxStrips && whole_rows) grown.push_back(strips);
      }
    }
    tiles = std::move(grown);
  }
  const int least = std::min(all.count(), task_strips(size_of(pass.type))) / 3;
  std::optional<SlidingPlan> best;
  for (const Box strips : tiles) {
    for (int teams = 1; teams <= 2 && strips.count() >= least; ++teams) {
      const auto plan = planner.with_tile(strips, teams);
      if (plan && (!best || plan->cycles < best->cycles)) best = plan;
    }
  }
  return best;
}

}  // namespace myops::plan
