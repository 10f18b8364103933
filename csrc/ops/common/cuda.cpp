#include "ops/common/cuda.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "kernels/reduce/reduce.h"
#include "ops/common/types.h"

namespace myops::ops {

OnDevice::OnDevice(const Tensor& tensor)
    : guard_(tensor.device()),
      stream_{c10::cuda::getCurrentCUDAStream(),
              kernels::describe_device(*at::cuda::getDeviceProperties(tensor.device().index()))} {}

plan::Slabs channel_slabs(const Tensor& dense, bool channels_last) {
  const int64_t channels = dense.size(1);
  const int64_t outer = channels_last ? dense.numel() / channels : dense.size(0);
  return {outer, channels, dense.numel() / (outer * channels)};
}

c10::DataPtr allocate_workspace(int64_t bytes) {
  return bytes == 0 ? c10::DataPtr() : c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
}

bool reduce_on_gpu(plan::ReduceOp op, const Tensor& x, const std::vector<bool>& reduced,
                   const Tensor& values, const Tensor& positions, plan::Partner partner) {
  if (values.numel() == 0) return false;
  if (x.numel() == 0) {
    values.fill_(op == plan::ReduceOp::kMean ? std::numeric_limits<double>::quiet_NaN() : 0);
    return false;
  }
  const plan::DType type =
      op == plan::ReduceOp::kIntegerSum ? plan::DType::kFloat64 : check_float("reduce", "x", x);
  plan::ReduceProblem problem{{}, {}, type, op, x.const_data_ptr(), std::move(partner)};
  int64_t place = values.dim();
  for (int64_t dim = x.dim() - 1; dim >= 0; --dim) {
    if (reduced[dim]) {
      problem.reduced.push_back({x.size(dim), x.stride(dim), 0});
    } else if (x.size(dim) > 1) {
      for (--place; values.size(place) == 1;) --place;
      problem.kept.push_back({x.size(dim), x.stride(dim), values.stride(place)});
    }
  }
  const OnDevice device(x);
  const plan::ReducePlan plan = plan::plan_reduce(std::move(problem), device.stream().device);
  const c10::DataPtr workspace = allocate_workspace(plan.workspace_bytes());
  int64_t* const found = positions.defined() ? positions.mutable_data_ptr<int64_t>() : nullptr;
  kernels::reduce(plan,
                  {values.mutable_data_ptr(), found, workspace.get(), values.dtype() != x.dtype()},
                  device.stream());
  return plan.partner.scaled.data != nullptr;
}

}  // namespace myops::ops
