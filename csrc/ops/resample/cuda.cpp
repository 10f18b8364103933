// Resampling on the GPU.
#include "ops/common/cuda.h"

#include "kernels/resample/resample.h"
#include "ops/common/types.h"
#include "ops/resample/resample.h"
#include "plan/cache.h"

namespace myops::ops {
namespace {

// Planning takes as long as the rest of a small call.
void engine(const plan::Volumes& volumes, const Tensor& source, const Tensor& target) {
  const OnDevice device(source);
  const int alignment = plan::alignment_of(plan::skew_of(source.const_data_ptr()));
  const std::tuple key(volumes.outer, volumes.inner, source.get_device(), source.scalar_type(),
                       alignment, volumes.width.transposed, volumes.width.rule.key(),
                       volumes.height.rule.key(), volumes.depth.rule.key());
  static plan::Cache<std::remove_const_t<decltype(key)>, const plan::ResamplePlan> cache(1024);
  auto plan = cache.find(key);
  if (!plan) {
    plan = cache.put(key, std::make_shared<const plan::ResamplePlan>(plan::plan_resample(
                              {volumes, float_type(source), alignment}, device.stream().device)));
  }
  kernels::resample(*plan, source.const_data_ptr(), target.mutable_data_ptr(), device.stream());
}

Tensor on_gpu(const Resample& resample) { return resample_with(engine, resample); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement<resample_kernel<on_gpu>>(library, "_resample", {Key::CUDA});
}

}  // namespace myops::ops
