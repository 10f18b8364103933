// The max-window engine: maxima of windows, and moving values to and from where they were found.
//
// A position is either a flat index into its sample's plane, as int64, or one byte that numbers
// the taps of its window, width fastest.
#pragma once

#include "plan/resample.h"

namespace myops::plan {

enum class Positions : uint8_t { kNone, kTaps, kIndices };

inline constexpr int kMaxTapsInByte = 256;
inline constexpr int kWindowThreads = 256;
inline constexpr int kScatterOutputs = 6;  // that a thread holds

// Its maps are not transposed.
struct WindowProblem {
  Volumes volumes;
  DType type;
  Positions positions;
  int alignment;  // in elements, of all the tensors
};

// Threads take items: a vector of `inner`, at one column of a few rows.
struct WindowPlan {
  MYOPS_HOST_DEVICE Box taps() const {
    return {1, volumes.depth.rule.window.taps, volumes.height.rule.window.taps,
            volumes.width.rule.window.taps};
  }

  Volumes volumes;
  DType type;
  Positions positions;
  int64_t index_pitch[3] = {};  // of each axis in a flat index
  int vector = 1;
  int vectors = 1;
  int rows = 1;  // of an item
  int columns = 1;
  int column_unit = 0;  // that one access to a plane takes
  int block_items = kWindowThreads;
  int threads = 0;  // of a block, if fewer than its items
  bool by_planes = false;
  int staged_input_bytes = 0;  // if planes that are not aligned go by way of shared memory
  int staged_output_bytes = 0;
  int shared_bytes = 0;
  int64_t input_bytes = 0;  // of one launch, as is the next
  int64_t output_bytes = 0;
  int shape = -1;  // in kWindowShapes, or none
  Divider<int> by_vectors = {};
  Divider<int> by_dilation[3] = {};
  BoxIndexer<Divider<int>> by_taps = {};
  BoxIndexer<Divider<int>> items = {};  // of one launch
};

std::ostream& operator<<(std::ostream& out, const WindowPlan& plan);

inline constexpr int kPlaneColumns = 4;  // of an item in planes

// A window without dilation that has kernels of its own.
struct WindowShape {
  MYOPS_HOST_DEVICE constexpr int row_stride() const { return height == 1 ? 1 : stride; }

  // The sizes of items.
  MYOPS_HOST_DEVICE constexpr int output_rows(bool planar) const {
    return planar || stride == 1 ? 4 : 2;
  }
  MYOPS_HOST_DEVICE constexpr int output_pixels(bool with_positions) const {
    return stride == 1 && !with_positions ? 2 : 1;
  }
  MYOPS_HOST_DEVICE constexpr int input_rows(bool planar) const {
    return planar ? 8 : (stride == 1 ? 4 : stride);
  }
  MYOPS_HOST_DEVICE constexpr int input_columns(bool planar) const {
    return planar ? kPlaneColumns : stride;
  }

  int height;
  int width;
  int stride;
  int padding;  // along the width, which matters only where planes are read in vectors
};

inline constexpr WindowShape kWindowShapes[] = {{2, 2, 2, 0}, {3, 3, 2, 1}, {3, 3, 1, 1},
                                                {5, 5, 1, 2}, {3, 3, 2, 0}, {1, 2, 2, 0},
                                                {1, 3, 2, 1}, {1, 3, 1, 1}};
inline constexpr int kPixelShapes = 4;  // the first so many also serve channels last

inline constexpr int kUnpoolRows = 4;  // of an item, for any window, as is the next
inline constexpr int kScalarRows = 4;  // for maxima that are not found in vectors

// Items are outputs for the first two, and inputs for the last.
WindowPlan plan_window_maxima(const WindowProblem& problem);
WindowPlan plan_window_pick(const WindowProblem& problem);
WindowPlan plan_window_unpool(const WindowProblem& problem);

// Unpooling for the other windows and widths of planes. A block takes a contiguous tile of the
// input, and adds into it the outputs whose windows extend over it. It does so in turns, one for
// each colour, and no two windows of a colour overlap.
struct ScatterPlan {
  WindowPlan window;
  Box tile = {};                        // its samples are planes
  BoxIndexer<Divider<int>> tiles = {};  // of one plane
  BoxIndexer<SmallDivider> outputs = {};
  BoxIndexer<SmallDivider> colours = {};
  LaunchConfig launch = {};
};

std::optional<ScatterPlan> plan_window_scatter(const WindowProblem& problem, const Device& device);

}  // namespace myops::plan
