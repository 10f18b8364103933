#pragma once

#include "kernels/common/stream.h"
#include "plan/dtype.h"
#include "plan/slabs.h"

namespace myops::kernels {

// The gradient of reducing each slab's rows away.
struct Spread {
  plan::Slabs shape;
  plan::DType type;
  const void* values;        // [slabs][columns], contiguous
  const int64_t* positions;  // the same shape: the row that takes each value. Null for a mean
  void* dst;                 // 16-byte aligned
};

void spread(const Spread& problem, const Stream& stream);

}  // namespace myops::kernels
