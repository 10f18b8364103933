#include "plan/copy.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ostream>
#include <utility>

#include "plan/copy_staging.h"

namespace myops::plan {
namespace {

// Treats the bytes of an element as one more axis, and then moves as many of the innermost bytes
// at once as the pointers and strides allow.
void widen_unit(CopyPlan& plan) {
  Axes& axes = plan.axes;
  axes.insert(axes.begin(), {plan.src_unit, 1, 1});
  merge_axes(axes);
  if (axes.empty() || axes[0].src != 1 || axes[0].dst != 1) return;

  uint64_t bits =
      reinterpret_cast<uintptr_t>(plan.src) | reinterpret_cast<uintptr_t>(plan.dst) | axes[0].size;
  for (size_t i = 1; i < axes.size(); ++i) bits |= axes[i].src | axes[i].dst;
  const int unit = alignment_of(bits);
  plan.src_unit = plan.dst_unit = unit;
  axes[0] = {axes[0].size / unit, unit, unit};
}

bool suits_direct_copy(const CopyPlan& plan, const CopyPolicy& policy) {
  if (element_count(plan.axes) * plan.dst_unit <= policy.direct_bytes) return true;
  const Axis& row = plan.axes[0];
  return row.src == plan.src_unit && row.dst == plan.dst_unit &&
         plan.dst_unit >= policy.direct_unit && row.size * plan.dst_unit >= policy.direct_row_bytes;
}

// How far a tile reaches along one side's axes, taken from the smallest stride up.
struct Frontier {
  int axis = -1;  // the first axis the tile does not span, if any
  int64_t inner_bytes = 0;
  int64_t bytes = std::numeric_limits<int>::max();
};

Frontier frontier(const CopyPlan& plan, const std::vector<int>& order, int unit) {
  int64_t bytes = unit;
  for (const int i : order) {
    if (plan.tile[i] < plan.axes[i].size) return {i, bytes, bytes * plan.tile[i]};
    bytes *= plan.tile[i];
  }
  return {};
}

// Whether a cut through the destination's runs can fall inside a sector.
bool splits_sectors(const CopyPlan& plan, const Frontier& cut) {
  if (cut.axis < 0) return false;
  uint64_t bits = reinterpret_cast<uintptr_t>(plan.dst) | cut.bytes |
                  cut.inner_bytes * plan.axes[cut.axis].size;
  for (const Axis& axis : std::span(plan.axes).subspan(cut.axis + 1)) bits |= axis.dst;
  return alignment_of(bits, kSectorBytes) < kSectorBytes;
}

// Shrinks a cut so that the tiles share its axis evenly, giving up as little alignment as it can.
void even_out(CopyPlan& plan, const Frontier& cut) {
  if (cut.axis < 0) return;
  const int64_t size = plan.axes[cut.axis].size;
  int64_t& extent = plan.tile[cut.axis];
  const int64_t tiles = ceil_div(size, extent);
  const int64_t finest = kChunkBytes / alignment_of(cut.inner_bytes);
  for (int64_t step = alignment_of(extent, 1 << 20) / 2;
       step >= finest && (tiles * extent - size) * 24 > size; step /= 2) {
    extent = round_up(ceil_div(size, tiles), step);
  }
}

// Doubles the tile along whichever side has the shorter contiguous runs. Because it grows through
// groups of axes, three channels or a 2x2 block still give long runs on both sides.
void choose_tile(CopyPlan& plan, const CopyPolicy& policy) {
  const int64_t unit = std::max(plan.src_unit, plan.dst_unit);
  const int64_t target = std::clamp(element_count(plan.axes) * unit / policy.min_tiles,
                                    policy.min_tile_bytes, policy.tile_bytes);
  const std::vector<int> src_order = source_order(plan.axes);
  std::vector<int> dst_order(plan.axes.size());
  std::ranges::iota(dst_order, 0);
  plan.tile.assign(plan.axes.size(), 1);

  int64_t bytes = unit;
  const auto resize = [&](int axis, int64_t extent, int64_t limit) {
    const int64_t before = std::exchange(plan.tile[axis], extent);
    const int64_t grown = bytes / before * extent;
    if (grown <= limit && stage(plan, src_order).bytes <= kMaxStagedBytes) {
      bytes = grown;
      return true;
    }
    plan.tile[axis] = before;
    return false;
  };
  // An axis that would be cut in just two is better taken whole: its runs then join up.
  const auto grow = [&](const Frontier& side) {
    if (side.axis < 0) return false;
    const int64_t size = plan.axes[side.axis].size;
    const int64_t doubled = 2 * plan.tile[side.axis];
    return (size < 2 * doubled && resize(side.axis, size, 2 * target)) ||
           (doubled < size && resize(side.axis, doubled, 2 * target));
  };

  // A sector written in two halves costs a read from memory. Small problems stay in cache.
  const bool whole_sectors = policy.whole_sectors && 2 * target >= policy.tile_bytes;
  for (bool growing = true; growing;) {
    const Frontier src = frontier(plan, src_order, plan.src_unit);
    const Frontier dst = frontier(plan, dst_order, plan.dst_unit);
    const bool ragged = whole_sectors && splits_sectors(plan, dst);
    // Where a halo would be a large part of the tile, only long runs make split sectors rare.
    const bool coarse = ragged && dst.inner_bytes >= kSectorBytes;
    if (4 * bytes >= 3 * target * (coarse ? 2 : 1)) break;
    const int favour = coarse ? 4 : (ragged ? 2 : 1);
    growing = dst.bytes <= favour * src.bytes ? grow(dst) || grow(src) : grow(src) || grow(dst);
  }
  even_out(plan, frontier(plan, dst_order, plan.dst_unit));
  even_out(plan, frontier(plan, src_order, plan.src_unit));

  const Frontier cut = frontier(plan, dst_order, plan.dst_unit);
  if (!whole_sectors || !splits_sectors(plan, cut) || cut.axis >= kMaxRunAxes ||
      plan.axes[cut.axis].dst != cut.inner_bytes) {
    return;
  }
  const int64_t halo = ceil_div<int64_t>(kSectorBytes - plan.dst_unit, cut.inner_bytes);
  if (4 * halo > plan.tile[cut.axis]) return;
  const int64_t size = plan.axes[cut.axis].size;
  const int64_t extent = std::min(plan.tile[cut.axis] + halo, size);
  plan.halo = extent < size ? halo : 0;
  if (!resize(cut.axis, extent, kMaxStagedBytes)) plan.halo = 0;
}

}  // namespace

int CopyPlan::first_cut() const {
  size_t axis = 0;
  while (axis < axes.size() && tile[axis] == axes[axis].size) ++axis;
  return static_cast<int>(axis);
}

CopyPlan plan_copy(CopyProblem problem, const CopyPolicy& policy) {
  CopyPlan plan{
      .axes = std::move(problem.axes),
      .src_unit = problem.element_bytes,
      .dst_unit = problem.conversion ? size_of(problem.conversion->to) : problem.element_bytes,
      .conversion = problem.conversion,
      .tile = {},
      .halo = 0,
      .src = static_cast<const char*>(problem.src),
      .dst = static_cast<char*>(problem.dst)};
  for (Axis& axis : plan.axes) {
    axis.src *= plan.src_unit;
    axis.dst *= plan.dst_unit;
  }
  sort_axes(plan.axes, &Axis::dst);
  if (!plan.conversion) widen_unit(plan);
  merge_axes(plan.axes);
  if (plan.axes.empty()) plan.axes.push_back({1, plan.src_unit, plan.dst_unit});
  if (!suits_direct_copy(plan, policy)) choose_tile(plan, policy);
  return plan;
}

std::ostream& operator<<(std::ostream& out, const CopyPlan& plan) {
  out << "unit=" << plan.src_unit << "->" << plan.dst_unit << " axes=" << plan.axes;
  for (size_t i = 0; i < plan.tile.size(); ++i) out << (i == 0 ? " tile=" : "x") << plan.tile[i];
  return out;
}

TileGrid::TileGrid(const CopyPlan& plan) {
  // Cut axes come first, so that tiles which share cache lines run at the same time.
  Axes steps;
  Axes uncut;
  const std::vector<int> src_order = source_order(plan.axes);
  const int src_cut = frontier(plan, src_order, plan.src_unit).axis;
  for (int i = 0; i < std::ssize(plan.axes); ++i) {
    const Axis& axis = plan.axes[i];
    const int64_t extent = plan.tile[i];
    if (extent == axis.size) continue;
    const int64_t step = plan.step(i);
    const int64_t tiles = ceil_div(axis.size - extent, step) + 1;
    const bool is_cut = extent > 1 || i == src_cut || i == plan.first_cut();
    if (is_cut) {
      const int64_t overlap = (tiles - 1) * step + extent - axis.size;
      cuts_[steps.size()] = {
          Divider<int>(tiles), static_cast<int>(tiles), {overlap * axis.src, overlap * axis.dst}};
    }
    (is_cut ? steps : uncut).push_back({tiles, step * axis.src, step * axis.dst});
  }
  steps.insert(steps.end(), uncut.begin(), uncut.end());
  count_ = element_count(steps);
  locate_ = Indexer<int>(steps);
}

}  // namespace myops::plan
