#pragma once

#include "kernels/common/stream.h"
#include "plan/copy.h"

namespace myops::kernels {

// Copies between two strided layouts that share no memory.
void copy(plan::CopyProblem problem, const Stream& stream);

// The strategies that `copy` chooses between.
void copy_direct(const plan::CopyPlan& plan, const Stream& stream);
void copy_tiled(const plan::CopyPlan& plan, const Stream& stream);

}  // namespace myops::kernels
