// The one launch configuration: every kernel's grid and block come from here.
#pragma once

#include <cstdint>

namespace myops::plan {

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpgroupSize = 128;

// Counts along one, two or three dimensions.
struct Extent {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;

  int64_t count() const { return x * y * z; }
};

// What plans know of a GPU.
struct Device {
  int capability;  // 90 for sm_90
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int registers_per_multiprocessor;
  int64_t shared_bytes_per_multiprocessor;
  int64_t shared_bytes_per_block;
  int threads_per_block;
  int64_t cache_bytes;
  Extent max_grid;
};

// What one block of a kernel occupies.
struct Block {
  Extent threads;
  int64_t shared_bytes = 0;
  int registers_per_thread = 32;
};

struct LaunchConfig {
  Extent grid;
  Block block;
};

// How many such blocks the whole device runs at once.
int64_t resident_blocks(const Device& device, const Block& block);

// Covers `work` items with blocks that take `per_block` items each. Counts that can be large belong
// in x, which holds 2^31 - 1 blocks. Throws if the device cannot run the result.
LaunchConfig launch_config(const Device& device, Extent work, Extent per_block, const Block& block);

}  // namespace myops::plan
