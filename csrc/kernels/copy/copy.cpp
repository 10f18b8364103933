#include "kernels/copy/copy.h"

#include <utility>

namespace myops::kernels {

void copy(plan::CopyProblem problem, const Stream& stream) {
  const auto plan = plan::plan_copy(std::move(problem), plan::gpu_copy_policy(stream.device));
  if (plan.tiled()) {
    copy_tiled(plan, stream);
  } else {
    copy_direct(plan, stream);
  }
}

}  // namespace myops::kernels
