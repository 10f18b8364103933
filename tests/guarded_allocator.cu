// An allocator for torch that fills each tensor and a margin on both sides with bytes of all ones,
// which are NaN in every floating type. Freeing counts the bytes of the margins that have changed.
#include <cuda_runtime.h>

namespace {

constexpr size_t kMargin = 512;

__device__ int damaged_bytes;

__global__ void check_margins(const unsigned char* data, size_t size) {
  if ((data - kMargin)[threadIdx.x] != 0xff || data[size + threadIdx.x] != 0xff)
    atomicAdd(&damaged_bytes, 1);
}

}  // namespace

extern "C" void* guarded_allocate(size_t size, int /*device*/, cudaStream_t stream) {
  char* block = nullptr;
  if (size == 0 || cudaMallocAsync(&block, size + 2 * kMargin, stream) != cudaSuccess)
    return nullptr;
  cudaMemsetAsync(block, 0xff, size + 2 * kMargin, stream);
  return block + kMargin;
}

extern "C" void guarded_free(unsigned char* data, size_t size, int /*device*/,
                             cudaStream_t stream) {
  if (data == nullptr) return;
  check_margins<<<1, kMargin, 0, stream>>>(data, size);
  cudaFreeAsync(data - kMargin, stream);
}

// Also keeps the pool from returning its memory at every synchronisation.
extern "C" int count_damaged_bytes() {
  cudaMemPool_t pool = nullptr;
  unsigned long long kept = 1ULL << 30;
  cudaDeviceGetDefaultMemPool(&pool, 0);
  cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept);
  int count = 0;
  return cudaMemcpyFromSymbol(&count, damaged_bytes, sizeof(count)) == cudaSuccess ? count : -1;
}
