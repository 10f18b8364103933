// Resizing and average pooling, and their gradients.
#pragma once

#include "kernels/common/stream.h"
#include "plan/resample.h"

namespace myops::kernels {

void resample(const plan::ResamplePlan& plan, const void* source, void* target,
              const Stream& stream);

// The strategies that it chooses between.
void resample_boxes(const plan::ResamplePlan& plan, const void* source, void* target,
                    const Stream& stream);
void resample_walk(const plan::ResamplePlan& plan, const void* source, void* target,
                   const Stream& stream);
void resample_shrink(const plan::ResamplePlan& plan, const void* source, void* target,
                     const Stream& stream);
void resample_direct(const plan::ResamplePlan& plan, const void* source, void* target,
                     const Stream& stream);
void resample_staged(const plan::ResamplePlan& plan, const void* source, void* target,
                     const Stream& stream);
void resample_plain(const plan::ResamplePlan& plan, const void* source, void* target,
                    const Stream& stream);

}  // namespace myops::kernels
