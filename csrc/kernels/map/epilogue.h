#pragma once

#include "kernels/common/stream.h"
#include "plan/activation.h"
#include "plan/dtype.h"
#include "plan/slabs.h"

namespace myops::kernels {

// data = activation(data + bias + residual), in place and in one pass.
struct Epilogue {
  plan::Slabs shape;  // [outer][channels][inner]; channels last has an inner size of 1
  plan::DType type;
  plan::Activation activation;
  double slope;
  const void* bias;      // contiguous, or null
  const void* residual;  // laid out as `data` is, or null
  void* data;            // 16-byte aligned, as `residual` is
};

void apply_epilogue(const Epilogue& problem, const Stream& stream);

}  // namespace myops::kernels
