// Descriptors for the tensor memory accelerator, over channels-last tensors of 16-bit values.
#pragma once

#include <cuda.h>

#include "plan/conv_gemm.h"

namespace myops::kernels {

// One tap of a tile's pixels, by a stage's channels. Whatever lies outside the input reads as zero.
CUtensorMap pixel_map(const plan::GemmConvPlan& plan, void* x);

// One tap of a tile's filters, by a stage's channels.
CUtensorMap filter_map(const plan::GemmConvPlan& plan, void* weight);

}  // namespace myops::kernels
