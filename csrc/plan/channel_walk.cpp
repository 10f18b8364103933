#include "plan/channel_walk.h"

#include <algorithm>

namespace myops::plan {

ChannelWalk plan_channel_walk(Slabs shape, DType type, int skews, int registers_per_thread,
                              const Device& device) {
  const bool channels_last = shape.columns == 1;
  const int element = size_of(type);
  const int bytes = alignment_of((channels_last ? shape.rows : shape.columns) * element | skews);
  const int vector = bytes >= kChunkBytes / 2 ? bytes / element : 1;
  const int64_t vectors = channels_last ? shape.rows / vector : shape.rows;
  const int64_t tiles = channels_last ? ceil_div<int64_t>(vectors, 64) : vectors;
  const int64_t across = ceil_div(vectors, tiles);
  const Block block{{across, floor_power_of_two(kWalkThreads / across)}, 0, registers_per_thread};
  const int64_t run = ceil_div(shape.columns, vector);
  const int64_t items = shape.slabs * run;
  // One wave of blocks that interleave, or several if the channels alone nearly make one.
  const int64_t resident = resident_blocks(device, block);
  const int64_t wanted = 8 * tiles < resident ? resident / tiles : ceil_div(4 * resident, tiles);
  const int64_t pieces = std::clamp<int64_t>(items / (4 * block.threads.y), 1, wanted);
  return {shape,
          vector,
          items,
          run,
          Divider<int64_t>(run),
          launch_config(device, {tiles, pieces}, {1}, block)};
}

}  // namespace myops::plan
