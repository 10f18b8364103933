// The resample engine: a linear map along each spatial axis.
//
// Four target rows make a group, which reads each of its source rows once. A group at one depth of
// one sample is a line. A block takes a region: some lines of some columns, for which it first
// works out the taps into tables in shared memory. It takes the lines in steps, and then the same
// region of further samples. Boxes and walks have no groups, and say what they do instead.
#pragma once

#include <optional>

#include "plan/box.h"
#include "plan/launch.h"
#include "plan/taps.h"

namespace myops::plan {

// Dense tensors of [outer][depth][height][width][inner].
struct Volumes {
  // Turns axes that change nothing into `inner` or `outer`, and makes the height one that does, if
  // that suits the layout.
  void simplify(bool lanes_along_inner);

  MYOPS_HOST_DEVICE int64_t source_size() const {
    return inner * depth.sources() * height.sources() * width.sources();
  }
  MYOPS_HOST_DEVICE int64_t target_size() const {
    return inner * depth.targets() * height.targets() * width.targets();
  }

  bool is_identity() const {
    return depth.rule.is_identity() && height.rule.is_identity() && width.rule.is_identity();
  }
  bool grows() const { return target_size() >= source_size(); }
  bool skips_sources() const;  // many of them

  int64_t outer;
  AxisMap depth;
  AxisMap height;
  AxisMap width;
  int64_t inner;
};

std::ostream& operator<<(std::ostream& out, const Volumes& volumes);

constexpr int element_bytes(std::optional<DType> type) { return type ? size_of(*type) : 1; }

struct ResampleProblem {
  int64_t source_bytes() const {
    return volumes.outer * volumes.source_size() * element_bytes(type);
  }

  // For blocks that each read their own share of the source.
  int64_t bytes_to_prefetch() const;

  Volumes volumes;
  std::optional<DType> type;  // or else uint8
  int alignment;              // of both tensors
};

enum class ResampleStrategy : uint8_t {
  kBoxes,   // a thread sums a few sources of equal weight, without tables
  kWalk,    // a thread with few taps walks down the rows
  kShrink,  // as staged, for slices of the channels in vectors
  kDirect,  // a thread combines rows and columns
  kStaged,  // threads combine rows into shared memory, then columns from there
  kPlain,   // a thread follows the rule for one target, for taps too many for tables
};

inline constexpr int kResampleThreads = 256;
inline constexpr int kGroupRows = 4;
inline constexpr int kStagedColumns = 4;  // that a thread combines the rows of
inline constexpr int kLineEntryBytes = 32;

inline constexpr int kRegisterTaps = 4;  // the most of a column that a thread keeps

// The elements that a direct thread takes of `inner`, where that allows it.
constexpr int resample_vector(int bytes) { return bytes == 1 ? 8 : kChunkBytes / bytes; }

// The samples, rows and columns that each kernel for boxes loads at once.
inline constexpr int kBoxKernels = 4;
MYOPS_HOST_DEVICE constexpr Box box_loads(int kernel, bool in_vectors) {
  if (kernel == 0) return {in_vectors ? 4 : 16, 1, 1, 1};
  if (kernel == 1) return {in_vectors ? 2 : 8, 1, 1, 2};
  if (kernel == 2) return {in_vectors ? 1 : 8, 1, 2, 2};
  return {in_vectors ? 1 : 8, 1, in_vectors ? 3 : 1, 3};
}

// Where a source column lies in a staged line. The gaps keep strided reads in different banks.
MYOPS_HOST_DEVICE int staged_place(int column) { return column + (column >> 3); }

// In bytes of shared memory.
struct TableOffsets {
  int copy;
  int lines;
  int row_weights;
  int row_offsets;
  int spans;
  int depth_weights;
  int column_weights;
  int staged_taps;
};

struct ResamplePlan {
  Volumes volumes;
  std::optional<DType> type;
  ResampleStrategy strategy = ResampleStrategy::kPlain;
  Box region = {};  // its height counts groups
  BoxIndexer<Divider<int>> regions = {};
  BoxIndexer<SmallDivider> lines = {};  // of a region, with a width of 1
  Box taps = {};                        // the most that a target has, or in height a group
  TableOffsets tables = {};
  int64_t source_size = 0;  // of a sample, as is the next
  int64_t target_size = 0;
  int64_t plane_pitch = 0;
  unsigned target_row_size = 0;

  int source_unit = 1;  // elements in one access, as is the next
  int target_unit = 1;
  int source_lanes = 0;  // that take a line; if direct, a pixel
  int target_lanes = 0;
  Divider<int> by_source_lanes = {};
  Divider<int> by_target_lanes = {};
  Divider<int> by_inner = {};
  SmallDivider by_period = {};
  int step_lines = 0;
  int step_period = 0;    // in lines; no step runs across a multiple of it
  int copied_rows = 0;    // of the source, that a step first copies to shared memory, if any
  int64_t row_pitch = 0;  // in elements, of the source or that copy
  int line_pitch = 0;

  int64_t prefetched_bytes = 0;  // from the start of the source, by all blocks in even shares
  bool keeps_depth = false;

  // For boxes, whose regions are single positions of a group of samples.
  int box_kernel = 0;
  float box_weight = 0;  // or else each target has its own

  // For walks, whose regions count strips in height and accesses in width.
  int strip_rows = 0;
  bool reads_ahead = false;

  // For shrinking, where several blocks share the channels of a region.
  int slices = 1;
  Divider<int> by_slices = {};
  Divider<int> by_line_pitch = {};

  LaunchConfig launch = {};
};

std::ostream& operator<<(std::ostream& out, const ResamplePlan& plan);

ResamplePlan plan_resample(ResampleProblem problem, const Device& device);

// Each is empty unless its strategy takes the problem, and tables would not be faster.
std::optional<ResamplePlan> plan_boxes(const ResampleProblem& problem, const Device& device);
std::optional<ResamplePlan> plan_walk(const ResampleProblem& problem, const Device& device);

}  // namespace myops::plan
