// The reduce engine's plan.
//
// Kernels reduce one run of equally spaced elements. A long run is cut into pieces, and any further
// reduced axes repeat it as segments. When that leaves several parts for each output, the kernel
// writes partial results and a second one combines them in a fixed order.
#pragma once

#include <cstdint>
#include <iosfwd>

#include "plan/axes.h"
#include "plan/dtype.h"
#include "plan/launch.h"

namespace myops::plan {

enum class ReduceOp : uint8_t {
  kSum,
  kMean,
  kSumOfProducts,  // with a partner, as is the next
  kSumOfQuotients,
  kIntegerSum,  // of int64, planned as float64
  kMax,
  kArgMax,  // the maximum and the position of its first occurrence
};

// A by-product of reading the input: each element times, or over, the factor of its output.
struct Scaled {
  void* data = nullptr;  // laid out and aligned as the input is
  const void* factors = nullptr;
  bool divides = false;
};

// A second operand. `axes` takes an offset in the first, which is dense, to one in this.
struct Partner {
  // Exactly as the first does, once the axes are merged.
  bool lies_alike() const { return axes.size() == 1 && axes[0].src == 1; }

  const void* data = nullptr;
  Axes axes = {};
  Scaled scaled = {};  // a plan whose kernel cannot write it leaves it out
};

struct ReduceProblem {
  Axes kept;     // with input strides in `src` and dense output strides in `dst`, in elements
  Axes reduced;  // innermost first, which is the order that positions count in; not empty
  DType type;
  ReduceOp op;
  const void* src;
  Partner partner = {};
};

enum class ReduceStrategy : uint8_t {
  kRows,     // the run is contiguous
  kColumns,  // a kept axis is contiguous
  kStaged,   // the input is dense, in rows too short and ragged to be read one by one
  kStrided,  // nothing is contiguous
};

inline constexpr int kStridedOutputs = 4;  // that a thread takes, if there are enough

struct ReducePlan {
  ReduceStrategy strategy;
  DType type;
  ReduceOp op;
  const void* src;
  int64_t outputs;
  int64_t count;  // elements behind each output

  Axes run;                  // one axis, except under kStrided
  Axis columns = {1, 0, 0};  // the contiguous kept axis, under kColumns
  Axes outer;                // every other axis; here and above, `dst` counts partial results
  int64_t piece_length = 0;
  int64_t pieces = 1;
  int64_t segments = 1;

  bool streaming = false;  // whether the input is too large to be worth keeping in cache
  int lanes = 1;           // threads that share one run
  int rows_per_block = 0;  // kStaged and kStrided
  int fold = 1;            // kColumns: consecutive rows read as one wider row
  int tile_chunks = 0;     // kColumns: threads across a tile
  int tile_columns = 0;    // kColumns: columns that a tile reduces
  Partner partner = {};
  LaunchConfig launch = {};

  int64_t parts() const { return segments * pieces; }
  int64_t workspace_bytes() const;
};

// Bytes in one running or partial result.
constexpr int state_bytes(ReduceOp op, DType type) {
  const int value = type == DType::kFloat64 ? 8 : 4;
  if (op == ReduceOp::kArgMax) return 2 * value;
  return op != ReduceOp::kMax && type == DType::kFloat32 ? 8 : value;
}

ReducePlan plan_reduce(ReduceProblem problem, const Device& device);

std::ostream& operator<<(std::ostream& out, const ReducePlan& plan);

}  // namespace myops::plan
