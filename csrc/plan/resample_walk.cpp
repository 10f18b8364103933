#include <algorithm>

#include "plan/resample.h"

namespace myops::plan {
namespace {

// The most sources that a target has. For a gradient the map's own bound is too loose.
int count_taps(const AxisMap& map) {
  constexpr int kMostCounted = 1 << 14;
  if (!map.transposed || map.targets() > kMostCounted ||
      map.rule.filter >= Filter::kLinearAntialias)
    return map.most_sources(1);
  int most = 1;
  for (int target = 0; target < map.targets() && most <= kRegisterTaps; ++target)
    most = std::max(most, map.sources_of(target).count);
  return most;
}

// Than staging, which loads each source once.
bool is_faster(const ResamplePlan& plan, bool halves) {
  const Volumes& volumes = plan.volumes;
  if (volumes.inner >= 8 || plan.source_unit > 1)
    return plan.keeps_depth || plan.target_size > plan.source_size || plan.taps.d <= 2;
  const bool long_rows = plan.target_row_size >= 512 && plan.target_size >= 2 * plan.source_size;
  if (volumes.height.rule.is_identity())
    return long_rows && (!halves || volumes.outer * plan.target_size < 5'000'000);
  return long_rows && (plan.keeps_depth || !halves);
}

// Without vectors, the rows of one dimension are all walked down as if they were one plane's.
Volumes in_elements(Volumes volumes) {
  volumes.simplify(false);
  const int64_t rows = volumes.outer * volumes.height.sources();
  const int64_t row = volumes.inner * std::max(volumes.width.sources(), volumes.width.targets());
  if (volumes.height.rule.is_identity() && volumes.depth.rule.is_identity() &&
      rows * row <= kMaxAxisSize) {
    volumes.height.rule = AxisRule::identity(static_cast<int>(rows));
    volumes.outer = 1;
  }
  return volumes;
}

// Long strips share the finding of taps, and short ones keep more loads in flight.
int strip_rows(const ResamplePlan& plan, bool halves, const Device& device) {
  const Volumes& volumes = plan.volumes;
  const bool costly = volumes.grows() && plan.taps.w > 1;
  const int64_t threads = (costly ? 512L : 1024L) * device.multiprocessors;
  const int longest = plan.source_unit > 1 ? 8 : (halves && costly ? 32 : 16);
  const int64_t share = volumes.outer * plan.target_size / plan.target_unit / threads;
  return even_piece(volumes.height.targets(),
                    static_cast<int>(std::clamp<int64_t>(share, 2, volumes.grows() ? longest : 4)),
                    1);
}

// Returns how many blocks there are along each axis.
Box choose_region(ResamplePlan& plan) {
  const Volumes& volumes = plan.volumes;
  const auto units = static_cast<int>(plan.target_row_size / plan.target_unit);
  const Box all{static_cast<int>(volumes.outer), volumes.depth.targets(),
                ceil_div(volumes.height.targets(), plan.strip_rows), units};
  const int most_lanes = static_cast<int>(
      std::min<int64_t>(kResampleThreads, (plan.taps.w > 2 ? 32 : 64) * volumes.inner));
  plan.region.w = units <= most_lanes ? units : even_piece(units, most_lanes, 4);
  int room = kResampleThreads / plan.region.w;
  for (const auto axis : {&Box::h, &Box::d, &Box::n}) {
    plan.region.*axis = even_piece(all.*axis, room, 1);
    room /= plan.region.*axis;
  }
  const Box& region = plan.region;
  return {ceil_div(all.n, region.n), ceil_div(all.d, region.d), ceil_div(all.h, region.h),
          ceil_div(all.w, region.w)};
}

}  // namespace

std::optional<ResamplePlan> plan_walk(const ResampleProblem& problem, const Device& device) {
  const int element = element_bytes(problem.type);
  if (element != 2 && element != 4) return std::nullopt;
  const bool halves = element == 2;
  const int vector = kChunkBytes / element;
  ResamplePlan plan{problem.volumes, problem.type, ResampleStrategy::kWalk};
  Volumes& volumes = plan.volumes;
  volumes.simplify(true);
  const bool in_vectors = volumes.inner % vector == 0 && problem.alignment == kChunkBytes;
  if (!in_vectors) volumes = in_elements(problem.volumes);
  plan.source_size = volumes.source_size();
  plan.target_size = volumes.target_size();
  if (std::max({plan.source_size, plan.target_size, volumes.outer}) > kMaxAxisSize)
    return std::nullopt;
  plan.keeps_depth = volumes.depth.rule.is_identity();
  plan.row_pitch = volumes.width.sources() * volumes.inner;
  plan.plane_pitch = plan.row_pitch * volumes.height.sources();
  plan.target_row_size = volumes.width.targets() * volumes.inner;
  plan.source_unit = in_vectors ? vector : 1;
  plan.target_unit =
      in_vectors ? vector : alignment_of(plan.target_row_size, halves || !plan.keeps_depth ? 4 : 2);
  plan.taps.d = count_taps(volumes.depth);
  if (plan.target_unit == 1 || !is_faster(plan, halves)) return std::nullopt;
  plan.taps.h = plan.taps.w = std::max(count_taps(volumes.height), count_taps(volumes.width));
  if (std::max(plan.taps.w, plan.taps.d) > kRegisterTaps || volumes.width.sources() < plan.taps.w)
    return std::nullopt;

  plan.strip_rows = strip_rows(plan, halves, device);
  const Box counts = choose_region(plan);
  const Box& region = plan.region;
  if (1.0 * counts.n * counts.d * counts.h * counts.w > kMaxAxisSize) return std::nullopt;
  plan.regions = BoxIndexer<Divider<int>>(counts);
  plan.lines = BoxIndexer<SmallDivider>({region.n, region.d, region.h, 1});
  plan.by_target_lanes = Divider<int>(region.w);
  plan.by_inner = Divider<int>(volumes.inner);
  constexpr int kEntryBytes = 24;
  plan.tables.spans = round_up(region.d * kEntryBytes, kChunkBytes);
  const int64_t entries = int64_t{region.h} * plan.strip_rows +
                          int64_t{region.w} * plan.target_unit / volumes.inner + 2;
  plan.prefetched_bytes = problem.bytes_to_prefetch();
  plan.reads_ahead = !volumes.skips_sources();
  const Block block{{round_up(region.count(), kWarpSize)},
                    plan.tables.spans + entries * kEntryBytes};
  if (block.shared_bytes > device.shared_bytes_per_block) return std::nullopt;
  plan.launch = launch_config(device, {counts.count()}, {}, block);
  return plan;
}

}  // namespace myops::plan
