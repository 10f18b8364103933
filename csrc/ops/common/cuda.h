// The bridge from tensors to the torch-free CUDA kernels.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include "kernels/common/stream.h"
#include "ops/common/operator.h"
#include "plan/reduce.h"
#include "plan/slabs.h"

namespace myops::ops {

// While this lives, a tensor's device is the current one.
class OnDevice {
 public:
  explicit OnDevice(const Tensor& tensor);

  const kernels::Stream& stream() const { return stream_; }

 private:
  c10::cuda::CUDAGuard guard_;
  kernels::Stream stream_;
};

// Null for an undefined tensor.
inline void* pointer(const Tensor& tensor) {
  return tensor.defined() ? const_cast<void*>(tensor.const_data_ptr()) : nullptr;
}

// A dense tensor as [outer][channels][inner].
plan::Slabs channel_slabs(const Tensor& dense, bool channels_last);

// Scratch memory from torch's allocator, for work queued on the current stream.
c10::DataPtr allocate_workspace(int64_t bytes);

// Reduces `x` over the dimensions marked in `reduced`, into `values`, in x's dtype or from 16 bits
// in float32. That is dense in any order and, dimensions of size 1 aside, has the others of x.
// `positions` is the same but int64, and defined only for kArgMax.
// Returns whether it wrote the scaled copy that the partner asks for.
bool reduce_on_gpu(plan::ReduceOp op, const Tensor& x, const std::vector<bool>& reduced,
                   const Tensor& values, const Tensor& positions = {}, plan::Partner partner = {});

}  // namespace myops::ops
