#include "plan/max_window.h"

#include <algorithm>
#include <ostream>
#include <stdexcept>
#include <utility>

namespace myops::plan {
namespace {

constexpr int64_t kMaxItems = (int64_t{1} << 31) - kWindowThreads;

void set_vector(WindowPlan& plan, int vector) {
  plan.vector = vector;
  plan.vectors = static_cast<int>(std::min(plan.volumes.inner / vector, kMaxItems));
  plan.by_vectors = Divider<int>(plan.vectors);
}

WindowPlan outline(const WindowProblem& problem, bool may_use_vectors) {
  WindowPlan plan{problem.volumes, problem.type, problem.positions};
  Volumes& volumes = plan.volumes;
  plan.index_pitch[0] = int64_t{volumes.height.sources()} * volumes.width.sources();
  plan.index_pitch[1] = volumes.width.sources();
  plan.index_pitch[2] = 1;
  // A single row has no rows to share an item's work, so the planes stand in for them, if one
  // launch can then take them all.
  if (volumes.inner == 1 && volumes.outer <= kMaxAxisSize &&
      volumes.outer * std::max(volumes.source_size(), volumes.target_size()) < kMaxItems &&
      volumes.depth.sources() * plan.index_pitch[0] == plan.index_pitch[1] &&
      volumes.depth.rule.is_identity() && volumes.height.rule.is_identity()) {
    volumes.height.rule = AxisRule::identity(static_cast<int>(std::exchange(volumes.outer, 1)));
    plan.index_pitch[1] = 0;
  }
  const int vector = kChunkBytes / size_of(problem.type);
  const Box taps = plan.taps();
  // A word of two 16-bit values numbers their taps in 16 bits each.
  const bool few_taps = 1.0 * taps.d * taps.h * taps.w <= 1 << 16;
  const bool fits = (volumes.inner | problem.alignment) % vector == 0;
  set_vector(plan, may_use_vectors && few_taps && fits ? vector : 1);
  plan.by_taps = BoxIndexer<Divider<int>>(taps);
  int axis = 0;
  for (const AxisMap& map : {volumes.depth, volumes.height, volumes.width})
    plan.by_dilation[axis++] = Divider<int>(map.rule.window.dilation);
  return plan;
}

WindowPlan with_shape(WindowPlan plan, int alignment) {
  const AxisRule& height = plan.volumes.height.rule;
  const AxisRule& width = plan.volumes.width.rule;
  const bool planar = plan.volumes.inner == 1;
  // Pixels that are not whole chunks may still be whole words.
  const int word = std::max(4 / size_of(plan.type), 1);
  if (height.filter != Filter::kWindow || width.filter != Filter::kWindow ||
      height.window.dilation > 1 || width.window.dilation > 1 ||
      (!planar && (plan.volumes.inner | alignment) % word != 0) || plan.type == DType::kFloat64 ||
      plan.volumes.inner * std::max(width.input, width.output) > kMaxAxisSize ||
      plan.volumes.depth.rule.window.taps > kMaxTapsInByte)
    return plan;
  for (int i = 0; i < (planar ? std::ssize(kWindowShapes) : kPixelShapes); ++i) {
    const WindowShape& shape = kWindowShapes[i];
    if (shape.height != height.window.taps || shape.row_stride() != height.window.stride ||
        shape.width != width.window.taps || shape.stride != width.window.stride)
      continue;
    const bool aligned =
        (width.input | alignment) % kPlaneColumns == 0 && shape.padding == width.window.padding;
    plan.shape = i;
    plan.column_unit = planar ? (aligned ? kPlaneColumns : 1) : 0;
    if (shape.padding == width.window.padding) break;
  }
  if (plan.shape >= 0 && !planar && plan.vector == 1) set_vector(plan, word);
  return plan;
}

WindowPlan with_items(WindowPlan plan, int AxisRule::* size, Box padding = {}) {
  const Volumes& volumes = plan.volumes;
  Box items{1, volumes.depth.rule.*size, ceil_div(volumes.height.rule.*size + padding.h, plan.rows),
            ceil_div(volumes.width.rule.*size + padding.w, plan.columns)};
  const double each = 1.0 * items.d * items.h * items.w * plan.vectors;
  if (each >= kMaxItems)
    throw std::length_error(
        "max_pool: a sample is too large, expected fewer than 2^31 elements in each of its planes, "
        "or in all if channels are last");
  items.n = static_cast<int>(std::min(volumes.outer, kMaxItems / static_cast<int64_t>(each)));
  plan.items = BoxIndexer<Divider<int>>(items);
  return plan;
}

// Maxima of planes whose rows are not aligned on both sides, if they fit in shared memory.
std::optional<WindowPlan> in_planes(WindowPlan plan) {
  constexpr int kInputBytes = 16 << 10;
  const Volumes& volumes = plan.volumes;
  const AxisRule& height = volumes.height.rule;
  const int element = size_of(plan.type);
  const int64_t row_bytes = int64_t{volumes.width.sources()} * element;
  if (plan.column_unit == 0 ||
      (plan.column_unit > 1 && volumes.width.targets() % kPlaneColumns == 0) ||
      plan.positions == Positions::kIndices || !volumes.depth.rule.is_identity() ||
      volumes.depth.sources() > 1 || volumes.source_size() > kMaxAxisSize ||
      row_bytes * height.window.taps > kInputBytes)
    return std::nullopt;
  const int stride = height.window.stride;
  const bool tracks = plan.positions == Positions::kTaps;
  // Small tensors are cut finer, so that all multiprocessors have a few blocks.
  const auto bytes =
      std::clamp<int64_t>(volumes.outer * volumes.source_size() * element / (tracks ? 1000 : 500),
                          2048, kInputBytes * stride * stride / (stride * stride + 1) * 5 / 4);
  plan.columns = 4 / element;
  plan.rows = even_piece(
      height.output,
      static_cast<int>(std::clamp<int64_t>(bytes / (row_bytes * stride), 1, tracks ? 4 : 8)), 1);
  plan = with_items(plan, &AxisRule::output);
  // The last strip of a plane may be followed by rows that no window reads.
  const int item_rows = std::max(plan.rows * stride, ceil_div(height.input, plan.items.size.h));
  const auto lines = static_cast<int>(std::max<int64_t>(bytes / (item_rows * row_bytes), 1));
  const int outputs = lines * plan.rows * volumes.width.targets();
  plan.block_items = lines * plan.items.size.w;
  plan.by_planes = true;
  plan.threads = even_piece(plan.block_items, kWindowThreads, kWarpSize);
  plan.staged_input_bytes =
      static_cast<int>(
          round_up((lines * item_rows + height.window.taps + stride) * row_bytes, kChunkBytes)) +
      kChunkBytes;
  plan.staged_output_bytes = round_up(outputs * element, kChunkBytes) + kChunkBytes;
  plan.shared_bytes =
      plan.staged_input_bytes + plan.staged_output_bytes + (tracks ? outputs + kChunkBytes : 0);
  if (plan.shared_bytes > 48 << 10) return std::nullopt;
  return plan;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const WindowPlan& plan) {
  return out << plan.volumes << " taps=" << plan.taps() << " vector=" << plan.vector
             << " rows=" << plan.rows;
}

WindowPlan plan_window_maxima(const WindowProblem& problem) {
  WindowPlan plan = with_shape(outline(problem, true), problem.alignment);
  if (const auto planes = plan.shape >= 0 ? in_planes(plan) : std::nullopt) return *planes;
  // Items that are read one element at a time are too long for a small tensor.
  if (plan.column_unit == 1 && problem.volumes.outer * problem.volumes.target_size() < 50'000)
    plan = outline(problem, true);
  if (plan.shape >= 0) {
    plan.rows = kWindowShapes[plan.shape].output_rows(plan.column_unit > 0);
    plan.columns =
        plan.column_unit > 0
            ? kPlaneColumns
            : kWindowShapes[plan.shape].output_pixels(plan.positions != Positions::kNone);
  } else if (plan.vector == 1) {
    plan.rows = kScalarRows;
  }
  return with_items(plan, &AxisRule::output);
}

WindowPlan plan_window_pick(const WindowProblem& problem) {
  return with_items(outline(problem, false), &AxisRule::output);
}

WindowPlan plan_window_unpool(const WindowProblem& problem) {
  WindowPlan plan = with_shape(outline(problem, true), problem.alignment);
  const Volumes& volumes = plan.volumes;
  const bool ragged = plan.column_unit == 1;
  const bool stages = ragged &&
                      kWindowShapes[plan.shape].padding == volumes.width.rule.window.padding &&
                      volumes.width.sources() <= kWindowThreads * kPlaneColumns;
  if (plan.shape < 0 || (ragged && !stages) || plan.positions != Positions::kTaps ||
      volumes.depth.rule.window.dilation > 1) {
    plan = outline(problem, true);
    plan.rows = kUnpoolRows;
    return with_items(plan, &AxisRule::input);
  }
  const bool planar = plan.column_unit > 0;
  plan.rows = kWindowShapes[plan.shape].input_rows(planar);
  plan.columns = kWindowShapes[plan.shape].input_columns(planar);
  plan = with_items(
      plan, &AxisRule::input,
      {0, 0, volumes.height.rule.window.padding, planar ? 0 : volumes.width.rule.window.padding});
  if (stages) {
    const int lines = std::max(kWindowThreads / plan.items.size.w, 1);
    plan.block_items = lines * plan.items.size.w;
    plan.shared_bytes =
        lines * plan.rows * volumes.width.sources() * size_of(plan.type) + kChunkBytes;
  }
  return plan;
}

std::optional<ScatterPlan> plan_window_scatter(const WindowProblem& problem, const Device& device) {
  constexpr int kTileElements = 6144;
  constexpr int kMostColours = 32;
  ScatterPlan plan{outline(problem, false)};
  const Volumes& volumes = plan.window.volumes = problem.volumes;
  const AxisRule* const rules[] = {&volumes.depth.rule, &volumes.height.rule, &volumes.width.rule};
  const auto outputs_over = [&](Box inputs) {
    for (int i = 0; i < 3; ++i)
      inputs.*kSpatialAxes[i] = AxisMap{*rules[i], true}.most_sources(inputs.*kSpatialAxes[i]);
    return inputs;
  };
  const auto count = [](Box size) { return 1.0 * size.n * size.d * size.h * size.w; };
  const auto fits = [&](Box tile) {
    return count(tile) <= kTileElements &&
           count(outputs_over(tile)) <= kWindowThreads * kScatterOutputs;
  };
  plan.tile = {1, 1, 1, 1};
  plan.colours = BoxIndexer<SmallDivider>(outputs_over(plan.tile));
  if (volumes.inner > 1 || count(plan.colours.size) > kMostColours ||
      std::max(volumes.source_size(), volumes.target_size()) > kMaxAxisSize ||
      std::ranges::any_of(rules, [](const AxisRule* rule) { return rule->window.dilation > 1; }))
    return std::nullopt;

  const auto planes =
      std::clamp<int64_t>(volumes.outer / (4L * device.multiprocessors), 1, kTileElements);
  const Box all{static_cast<int>(planes), rules[0]->input, rules[1]->input, rules[2]->input};
  for (const auto axis : {&Box::w, &Box::h, &Box::d, &Box::n}) {
    int most = 1;
    for (int step = 8192; step > 0; step /= 2) {
      plan.tile.*axis = most + step;
      if (most + step <= all.*axis && fits(plan.tile)) most += step;
    }
    plan.tile.*axis = even_piece(all.*axis, most, 1);
    if (most < all.*axis) break;
  }
  plan.outputs = BoxIndexer<SmallDivider>(outputs_over(plan.tile));
  plan.tiles =
      BoxIndexer<Divider<int>>({1, ceil_div(all.d, plan.tile.d), ceil_div(all.h, plan.tile.h),
                                ceil_div(all.w, plan.tile.w)});
  const int64_t value = std::max(size_of(problem.type), 4);
  const Block block{
      {kWindowThreads}, 4L * kMaxTapsInByte + (round_up(plan.tile.count(), 8) + 8) * value, 64};
  const int64_t groups = ceil_div<int64_t>(volumes.outer, plan.tile.n);
  const int64_t teams =
      std::max<int64_t>(resident_blocks(device, block) / plan.tiles.size.count(), 1);
  plan.launch =
      launch_config(device, {plan.tiles.size.count(), groups}, {1, ceil_div(groups, teams)}, block);
  return plan;
}

}  // namespace myops::plan
