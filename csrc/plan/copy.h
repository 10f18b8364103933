// The copy engine's plan, which drives both the CUDA and the CPU kernels.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <vector>

#include "plan/axes.h"
#include "plan/dtype.h"
#include "plan/launch.h"

namespace myops::plan {

struct Conversion {
  DType from;
  DType to;
};

struct CopyProblem {
  Axes axes;          // in any order, with strides in elements; not empty of elements
  int element_bytes;  // of the source
  std::optional<Conversion> conversion;
  const void* src;
  void* dst;
};

struct CopyPolicy {
  int64_t tile_bytes;        // what a tile grows towards; it can reach twice this
  int64_t min_tile_bytes;    // small problems shrink their tiles this far ...
  int64_t min_tiles;         // ... to have this many
  int64_t direct_bytes;      // problems up to this size are not worth tiling
  int64_t direct_row_bytes;  // nor are rows this long that are contiguous on both sides ...
  int direct_unit;           // ... if they move in units this wide
  bool whole_sectors;        // whether full-sized tiles overlap rather than split a sector
};

// 16 KiB gives both sides runs of 128 to 256 bytes, which reach the memory's full rate, and leaves
// room for as many blocks as a multiprocessor has threads for.
constexpr CopyPolicy gpu_copy_policy(const Device& device) {
  return {.tile_bytes = 16384,
          .min_tile_bytes = 2048,
          .min_tiles = 4 * int64_t{device.multiprocessors},
          .direct_bytes = 65536,
          .direct_row_bytes = 128,
          .direct_unit = kChunkBytes,
          .whole_sectors = true};
}

// A tile's source and destination fit the first-level cache together.
inline constexpr CopyPolicy kCpuCopyPolicy{.tile_bytes = 16384,
                                           .min_tile_bytes = 16384,
                                           .min_tiles = 1,
                                           .direct_bytes = 0,
                                           .direct_row_bytes = 128,
                                           .direct_unit = 1,
                                           .whole_sectors = false};

struct CopyPlan {
  Axes axes;  // merged and in destination order; sizes count units, strides are in bytes
  int src_unit;
  int dst_unit;
  std::optional<Conversion> conversion;
  // A tile's extent along each axis; at most two axes are cut. Empty for a direct copy.
  std::vector<int64_t> tile;
  // How far neighbouring tiles overlap along the first cut axis. Where destination rows are ragged
  // this puts every sector wholly inside some tile, so no sector is written in two halves.
  int64_t halo = 0;
  const char* src;
  char* dst;

  bool tiled() const { return !tile.empty(); }
  int first_cut() const;  // the number of axes if the tile spans them all
  int64_t step(int axis) const { return tile[axis] - (axis == first_cut() ? halo : 0); }
};

CopyPlan plan_copy(CopyProblem problem, const CopyPolicy& policy);

std::ostream& operator<<(std::ostream& out, const CopyPlan& plan);

// Where each tile starts. The last tile of a cut axis is moved back to end with the axis, so every
// tile is whole and kernels need no bounds checks; the overlap is written twice, with equal bytes.
class TileGrid {
 public:
  explicit TileGrid(const CopyPlan& plan);

  int64_t count() const { return count_; }

  struct Tile {
    Offsets origin;
    bool first;  // along the first cut axis
    bool last;
  };

  MYOPS_HOST_DEVICE Tile tile(int number) const {
    Tile tile{locate_(number), false, false};
    for (int i = 0; i < 2; ++i) {
      const Cut& cut = cuts_[i];
      const int outer = cut.divider.divide(number);
      const int along = number - outer * cut.tiles;
      if (along == cut.tiles - 1) {
        tile.origin.src -= cut.overlap.src;
        tile.origin.dst -= cut.overlap.dst;
      }
      if (i == 0) tile = {tile.origin, along == 0, along == cut.tiles - 1};
      number = outer;
    }
    return tile;
  }

 private:
  struct Cut {
    Divider<int> divider;
    int tiles = 1;
    Offsets overlap = {};
  };
  int64_t count_;
  Cut cuts_[2];
  Indexer<int> locate_;
};

}  // namespace myops::plan
