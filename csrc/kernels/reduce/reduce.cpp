#include "kernels/reduce/reduce.h"

namespace myops::kernels {

void reduce(const plan::ReducePlan& plan, const ReduceBuffers& buffers, const Stream& stream) {
  switch (plan.strategy) {
    case plan::ReduceStrategy::kRows:
      reduce_rows(plan, buffers, stream);
      break;
    case plan::ReduceStrategy::kColumns:
      reduce_columns(plan, buffers, stream);
      break;
    case plan::ReduceStrategy::kStaged:
      reduce_staged(plan, buffers, stream);
      break;
    case plan::ReduceStrategy::kStrided:
      reduce_strided(plan, buffers, stream);
      break;
  }
  if (plan.parts() > 1) reduce_partials(plan, buffers, stream);
}

}  // namespace myops::kernels
