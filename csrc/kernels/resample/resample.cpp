#include "kernels/resample/resample.h"

namespace myops::kernels {

void resample(const plan::ResamplePlan& plan, const void* source, void* target,
              const Stream& stream) {
  switch (plan.strategy) {
    case plan::ResampleStrategy::kBoxes:
      return resample_boxes(plan, source, target, stream);
    case plan::ResampleStrategy::kWalk:
      return resample_walk(plan, source, target, stream);
    case plan::ResampleStrategy::kShrink:
      return resample_shrink(plan, source, target, stream);
    case plan::ResampleStrategy::kDirect:
      return resample_direct(plan, source, target, stream);
    case plan::ResampleStrategy::kStaged:
      return resample_staged(plan, source, target, stream);
    case plan::ResampleStrategy::kPlain:
      return resample_plain(plan, source, target, stream);
  }
}

}  // namespace myops::kernels
