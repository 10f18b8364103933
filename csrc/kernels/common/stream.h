#pragma once

#include <cuda_runtime_api.h>

#include "plan/launch.h"

namespace myops::kernels {

// Where kernels run: a stream of the current device.
struct Stream {
  cudaStream_t handle;
  plan::Device device;
};

plan::Device describe_device(const cudaDeviceProp& properties);

// Lets a kernel take as much dynamic shared memory as a block can have.
void allow_all_shared_memory(const void* kernel, const plan::Device& device);

// Throws if `status` is an error.
void check_launch(cudaError_t status, const char* strategy);

}  // namespace myops::kernels
