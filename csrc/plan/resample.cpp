#include "plan/resample.h"

#include <algorithm>
#include <limits>
#include <ostream>
#include <tuple>
#include <utility>

namespace myops::plan {
namespace {

constexpr int kStagingBytes = 160 * kResampleThreads;  // which leaves the L1 cache some room
constexpr int kMostStagedInner = 256;
constexpr int kMostRegionLines = 256;
constexpr int kRowTableBytes = 12 << 10;

int value_bytes(const ResamplePlan& plan) { return std::max(element_bytes(plan.type), 4); }

int64_t staging_bytes(const ResamplePlan& plan, int lines) {
  const int values = plan.strategy == ResampleStrategy::kShrink ? plan.source_unit : 1;
  return int64_t{lines} * plan.line_pitch * kGroupRows * values * value_bytes(plan);
}

void plan_direct(ResamplePlan& plan, int vector) {
  plan.strategy = ResampleStrategy::kDirect;
  plan.source_unit = plan.target_unit = vector;
  plan.source_lanes = static_cast<int>(plan.volumes.inner / vector);
  const int by_lanes = std::max(2 * kResampleThreads / plan.source_lanes, 1);
  const int by_table = std::max(2048 / plan.taps.w, 1);
  plan.region.w =
      even_piece(plan.volumes.width.targets(), std::min({by_lanes, by_table, kResampleThreads}), 1);
  plan.target_lanes = plan.region.w * plan.source_lanes;
  plan.step_lines = ceil_div(kResampleThreads, plan.target_lanes);
}

// Direct threads would combine each source column for several targets, or have too few targets.
bool is_worth_slicing(const ResamplePlan& plan) {
  const AxisMap& width = plan.volumes.width;
  const bool has_few_targets = plan.volumes.outer * plan.volumes.target_size() < 150'000;
  const bool overlaps = 2L * plan.taps.w * width.targets() > 3L * width.sources();
  const int taps = plan.taps.w * std::min(plan.taps.d, 2);
  return width.sources() >= width.targets() && plan.taps.w <= 512 &&
         (has_few_targets ? taps > 6 : overlaps && taps > 12);
}

void plan_shrink(ResamplePlan& plan, int vector) {
  const AxisMap& width = plan.volumes.width;
  const auto vectors = static_cast<int>(plan.volumes.inner / vector);
  plan.strategy = ResampleStrategy::kShrink;
  plan.source_unit = plan.target_unit = vector;
  // Enough columns that few are shared with the next block, and then as many channels as fit.
  const int wanted = width.most_sources(6);
  plan.source_lanes = even_piece(
      vectors, static_cast<int>(floor_power_of_two(std::max(kResampleThreads / wanted, 2))),
      vectors % 2 == 0 ? 2 : 1);
  plan.slices = ceil_div(vectors, plan.source_lanes);
  int most = std::min(width.targets(), kResampleThreads);
  while (most > 1 && width.most_sources(most) * plan.source_lanes > kResampleThreads) --most;
  plan.region.w = even_piece(width.targets(), most, 1);
  plan.line_pitch = width.most_sources(plan.region.w) * plan.source_lanes;
  plan.target_lanes = plan.region.w * plan.source_lanes;
  plan.step_lines = std::max(kResampleThreads / plan.line_pitch, 1);
  plan.by_slices = Divider<int>(plan.slices);
  plan.by_line_pitch = Divider<int>(plan.line_pitch);
}

void plan_staged(ResamplePlan& plan, int alignment) {
  const Volumes& volumes = plan.volumes;
  const AxisMap& width = volumes.width;
  const auto inner = static_cast<int>(volumes.inner);
  const int element = element_bytes(plan.type);
  const auto unit = [&](int columns, int most) {
    return alignment_of(int64_t{columns} * inner | alignment / element,
                        std::min(most, kChunkBytes / element));
  };
  plan.strategy = ResampleStrategy::kStaged;
  plan.source_unit = unit(width.sources(), kStagedColumns);
  plan.target_unit = unit(width.targets(), element < 4 ? 2 : 1);

  int most = std::max((element < 4 && plan.target_unit > 1 ? 2 : 1) * kResampleThreads / inner, 1);
  // Narrow lines let a step take several, which then share the rows that their windows overlap in.
  const int64_t widest = std::clamp<int64_t>(int64_t{8} * plan.taps.w * inner, 280, 1100);
  while (most > 1 && int64_t{width.most_sources(most)} * inner > (plan.taps.h > 8 ? widest : 1100))
    most = most * 7 / 8;
  const int step = most >= 64 ? 16 : plan.target_unit / alignment_of(inner, plan.target_unit);
  plan.region.w =
      std::min(even_piece(width.targets(), std::max(most / step, 1) * step, step), width.targets());
  const int64_t columns =
      std::min(int64_t{width.most_sources(plan.region.w)} * inner + 2L * (plan.source_unit - 1),
               int64_t{width.sources()} * inner);
  plan.source_lanes =
      static_cast<int>(std::min<int64_t>(ceil_div(columns, kStagedColumns), 1 << 20));
  plan.target_lanes = std::min(plan.region.w * inner / plan.target_unit, kResampleThreads);
  plan.line_pitch = staged_place(plan.source_lanes * kStagedColumns) + 1;  // for a column of zeros

  // The lines that leave the fewest threads idle in both stages.
  const auto cost = [&](int lines) {
    const double rows = (40.0 + (20.0 + 10.0 * plan.taps.d) * plan.taps.h) *
                        ceil_div(lines * plan.source_lanes, kResampleThreads);
    const double columns = (25.0 + 6.0 * plan.target_unit * plan.taps.w) *
                           ceil_div(lines, kResampleThreads / plan.target_lanes);
    return (100 + rows + columns) / lines;
  };
  plan.step_lines = static_cast<int>(
      std::clamp<int64_t>(kStagingBytes / staging_bytes(plan, 1), 1, kMostRegionLines));
  for (int lines = plan.step_lines - 1, least = plan.step_lines / 2; lines > least; --lines) {
    if (cost(lines) < cost(plan.step_lines)) plan.step_lines = lines;
  }
}

// Of a thread, as the kernels' launch bounds allow.
int registers_of(const ResamplePlan& plan) {
  if (plan.strategy == ResampleStrategy::kDirect) return plan.source_unit > 1 ? 128 : 80;
  return plan.strategy == ResampleStrategy::kShrink && element_bytes(plan.type) == 2 ? 128 : 80;
}

Box all_lines(const Volumes& volumes) {
  return {1, volumes.depth.targets(), ceil_div(volumes.height.targets(), kGroupRows),
          volumes.width.targets()};
}

// Along the samples, blocks take turns at the regions that these do not count.
Box count_regions(const ResamplePlan& plan, Box region, int64_t resident) {
  const Box all = all_lines(plan.volumes);
  Box counts{1, ceil_div(all.d, region.d), ceil_div(all.h, region.h), ceil_div(all.w, region.w)};
  const int64_t groups = ceil_div<int64_t>(plan.volumes.outer, region.n);
  const int64_t teams = std::max<int64_t>(resident / (int64_t{counts.d} * counts.h * counts.w), 1);
  counts.n = static_cast<int>(ceil_div(groups, ceil_div(groups, teams)));
  return counts;
}

int64_t blocks_of(Box counts) { return int64_t{counts.n} * counts.d * counts.h * counts.w; }

// Tables take time, so the best region lets a single wave of blocks finish together.
Box choose_region(const ResamplePlan& plan, int64_t resident) {
  const Box all = all_lines(plan.volumes);
  const int most_groups =
      std::clamp(kRowTableBytes / plan.taps.h / (kGroupRows * value_bytes(plan) + 4), 1, 64);
  Box best{};
  double least = std::numeric_limits<double>::infinity();
  for (int lines = kMostRegionLines; lines > 0; lines = lines * 7 / 8) {
    Box region{1, 1, even_piece(all.h, std::min(lines, most_groups), 1), plan.region.w};
    region.d =
        even_piece(all.d, std::clamp(std::min(lines / region.h, 1024 / plan.taps.d), 1, 32), 1);
    region.n =
        static_cast<int>(std::clamp<int64_t>(lines / (region.h * region.d), 1, plan.volumes.outer));
    const Box counts = count_regions(plan, region, resident);
    const double waves = static_cast<double>(blocks_of(counts)) / static_cast<double>(resident);
    const auto rounds =
        static_cast<double>(ceil_div(plan.volumes.outer, int64_t{region.n} * counts.n));
    const double steps = 1.0 * region.n * region.d * region.h / plan.step_lines;
    const double cost =
        (0.3 * waves + std::ceil(waves)) * (rounds * (2 * steps + std::ceil(steps)) + 3);
    if (cost < least) std::tie(least, best) = std::pair(cost, region);
  }
  return best;
}

// Makes each step a box of lines. Returns how many rows in sequence hold its source, or 0.
int64_t shape_steps(ResamplePlan& plan, int most_lines) {
  const Volumes& volumes = plan.volumes;
  const Box& region = plan.region;
  const Box all = all_lines(volumes);
  const int64_t plane = volumes.height.sources();
  const auto split = [&](int count, int each) {
    plan.step_period = count * each;
    plan.step_lines = each * even_piece(count, std::min(most_lines / each, count), 1);
    return plan.step_lines / each;
  };
  if (most_lines < region.h || region.h < all.h) {
    const int groups = split(region.h, 1);
    return plan.taps.d > 1 ? 0 : volumes.height.most_sources(int64_t{groups} * kGroupRows);
  }
  if (most_lines < region.h * region.d || region.d < all.d)
    return plane * volumes.depth.most_sources(split(region.d, region.h));
  return plane * volumes.depth.sources() * split(region.n, region.h * region.d);
}

// Narrow loads from short rows are slow. A copy is made a step ahead and in
// whole chunks, but is worth its memory only if the step still has work for all the threads.
void plan_copy(ResamplePlan& plan) {
  const int element = element_bytes(plan.type);
  const int64_t row = plan.volumes.width.sources() * plan.volumes.inner;
  // Rows keep their places within chunks, and the chunks at their ends do not overlap.
  const int64_t chunk = kChunkBytes / element;
  const int64_t pitch =
      plan.region.w == plan.volumes.width.targets()
          ? row
          : round_up(int64_t{plan.source_lanes} * kStagedColumns, chunk) + 2 * chunk + row % chunk;

  ResamplePlan copying = plan;
  for (int lines = plan.step_lines; lines > 0; lines = copying.step_lines - 1) {
    const int64_t rows = shape_steps(copying, lines);
    if (rows == 0 || (lines < plan.step_lines &&
                      copying.step_lines * plan.source_lanes < kResampleThreads * 3 / 4))
      return;
    if (rows * pitch * element + staging_bytes(plan, copying.step_lines) > kStagingBytes * 4 / 3)
      continue;
    plan = copying;
    plan.copied_rows = static_cast<int>(rows);
    plan.row_pitch = pitch;
    return;
  }
}

// Returns the bytes that the block needs.
int64_t lay_out_tables(ResamplePlan& plan) {
  const Box& region = plan.region;
  int64_t end = staging_bytes(plan, plan.step_lines);
  const auto take = [&](int64_t count, int64_t each) {
    return static_cast<int>(std::exchange(end, end + round_up(count * each, 2L * kChunkBytes)));
  };
  const int64_t slots = int64_t{region.h} * plan.taps.h;
  plan.tables = {
      take(plan.copied_rows > 0
               ? plan.copied_rows * plan.row_pitch * element_bytes(plan.type) + 3L * kChunkBytes
               : 0,
           1),
      take(plan.lines.size.count(), kLineEntryBytes),
      take(slots * kGroupRows, value_bytes(plan)),
      take(slots, 4),
      take(region.d + region.h * kGroupRows + region.w, sizeof(Span)),
      take(int64_t{region.d} * plan.taps.d, value_bytes(plan)),
      take(int64_t{region.w} * plan.taps.w, value_bytes(plan)),
      take(plan.strategy == ResampleStrategy::kStaged
               ? region.w * plan.volumes.inner * std::min(plan.taps.w, kRegisterTaps)
               : 0,
           2L * value_bytes(plan))};
  return end;
}

// Above one, no target reads some of the sources.
double sources_per_tap(const AxisMap& map) {
  return 1.0 * map.sources() / map.targets() / map.most_sources(1);
}

}  // namespace

void Volumes::simplify(bool lanes_along_inner) {
  const AxisMap none{AxisRule::identity(1)};
  for (int i = 0; i < 3 && lanes_along_inner && width.rule.is_identity(); ++i) {
    inner *= width.sources();
    width = std::exchange(height, std::exchange(depth, none));
  }
  if (depth.rule.is_identity()) outer *= std::exchange(depth, none).sources();
  if (!depth.rule.is_identity() || !height.rule.is_identity()) return;
  outer *= std::exchange(height, none).sources();
  if (lanes_along_inner) {
    std::swap(height, width);
  } else if (outer <= kMaxAxisSize) {
    height.rule = AxisRule::identity(outer % 8 == 0 ? 8 : static_cast<int>(outer));
    outer /= height.sources();
  }
}

bool Volumes::skips_sources() const {
  return std::ranges::any_of(std::array{&depth, &height, &width},
                             [](const AxisMap* map) { return sources_per_tap(*map) > 1.2; });
}

int64_t ResampleProblem::bytes_to_prefetch() const {
  // Large shares, from all the blocks at once, would push each other out of the cache.
  const bool stays = volumes.grows() || source_bytes() < 36'000'000;
  return stays && !volumes.skips_sources() ? source_bytes() : 0;
}

std::ostream& operator<<(std::ostream& out, const Volumes& volumes) {
  return out << "outer=" << volumes.outer << " axes=[" << volumes.depth << ", " << volumes.height
             << ", " << volumes.width << "] inner=" << volumes.inner;
}

std::ostream& operator<<(std::ostream& out, const ResamplePlan& plan) {
  return out << plan.volumes << " region=" << plan.region << " units=" << plan.source_unit << "->"
             << plan.target_unit << " step_lines=" << plan.step_lines;
}

ResamplePlan plan_resample(ResampleProblem problem, const Device& device) {
  // Boxes find their sources slowly by the nearest rule, which pays only if they skip most.
  const Volumes& given = problem.volumes;
  const bool walks_first =
      given.width.rule.filter == Filter::kNearest && (given.grows() || given.width.transposed);
  for (const auto try_plan :
       {walks_first ? plan_walk : plan_boxes, walks_first ? plan_boxes : plan_walk}) {
    if (const auto plan = try_plan(problem, device)) return *plan;
  }
  const int element = element_bytes(problem.type);
  const int vector = resample_vector(element);
  const auto has_vectors = [&](const Volumes& volumes) {
    return volumes.inner % vector == 0 && problem.alignment >= vector * element;
  };
  ResamplePlan plan{problem.volumes, problem.type};
  Volumes& volumes = plan.volumes;
  volumes.simplify(true);
  const bool in_vectors = has_vectors(volumes);
  if (!in_vectors) {
    volumes = problem.volumes;
    volumes.simplify(false);
  }
  const auto group_taps = std::min<int64_t>(volumes.height.most_sources(kGroupRows),
                                            int64_t{kGroupRows} * volumes.height.most_sources(1));
  plan.taps = {1, volumes.depth.most_sources(1), round_up(static_cast<int>(group_taps), 4),
               volumes.width.most_sources(1)};
  // Staging would read many columns that no target does.
  const bool sparse = sources_per_tap(volumes.width) > 1.5;
  // Offsets within a line have 32 bits.
  const double line_bytes =
      static_cast<double>(volumes.inner) * element *
      std::max(1.0 * volumes.width.sources() * volumes.height.most_sources(kGroupRows),
               1.0 * volumes.width.targets());
  // With many taps there are few targets, and only staging has enough for the threads to do.
  const bool shrinks = volumes.width.sources() > kRegisterTaps * int64_t{volumes.width.targets()};
  // Staging also combines the rows of a column once, which pays while a line holds many pixels.
  const bool repeats = volumes.inner <= kMostStagedInner / 2 &&
                       (plan.taps.w > 2 * kRegisterTaps ||
                        (plan.taps.d > 1 && volumes.depth.rule.filter > Filter::kNearest));
  const bool many_taps = (shrinks || repeats) && !sparse && plan.taps.w * volumes.inner <= 3000;
  if (volumes.inner < 1 << 22 && line_bytes < 0x1p31) {
    if (in_vectors && (element == 2 || element == 4) && is_worth_slicing(plan)) {
      plan_shrink(plan, vector);
    } else if (!many_taps && (in_vectors || sparse || volumes.inner > kMostStagedInner)) {
      plan_direct(plan, in_vectors ? vector : 1);
    } else {
      plan_staged(plan, problem.alignment);
    }
    Block block{{kResampleThreads}, 0, registers_of(plan)};
    const int64_t resident = std::max<int64_t>(resident_blocks(device, block) / plan.slices, 1);
    // As much as arrives while the tables are built.
    if (!volumes.skips_sources())
      plan.prefetched_bytes = std::min(problem.source_bytes(), int64_t{8} << 20);
    plan.region = choose_region(plan, resident);
    plan.lines = BoxIndexer<SmallDivider>({plan.region.n, plan.region.d, plan.region.h, 1});
    // Direct threads never wait for each other, so one step may as well be all the lines.
    plan.step_lines =
        std::min(plan.strategy == ResampleStrategy::kDirect ? kMostRegionLines : plan.step_lines,
                 plan.lines.size.count());
    plan.step_period = plan.lines.size.count();
    plan.row_pitch = volumes.width.sources() * volumes.inner;
    if (plan.strategy == ResampleStrategy::kStaged && plan.source_unit <= 2 &&
        plan.region.n * (volumes.source_size() / plan.row_pitch) <= kMaxAxisSize)
      plan_copy(plan);
    block.shared_bytes = lay_out_tables(plan);
    if (block.shared_bytes <= device.shared_bytes_per_block) {
      const Box counts = count_regions(plan, plan.region, resident);
      plan.launch = launch_config(device, {blocks_of(counts) * plan.slices}, {}, block);
      plan.regions = BoxIndexer<Divider<int>>(counts);
      plan.by_source_lanes = Divider<int>(plan.source_lanes);
      plan.by_target_lanes = Divider<int>(plan.target_lanes);
      plan.source_size = volumes.source_size();
      plan.target_size = volumes.target_size();
      plan.plane_pitch = plan.row_pitch * volumes.height.sources();
      plan.target_row_size = volumes.width.targets() * volumes.inner;
      plan.by_period = SmallDivider(plan.step_period);
      plan.by_inner = Divider<int>(volumes.inner);
      return plan;
    }
  }
  plan = {volumes, problem.type};
  plan.launch = launch_config(device, {volumes.outer * volumes.target_size()}, {kResampleThreads},
                              {{kResampleThreads}});
  return plan;
}

}  // namespace myops::plan
