// Convolution on cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include <functional>
#include <iosfwd>

#include "plan/conv.h"

namespace myops::cudnn {

// Everything that decides which plan runs. All three tensors are dense, in the same format.
struct Problem {
  plan::ConvShape shape;  // padded evenly
  plan::ConvPass pass;
  plan::DType type;
  bool channels_last;
  int alignment;  // in bytes, of the least aligned tensor
  bool allow_tf32;
  bool deterministic;
  int device;

  auto operator<=>(const Problem&) const = default;
};

std::ostream& operator<<(std::ostream& out, const Problem& problem);

// The forward pass's tensors, or their gradients. The pass says which one is written.
struct Buffers {
  void* input;
  void* weight;
  void* output;
};

// Returns device memory that stays valid for the work queued before `convolve` returns.
using AllocateWorkspace = std::function<void*(int64_t bytes)>;

// Runs on the handle's stream, with a plan from a process-wide cache. Throws if no engine can.
void convolve(const Problem& problem, const Buffers& buffers, cudnnHandle_t handle,
              const AllocateWorkspace& allocate);

}  // namespace myops::cudnn
