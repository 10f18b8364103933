// The one place where kernels are launched.
#pragma once

#include <cuda_runtime.h>

#include "kernels/common/stream.h"
#include "plan/dry_run.h"

namespace myops::kernels {

// From sm_90 on, a kernel may start while the previous one in its stream is still finishing, which
// hides the launch and the index arithmetic. So EVERY block must call this before
// it first touches global memory, and must not read through __restrict__ or __ldg, which the
// compiler may move ahead of the call.
__device__ __forceinline__ void wait_for_stream() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Whether the device runs code in which wait_for_stream waits. Code that the driver compiles from
// an older architecture's PTX does not.
inline bool can_start_early(const plan::Device& device) {
  for (const int compiled : {__CUDA_ARCH_LIST__}) {
    if (compiled >= 900 && compiled == 10 * device.capability) return true;
  }
  return false;
}

inline dim3 to_dim3(const plan::Extent& extent) { return dim3(extent.x, extent.y, extent.z); }

// `strategy` and the printable `plan` are what torch_ops.explain reports.
template <class Plan, class... Parameters, class... Arguments>
void launch(const char* strategy, const Plan& plan, const plan::LaunchConfig& config,
            const Stream& stream, void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (plan::DryRun::takes(strategy, plan, config)) return;
  constexpr int kSharedBytesByDefault = 48 * 1024;
  if (config.block.shared_bytes > kSharedBytesByDefault)
    allow_all_shared_memory(reinterpret_cast<const void*>(kernel), stream.device);
  cudaLaunchAttribute early_start{};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t cuda_config{
      .gridDim = to_dim3(config.grid),
      .blockDim = to_dim3(config.block.threads),
      .dynamicSmemBytes = static_cast<size_t>(config.block.shared_bytes),
      .stream = stream.handle,
      .attrs = &early_start,
      .numAttrs = can_start_early(stream.device) ? 1U : 0U,
  };
  check_launch(cudaLaunchKernelEx(&cuda_config, kernel, arguments...), strategy);
}

}  // namespace myops::kernels
