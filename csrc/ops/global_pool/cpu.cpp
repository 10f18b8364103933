// Global pooling on the CPU, by ATen.
#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "ops/global_pool/global_pool.h"

namespace myops::ops {
namespace {

Order spatial_dims(const Tensor& x) {
  const Order all = contiguous_order(x.dim());
  return {all.begin() + 2, all.end()};
}

Tensor average(const Tensor& x, bool keepdim) {
  const Tensor output = global_avg_pool_meta(x, keepdim);
  return output.copy_(x.mean(spatial_dims(x), keepdim));
}

Tensor maximum(const Tensor& x, bool keepdim) {
  const Tensor output = global_max_pool_meta(x, keepdim);
  return output.copy_(x.amax(spatial_dims(x), keepdim));
}

std::tuple<Tensor, Tensor> argmax(const Tensor& x, bool keepdim) {
  const auto [output, positions] = global_argmax_pool_meta(x, keepdim);
  const auto [values, found] = x.flatten(2).max(2);
  return {output.copy_(values.reshape(output.sizes())), positions.copy_(found)};
}

Tensor unpool(const Tensor& values, const OptionalTensor& positions, SymIntArrayRef shape,
              bool channels_last) {
  Tensor output = global_unpool_meta(values, positions, shape, channels_last);
  if (output.numel() == 0) return output;
  const Tensor planes = output.flatten(2);
  const at::DimVector column{output.size(0), output.size(1), 1};
  if (positions) {
    planes.zero_().scatter_(2, positions->reshape(column), values.reshape(column));
  } else {
    planes.copy_(values.reshape(column).to(at::toOpMathType(values.scalar_type())) /
                 planes.size(2));
  }
  return output;
}

}  // namespace

TORCH_LIBRARY_IMPL(myops, CPU, library) {
  library.impl("global_avg_pool", TORCH_FN(average));
  library.impl("global_max_pool", TORCH_FN(maximum));
  library.impl("_global_argmax_pool", TORCH_FN(argmax));
  library.impl("_global_unpool", TORCH_FN(unpool));
}

}  // namespace myops::ops
