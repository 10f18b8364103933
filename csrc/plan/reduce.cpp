#include "plan/reduce.h"

#include <algorithm>
#include <numeric>
#include <ostream>
#include <utility>

namespace myops::plan {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kMaxThreads = 512;
// Positions inside a piece are 32-bit.
constexpr int64_t kMaxPieceLength = int64_t{1} << 30;
// Below this, the partial results of segments would rival the input in size.
constexpr int64_t kMinSegmentLength = 16;
constexpr int64_t kMinSlabBytes = 256;

// Fills in a plan whose axes are settled, one method for each strategy.
class Planner {
 public:
  Planner(ReducePlan& plan, const Device& device) : plan(plan), device(device) {}

  // Past this length, the ragged ends of a row cost less than a trip through shared memory.
  bool suits_staging() const {
    constexpr int64_t kMaxRowBytes = 256;
    const int64_t bytes = length() * element();
    if (bytes > kMaxRowBytes || (bytes % kChunkBytes == 0 && starts_aligned())) return false;
    int64_t span = length();
    return std::all_of(plan.outer.begin(), plan.outer.end(), [&](const Axis& axis) {
      return axis.src == std::exchange(span, span * axis.size);
    });
  }

  void staged() {
    plan.strategy = ReduceStrategy::kStaged;
    cut(1, 1);
    // Small problems have smaller blocks and shorter stretches, for less latency.
    const int64_t row_bytes = length() * element();
    const int64_t block_bytes =
        std::clamp<int64_t>(runs() * row_bytes / (2 * multiprocessors()), 2048, 8192);
    const int64_t stretches = ceil_power_of_two(ceil_div(length(), block_bytes / 256));
    const int64_t rows = ceil_power_of_two(ceil_div(2 * block_bytes, 3 * row_bytes));
    const int64_t lanes = std::clamp<int64_t>(std::min(kThreads / rows, stretches), 1, kWarpSize);
    plan.rows_per_block = static_cast<int>(rows);
    plan.lanes = static_cast<int>(lanes);
    const int64_t threads = std::clamp<int64_t>(rows * lanes, kWarpSize, kThreads);
    const Block block{{lanes, threads / lanes},
                      round_up(rows * row_bytes, kChunkBytes) + kChunkBytes};
    plan.launch = launch_config(device, {runs()}, {rows}, block);
  }

  void rows() {
    plan.strategy = ReduceStrategy::kRows;
    constexpr int64_t kPieceBytes = 65536;
    const int64_t chunks = ceil_div(length(), per_chunk());
    const int64_t bytes = chunks * kChunkBytes;
    // With fewer lanes than this, a warp's load would scatter over too many cache lines.
    const int64_t fewest = std::min<int64_t>(4, ceil_power_of_two(ceil_div(chunks, 4)));
    int64_t lanes = std::max(fewest, lanes_for(chunks, 8, kMaxThreads));

    // A second kernel is worth its launch if whole rows leave the device idle, or are so long that
    // it would idle behind the last of them.
    const bool idle = 2 * runs() * lanes < busy_threads();
    const int64_t piece_bytes =
        std::clamp(runs() * bytes / (4 * multiprocessors()), kPieceBytes / 4, kPieceBytes);
    cut(bytes > (idle ? 2 : 8) * kPieceBytes ? ceil_div(bytes, piece_bytes) : 1,
        kThreads * per_chunk());
    if (plan.pieces > 1) lanes = kThreads;
    plan.lanes = static_cast<int>(lanes);
    const int64_t rows = std::max<int64_t>(1, kThreads / 2 / lanes);
    plan.launch = launch_config(device, {runs(), plan.pieces}, {rows}, {{lanes, rows}});
  }

  void columns() {
    plan.strategy = ReduceStrategy::kColumns;
    // A thread's rows must share a skew, which repeats with this period.
    const int period = kChunkBytes / alignment_of(plan.run[0].src * element());
    fold(period);
    const int64_t width = plan.columns.size * plan.fold;
    const int64_t rows = ceil_div(length(), plan.fold);
    const int64_t chunks = ceil_div(width, per_chunk());
    const int spare = (period == 1 || plan.fold > 1) && starts_aligned() ? 0 : 1;  // for the skew
    if (spare > 0 || plan.fold > 1 || width % per_chunk() != 0) plan.partner.scaled = {};
    const int64_t chunk_states = int64_t{per_chunk()} * state_bytes(plan.op, plan.type);

    // Merging costs as much as many rows do, so the aim is one wave of long-lived threads. Finding
    // positions takes more arithmetic, and needs more of them to keep memory busy.
    const int64_t wave = multiprocessors() * (plan.op == ReduceOp::kArgMax ? 1024 : 640);
    const int64_t wanted =
        std::max<int64_t>(1, std::min(wave / (runs() * (chunks + spare)), rows / 4));
    // Folded rows get two lanes, so that only a thread's last row comes near the end of the slab.
    const auto lanes_beside = [&](int64_t across) {
      const int64_t room =
          std::min(plan.streaming ? kMaxThreads : kThreads, 32768 / chunk_states) / across;
      return std::max<int64_t>(plan.fold > 1 ? 2 : period,
                               floor_power_of_two(std::min(wanted, room)));
    };
    const auto tile_width = [&](int64_t widest) {
      if (plan.fold > 1 || chunks + spare <= widest) return chunks + spare;
      const int64_t tiles = ceil_div(chunks, widest - spare);
      return std::min(widest, round_up(ceil_div(chunks, tiles) + spare, 4));
    };

    // Narrow tiles let one block take all the rows. Narrower than two cache lines wastes
    // bandwidth, which small problems do not lack.
    const int64_t narrowest = plan.streaming || spare > 0 ? 16 : 2;
    const int64_t threads = plan.streaming ? kMaxThreads : kThreads / 2;
    int64_t across = tile_width(std::max(std::min(threads / lanes_beside(1), kThreads), narrowest));
    int64_t lanes = lanes_beside(across);
    // If that leaves each thread a long way to go, rows are cut into pieces instead.
    int64_t pieces = 1;
    if (wanted >= 4 * lanes && rows > (plan.streaming ? 32 : 8) * lanes) {
      across = tile_width(32);
      lanes = lanes_beside(across);
      const int64_t blocks =
          multiprocessors() * std::max<int64_t>(1, kMaxThreads / (across * lanes));
      pieces = std::clamp<int64_t>(blocks / (runs() * ceil_div(chunks, across - spare)), 1,
                                   ceil_div(rows, 8 * lanes));
    }
    cut(pieces, plan.fold);
    plan.lanes = static_cast<int>(lanes);
    plan.tile_chunks = static_cast<int>(across);
    plan.tile_columns = static_cast<int>(std::min(width, (across - spare) * per_chunk()));
    const Block block{{round_up(lanes * across, kWarpSize)},
                      lanes * (across * chunk_states + kChunkBytes)};
    const int64_t tiles = ceil_div(width, plan.tile_columns);
    plan.launch = launch_config(device, {runs() * tiles, plan.pieces}, {1}, block);
  }

  void strided() {
    plan.strategy = ReduceStrategy::kStrided;
    plan.partner.scaled = {};
    const bool run_is_finer = plan.outer.empty() || plan.run[0].src <= plan.outer[0].src;
    const int64_t lanes =
        run_is_finer || runs() < kWarpSize ? lanes_for(length(), 16, kThreads) : 1;
    cut(std::min(4 * busy_threads() / (runs() * lanes), length() / (32 * lanes)), 1);
    plan.lanes = static_cast<int>(lanes);
    const int64_t rows = kThreads / lanes;
    const bool has_many = runs() * lanes * plan.pieces >= busy_threads();
    plan.rows_per_block = static_cast<int>(has_many ? kStridedOutputs * rows : rows);
    plan.launch =
        launch_config(device, {runs(), plan.pieces}, {plan.rows_per_block}, {{lanes, rows}});
  }

 private:
  int element() const { return size_of(plan.type); }
  int per_chunk() const { return kChunkBytes / element(); }
  int64_t length() const { return element_count(plan.run); }
  int64_t runs() const { return element_count(plan.outer); }
  int64_t multiprocessors() const { return device.multiprocessors; }

  // The threads that keep memory busy when each has a few loads in flight.
  int64_t busy_threads() const { return resident_blocks(device, {{kThreads}}) * kThreads / 4; }

  bool starts_aligned() const {
    uint64_t bits = reinterpret_cast<uintptr_t>(plan.src);
    for (const Axis& axis : plan.outer) bits |= axis.src * element();
    return alignment_of(bits) == kChunkBytes;
  }

  // Threads for a run of `steps` loads: enough that each makes about `usual`, and more while the
  // device would be left idle.
  int64_t lanes_for(int64_t steps, int64_t usual, int64_t most) const {
    int64_t lanes = ceil_power_of_two(ceil_div(steps, usual));
    while (lanes < steps && lanes * runs() < busy_threads()) lanes *= 2;
    return std::min(lanes, most);
  }

  void cut(int64_t pieces, int64_t multiple) {
    pieces = std::max(std::min(pieces, device.max_grid.y / 2), ceil_div(length(), kMaxPieceLength));
    plan.piece_length = round_up(ceil_div(length(), pieces), multiple);
    plan.pieces = ceil_div(length(), plan.piece_length);
  }

  // Narrow ragged rows that follow each other are folded until they are whole chunks.
  void fold(int period) {
    const int64_t count = plan.columns.size;
    if (plan.run[0].src != count || period == 1 || count * period >= 64L * per_chunk()) return;
    plan.fold = period;
    while (count * plan.fold < 16L * per_chunk() && 16L * plan.fold < length()) plan.fold *= 2;
  }

  ReducePlan& plan;
  const Device& device;
};

}  // namespace

int64_t ReducePlan::workspace_bytes() const {
  return parts() == 1 ? 0 : outputs * parts() * state_bytes(op, type);
}

ReducePlan plan_reduce(ReduceProblem problem, const Device& device) {
  Axes& kept = problem.kept;
  Axes& reduced = problem.reduced;
  sort_axes(kept, &Axis::src);
  merge_axes(kept);
  if (problem.op != ReduceOp::kArgMax) sort_axes(reduced, &Axis::src);
  merge_axes(reduced);
  if (reduced.empty())
    reduced.push_back({1, kept.empty() || kept[0].src != 1 ? 1 : kept[0].size, 0});

  ReducePlan plan{.strategy = ReduceStrategy::kStrided,
                  .type = problem.type,
                  .op = problem.op,
                  .src = problem.src,
                  .outputs = element_count(kept),
                  .count = element_count(reduced),
                  .run = std::move(reduced),
                  .outer = std::move(kept),
                  .partner = std::move(problem.partner)};
  // The fast strategies read a partner only if it lies exactly as the input does.
  merge_axes(plan.partner.axes);
  const bool alone = plan.partner.data == nullptr;
  const bool alike = plan.op == ReduceOp::kSumOfProducts && plan.partner.lies_alike() &&
                     skew_of(plan.partner.data) == skew_of(plan.src);
  const bool has_rows = plan.run[0].src == 1;
  const bool has_columns = plan.run[0].src > 1 && !plan.outer.empty() && plan.outer[0].src == 1;
  // Ragged columns take a lane for each skew of their rows, and merging those must pay.
  const int skews = kChunkBytes / alignment_of(plan.run[0].src * size_of(plan.type));
  const bool too_short =
      has_columns && skews > 1 && plan.run[0].size < 4L * skews && plan.outer[0].size >= 64;
  // Each slab of columns takes a block, and starting many blocks for a few bytes each is slow.
  const bool too_small =
      has_columns && plan.outer[0].size * plan.run[0].size * size_of(plan.type) < kMinSlabBytes &&
      plan.outputs / plan.outer[0].size > resident_blocks(device, {{kWarpSize}});
  const bool vectorised = (alone || alike) && (has_rows || has_columns) && !too_short &&
                          !too_small &&
                          (plan.run.size() == 1 || plan.run[0].size >= kMinSegmentLength);

  // Partial results are numbered by output, then segment, then piece. The piece count is not known
  // until the strategy is, so it is multiplied in last.
  if (vectorised) {
    plan.segments = plan.count / plan.run[0].size;
    for (Axis& axis : plan.outer) axis.dst *= plan.segments;
    if (!has_rows) {
      plan.columns = plan.outer[0];
      plan.outer.erase(plan.outer.begin());
    }
    for (int64_t stride = 1; const Axis& axis : std::span(plan.run).subspan(1)) {
      plan.outer.push_back({axis.size, axis.src, std::exchange(stride, stride * axis.size)});
    }
    plan.run.resize(1);
    sort_axes(plan.outer, &Axis::src);
  }

  plan.streaming = plan.outputs * plan.count * size_of(plan.type) > device.cache_bytes / 5;
  Planner planner(plan, device);
  if (!vectorised) {
    planner.strided();
  } else if (has_rows && alone && planner.suits_staging()) {
    planner.staged();
  } else if (has_rows) {
    planner.rows();
  } else {
    planner.columns();
  }
  plan.columns.dst *= plan.pieces;
  for (Axis& axis : plan.outer) axis.dst *= plan.pieces;
  return plan;
}

std::ostream& operator<<(std::ostream& out, const ReducePlan& plan) {
  return out << "outer=" << plan.outer << " run=" << plan.run << " columns=" << plan.columns.size
             << " lanes=" << plan.lanes << " pieces=" << plan.pieces
             << " segments=" << plan.segments;
}

}  // namespace myops::plan
