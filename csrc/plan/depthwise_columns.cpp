#include "plan/depthwise_columns.h"

#include <algorithm>
#include <cmath>
#include <ostream>

namespace myops::plan {
namespace {

constexpr int kMaxGridRows = 65535;

bool fits(const ColumnShape& shape, const DepthwisePass& pass) {
  const BoxWindow& window = pass.window;
  const bool planar = shape.access != ColumnAccess::kPixels;
  const Box half{0, shape.depth / 2, shape.taps / 2, shape.taps / 2};
  const bool centred = window.padding == half * window.dilation;
  const auto can_access = [&] {
    const int elements = pass.alignment / size_of(pass.type);
    if (!planar) return (pass.channels | elements) % shape.channels == 0;
    if (window.dilation.w > 1) return false;
    if (shape.access == ColumnAccess::kRows)
      return centred && (window.input.w | window.output.w | elements) % shape.columns == 0;
    return pass.alignment == kChunkBytes && !pass.has_residual &&
           window.input.d * window.output.d == 1;
  };
  return pass.multiplier == 1 && pass.type != DType::kFloat64 && shape.sums == pass.has_sums &&
         window.filter == Box{1, shape.depth, shape.taps, shape.taps} &&
         window.stride == Box{1, 1, shape.stride, shape.stride} &&
         (shape.stride == 1 || (!pass.adjoint && window.dilation.count() == 1)) &&
         (pass.has_sums ? centred && window.input == window.output : !pass.has_saved) &&
         pass.source_channels_last != planar && pass.target_channels_last != planar && can_access();
}

double estimate(const ColumnsPlan& plan, const Device& device) {
  const ColumnShape& shape = kColumnShapes[plan.shape];
  const DepthwisePass& pass = plan.pass;
  const bool staged = shape.access == ColumnAccess::kStaged;
  const int window = shape.depth * shape.stride * ((shape.columns - 1) * shape.stride + shape.taps);
  const double products = pass.taps() * (shape.sums ? 2 : 1);
  // In cycles of one scheduler, which has one warp of each block.
  const double row =
      12.0 + window * (staged ? 12.0 : 0.59) +
      (pass.has_saved ? 19.0 * window * shape.channels : 0) +
      shape.columns * shape.channels * (1.2 * products + 1.2 + 0.57 * activation_work(pass));
  const int overlap = ceil_div(shape.taps, shape.stride) - 1;
  const double steps =
      plan.rows + overlap * (plan.strips.size.h > pass.window.dilation.h ? 0.72 : 0.62);
  const double rounds = ceil_div(plan.strips.size.count(), plan.strip_lanes);
  const double work = 51.0 + 11.0 * products * shape.channels + rounds * (52.0 + steps * row);
  const double blocks = static_cast<double>(plan.launch.grid.count());
  const double waves =
      std::ceil(blocks / static_cast<double>(resident_blocks(device, plan.launch.block)));
  const double waits = rounds * (staged ? 6400.0 : 4100.0 + 250.0 * steps);
  // Short rows share sectors with the next ones, and the last blocks leave the memory partly idle.
  const int row_bytes = pass.target().w * size_of(pass.type);
  const double sharing =
      shape.access == ColumnAccess::kRows && row_bytes % kSectorBytes != 0 ? 25.0 / row_bytes : 0;
  const double moving = pass.memory_cycles() * (staged ? 1.2 : 1.1 + sharing) + 290.0 * steps;
  return (shape.sums ? 7500.0 : 1500.0) +
         overlapped({work * std::ceil(blocks / device.multiprocessors),
                     waves * (waits + 2.1 * work), moving});
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const ColumnsPlan& plan) {
  const ColumnShape& shape = kColumnShapes[plan.shape];
  return out << plan.pass << " strip=" << shape.channels << 'x' << plan.rows << 'x'
             << shape.columns;
}

std::optional<ColumnsPlan> plan_columns(const DepthwisePass& pass, const Device& device, int number,
                                        int rows) {
  const ColumnShape& shape = kColumnShapes[number];
  if (!fits(shape, pass)) return std::nullopt;
  const BoxWindow& window = pass.window;
  const Box reach = (window.filter - Box{1, 1, 1, 1}) * window.dilation;
  ColumnsPlan plan{pass, number, pass.adjoint ? reach - window.padding : window.padding, rows,
                   shape.sums ? 2 : 4};
  const auto strips_along = [&](int Box::* axis, int size) {
    const int dilation = window.dilation.*axis;
    const int targets = pass.target().*axis;
    return (targets - 1) / (size * dilation) * dilation +
           std::min(dilation, (targets - 1) % (size * dilation) + 1);
  };
  const Box strips{pass.target().n, pass.target().d, strips_along(&Box::h, rows),
                   strips_along(&Box::w, shape.columns)};
  plan.strips = BoxIndexer<Divider<int>>(strips);

  const bool planar = shape.access != ColumnAccess::kPixels;
  const bool staged = shape.access == ColumnAccess::kStaged;
  const int units = pass.channels / shape.channels;
  const auto even_lanes = [](int count) {
    return count <= kColumnThreads ? count : even_piece(count, kColumnThreads, 8);
  };
  plan.row_lanes =
      planar ? std::max(even_lanes(strips.w), kColumnThreads / units) : even_lanes(units);
  if (staged) plan.row_lanes = strips.h * strips.w;
  if (plan.row_lanes > kColumnThreads) return std::nullopt;
  plan.by_row_lanes = Divider<int>(plan.row_lanes);
  plan.channel_lanes = planar ? kColumnThreads / plan.row_lanes : plan.row_lanes;
  const auto staged_bytes = [&](Box size) {
    return round_up(int64_t{plan.channel_lanes} * size.h * size.w * size_of(pass.type),
                    kChunkBytes) +
           kChunkBytes;
  };
  Block block{{kColumnThreads}, 0, shape.registers};
  if (staged)
    block.shared_bytes =
        staged_bytes(pass.source()) * (pass.has_saved ? 2 : 1) + staged_bytes(pass.target());
  if (shape.sums)
    block.shared_bytes = std::max(block.shared_bytes,
                                  4L * (kColumnThreads + 1) * (pass.taps() + 1) * shape.channels);
  if (block.shared_bytes > device.shared_bytes_per_block / 2) return std::nullopt;
  plan.source_bytes = staged ? static_cast<int>(staged_bytes(pass.source())) : 0;
  const int64_t groups = ceil_div(units, plan.channel_lanes);
  const double per_block = planar ? plan.row_lanes : 1.0 * kColumnThreads / plan.row_lanes;
  // Where every block leaves partial sums or is soon done, there are no more than run at once.
  const int64_t most = shape.sums || staged
                           ? std::max<int64_t>(resident_blocks(device, block) / groups, 1)
                           : kMaxGridRows;
  const int lanes =
      even_piece(strips.count(), static_cast<int>(per_block * static_cast<double>(most)),
                 planar ? plan.row_lanes : 1);
  plan.launch = launch_config(device, {groups, planar ? lanes : int64_t{lanes} * plan.row_lanes},
                              {1, planar ? plan.row_lanes : kColumnThreads}, block);
  plan.strip_lanes = lanes;
  plan.parts = shape.sums ? static_cast<int>(plan.launch.grid.y) : 0;
  plan.cycles = estimate(plan, device);
  return plan;
}

std::optional<ColumnsPlan> plan_columns(const DepthwisePass& pass, const Device& device) {
  const int height = ceil_div(pass.target().h, pass.window.dilation.h);
  std::optional<ColumnsPlan> best;
  for (int shape = 0; shape < std::ssize(kColumnShapes); ++shape) {
    for (int most = 128; most > 0; most = most * 3 / 4) {
      const auto plan = plan_columns(pass, device, shape, ceil_div(height, ceil_div(height, most)));
      if (plan && (!best || plan->cycles < best->cycles)) best = plan;
    }
  }
  return best;
}

}  // namespace myops::plan
