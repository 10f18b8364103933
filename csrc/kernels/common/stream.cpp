#include "kernels/common/stream.h"

#include <stdexcept>
#include <string>

namespace myops::kernels {

plan::Device describe_device(const cudaDeviceProp& properties) {
  return {
      .capability = 10 * properties.major + properties.minor,
      .multiprocessors = properties.multiProcessorCount,
      .threads_per_multiprocessor = properties.maxThreadsPerMultiProcessor,
      .blocks_per_multiprocessor = properties.maxBlocksPerMultiProcessor,
      .registers_per_multiprocessor = properties.regsPerMultiprocessor,
      .shared_bytes_per_multiprocessor =
          static_cast<int64_t>(properties.sharedMemPerMultiprocessor),
      .shared_bytes_per_block = static_cast<int64_t>(properties.sharedMemPerBlockOptin),
      .threads_per_block = properties.maxThreadsPerBlock,
      .cache_bytes = properties.l2CacheSize,
      .max_grid = {properties.maxGridSize[0], properties.maxGridSize[1], properties.maxGridSize[2]},
  };
}

void allow_all_shared_memory(const void* kernel, const plan::Device& device) {
  check_launch(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    static_cast<int>(device.shared_bytes_per_block)),
               "a kernel with much shared memory");
}

void check_launch(cudaError_t status, const char* strategy) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or torch's next check would report this failure as its own
  throw std::runtime_error(std::string("myops: launching ") + strategy +
                           " failed: " + cudaGetErrorString(status));
}

}  // namespace myops::kernels
