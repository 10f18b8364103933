// Bringing data to the L2 cache, which keeps the memory busy without holding registers.
#pragma once

#include "kernels/common/chunk.cuh"

namespace myops::kernels {

__device__ __forceinline__ void prefetch_sector(const void* global) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

// The whole chunks of a run, from sm_90 on.
__device__ __forceinline__ void prefetch_run(const void* global, int64_t bytes) {
#if __CUDA_ARCH__ >= 900
  constexpr int64_t kMost = 1 << 17;  // more, from every block at once, would not stay in the cache
  const RunParts<char> parts(global, min(bytes, kMost));
  if (parts.body > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                     static_cast<const char*>(global) + parts.head),
                 "r"(parts.body));
#endif
}

// For a kernel whose blocks read a tensor in order and in even shares: asks for the share of the
// block that is `ahead` of this one.
__device__ __forceinline__ void prefetch_share(const void* tensor, int64_t bytes, int ahead = 0) {
  if (threadIdx.x > 0 || bytes == 0) return;
  const auto start = [&](unsigned block) {
    return min(static_cast<int64_t>(__fdividef(bytes, gridDim.x) * block) & -kChunkBytes, bytes);
  };
  const int64_t first = start(blockIdx.x + ahead);
  prefetch_run(static_cast<const char*>(tensor) + first, start(blockIdx.x + ahead + 1) - first);
}

}  // namespace myops::kernels
