#include "ops/common/cuda.h"

#include "kernels/copy/copy.h"
#include "ops/copy/copy.h"

namespace myops::ops {

void copy_on_gpu(plan::CopyProblem problem, const Tensor& dst) {
  const OnDevice device(dst);
  kernels::copy(std::move(problem), device.stream());
}

}  // namespace myops::ops
