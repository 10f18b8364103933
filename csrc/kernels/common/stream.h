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

// Throws if `status` is an error.
void check_launch(cudaError_t status, const char* strategy);

}  // namespace myops::kernels
