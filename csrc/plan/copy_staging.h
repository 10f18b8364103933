// How a tile of a copy lies in shared memory, and how threads find their way through it.
//
// Each side of global memory sees the tile as rows of one contiguous run each. Shared memory holds
// the source rows, with strides that equal the source's modulo 16. So every aligned source chunk
// lands on an aligned chunk, whatever the tensor's own alignment, and a unit's place stays a linear
// function of its index.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/copy.h"
#include "plan/launch.h"

namespace myops::plan {

// Positions in a tile must stay within what SmallDivider handles.
inline constexpr int64_t kMaxStagedBytes = 45 << 10;
inline constexpr int kMaxTileAxes = 16;
inline constexpr int kMaxRunAxes = 4;
inline constexpr int kMaxTileThreads = 512;

// The axes along which the source moves, smallest stride first.
std::vector<int> source_order(const Axes& axes);

struct Staging {
  int run_axes;  // how many leading axes of the source order make up a row
  int64_t run_bytes;
  bool aligned;  // whether every row of every tile starts a chunk
  int64_t bytes;
  int64_t strides[kMaxAxes];  // in shared memory, for each axis of the plan
};

Staging stage(const CopyPlan& plan, const std::vector<int>& src_order);

// Where the rows of one side start, in the manner of Indexer.
class TileRows {
 public:
  struct Start {
    int64_t global;
    int shared;
  };

  TileRows() = default;
  explicit TileRows(const Axes& rows);  // `src` is the global stride and `dst` the shared one

  MYOPS_HOST_DEVICE Start operator()(int row) const {
    Start start{row * terms_[0].global, row * terms_[0].shared};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int i = 1; i < rank_; ++i) {
      row = terms_[i].previous_size.divide(row);
      start.global += row * terms_[i].global;
      start.shared += row * terms_[i].shared;
    }
    return start;
  }

 private:
  struct Term {
    SmallDivider previous_size;
    int shared;
    int64_t global;
  };
  int rank_ = 0;
  Term terms_[kMaxTileAxes] = {};
};

// Work items numbered row by row.
struct RowItems {
  struct Place {
    int row;
    int item;
  };

  RowItems() = default;
  RowItems(int64_t rows, int64_t items_per_row);

  MYOPS_HOST_DEVICE Place operator[](int index) const {
    const int row = divider.divide(index);
    return {row, index - row * per_row};
  }

  int count = 0;
  int per_row = 0;
  SmallDivider divider;
};

// Where the units of a destination run lie in shared memory.
struct RunMap {
  template <int kAxes>
  MYOPS_HOST_DEVICE int offset(int unit) const {
    int total = unit * steps[0];
    for (int i = 1; i < kAxes; ++i) total += inner_sizes[i - 1].divide(unit) * steps[i];
    return total;
  }

  int axes = 0;
  int units = 1;
  int steps[kMaxRunAxes] = {};
  SmallDivider inner_sizes[kMaxRunAxes - 1];
};

// Permutes the eight chunks of each 128-byte line, to spread a warp's gathers over the banks.
struct Swizzle {
  MYOPS_HOST_DEVICE int operator()(int offset) const { return offset ^ ((offset >> shift) & 0x70); }

  int shift = 16;  // past every offset: no permutation
};

// Single bytes are gathered a word at a time, and each quarter of a warp starts at another word.
// Lanes whose chunks are a multiple of 16 bytes apart would otherwise share just eight banks.
MYOPS_HOST_DEVICE int first_word(unsigned thread) { return static_cast<int>(thread / 8 % 4); }

// Everything the tiled kernel needs.
struct TiledCopy {
  explicit TiledCopy(const CopyPlan& plan);

  Block block(const CopyPlan& plan) const;

  RowItems loads;   // chunks that cover a source row
  RowItems stores;  // whole chunks of a destination row
  RowItems edges;   // units before and after those
  int src_run_bytes;
  int shared_bytes;
  int granule;       // destination rows are written in whole aligned pieces of this size
  bool overlapping;  // whether other tiles write what that leaves out, except at a row's true ends
  RunMap dst_run;
  Swizzle swizzle;
  TileRows src_rows;
  TileRows dst_rows;
  TileGrid grid;
};

}  // namespace myops::plan
