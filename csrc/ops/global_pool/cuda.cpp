// Global pooling on the GPU, by the reduce engine.
#include "ops/common/cuda.h"

#include "kernels/map/spread.h"
#include "ops/common/types.h"
#include "ops/copy/copy.h"
#include "ops/global_pool/global_pool.h"

namespace myops::ops {
namespace {

Tensor pool(plan::ReduceOp op, const Tensor& x, Tensor output, const Tensor& positions = {}) {
  std::vector<bool> reduced(x.dim(), true);
  reduced[0] = reduced[1] = false;
  reduce_on_gpu(op, x, reduced, output, positions);
  return output;
}

Tensor average(const Tensor& x, bool keepdim) {
  return pool(plan::ReduceOp::kMean, x, global_avg_pool_meta(x, keepdim));
}

Tensor maximum(const Tensor& x, bool keepdim) {
  return pool(plan::ReduceOp::kMax, x, global_max_pool_meta(x, keepdim));
}

std::tuple<Tensor, Tensor> argmax(const Tensor& x, bool keepdim) {
  const auto [output, positions] = global_argmax_pool_meta(x, keepdim);
  return {pool(plan::ReduceOp::kArgMax, x, output, positions), positions};
}

Tensor unpool(const Tensor& values, const OptionalTensor& positions, SymIntArrayRef shape,
              bool channels_last) {
  Tensor output = global_unpool_meta(values, positions, shape, channels_last);
  if (output.numel() == 0) return output;
  const auto packed = [](const Tensor& x) { return in_order(x, contiguous_order(x.dim())); };
  const Tensor sources = packed(values);
  const Tensor targets = positions ? packed(*positions) : Tensor();
  const int64_t columns = channels_last ? output.size(1) : 1;
  const OnDevice device(output);
  kernels::spread({.shape = {values.numel() / columns, output.numel() / values.numel(), columns},
                   .type = check_float("_global_unpool", "values", values),
                   .values = sources.const_data_ptr(),
                   .positions = positions ? targets.const_data_ptr<int64_t>() : nullptr,
                   .dst = output.mutable_data_ptr()},
                  device.stream());
  return output;
}

}  // namespace

TORCH_LIBRARY_IMPL(myops, CUDA, library) {
  library.impl("global_avg_pool", TORCH_FN(average));
  library.impl("global_max_pool", TORCH_FN(maximum));
  library.impl("_global_argmax_pool", TORCH_FN(argmax));
  library.impl("_global_unpool", TORCH_FN(unpool));
}

}  // namespace myops::ops
