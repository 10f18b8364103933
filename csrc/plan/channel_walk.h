// A pass over a dense tensor in which each thread stays with the same channels. threadIdx.x runs
// across them, if they are innermost, and threadIdx.y and the grid's y over everything else. So a
// thread keeps its channels' constants and totals in registers.
#pragma once

#include "plan/arithmetic.h"
#include "plan/dtype.h"
#include "plan/launch.h"
#include "plan/slabs.h"

namespace myops::plan {

inline constexpr int kWalkThreads = 256;

struct ChannelWalk {
  MYOPS_HOST_DEVICE bool channels_last() const { return shape.columns == 1; }

  Slabs shape;    // [outer][channels][inner]; channels last has an inner size of 1
  int vector;     // elements that a thread takes at once: a chunk, half of one, or just one
  int64_t items;  // vectors of one channel, or rows
  int64_t run;    // vectors that follow each other in one channel
  Divider<int64_t> by_run;
  LaunchConfig launch;  // its y counts the partial totals of a channel
};

// `skews` has those of all the tensors OR-ed together.
ChannelWalk plan_channel_walk(Slabs shape, DType type, int skews, int registers_per_thread,
                              const Device& device);

}  // namespace myops::plan
