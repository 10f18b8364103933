// Declares the namespace. Each family adds its operators in a fragment of its own.
#include "ops/common/operator.h"

namespace myops::ops {

void refuse_gpu(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK(false, op.operator_name().name,
              ": got a CUDA tensor, but myops was built for the CPU only, because the build found "
              "no nvcc or a torch without CUDA. Install it again with nvcc on the path");
}

TORCH_LIBRARY(myops, library) {}

}  // namespace myops::ops
