// Schemas, checks and shapes of global pooling.
#include <ATen/ATen.h>
#include <myops/myops.h>

#include "ops/common/types.h"
#include "ops/global_pool/global_pool.h"

namespace myops {
namespace ops {
namespace {

Tensor empty_pooled(const char* op, const Tensor& x, bool keepdim) {
  TORCH_CHECK(x.dim() >= 3, op, ": x has shape ", x.sym_sizes(),
              ", expected batch, channel and at least one spatial dimension");
  check_float(op, "x", x);
  const int64_t rank = keepdim ? x.dim() : 2;
  c10::SymDimVector shape(x.sym_sizes().slice(0, 2));
  shape.resize(rank, 1);
  return empty_in_order(x, shape, format_order(rank, suggests_channels_last(x)));
}

}  // namespace

Tensor global_avg_pool_meta(const Tensor& x, bool keepdim) {
  return empty_pooled("global_avg_pool", x, keepdim);
}

Tensor global_max_pool_meta(const Tensor& x, bool keepdim) {
  Tensor output = empty_pooled("global_max_pool", x, keepdim);
  TORCH_SYM_CHECK(product(x.sym_sizes().slice(2)).sym_gt(0), "global_max_pool: x has shape ",
                  x.sym_sizes(), ", expected spatial dimensions that are not empty");
  return output;
}

std::tuple<Tensor, Tensor> global_argmax_pool_meta(const Tensor& x, bool keepdim) {
  Tensor output = global_max_pool_meta(x, keepdim);
  return {output, empty_in_order(x, x.sym_sizes().slice(0, 2), {0, 1}, at::kLong)};
}

Tensor global_unpool_meta(const Tensor& values, const OptionalTensor& positions,
                          SymIntArrayRef shape, bool channels_last) {
  check_float("_global_unpool", "values", values);
  const auto fits = [&](const Tensor& tensor) {
    return shape.size() >= 3 && tensor.dim() >= 2 && tensor.device() == values.device() &&
           tensor.sym_sizes().slice(0, 2) == shape.slice(0, 2) &&
           product(tensor.sym_sizes().slice(2)) == 1;
  };
  TORCH_CHECK(fits(values) && (!positions || (fits(*positions) && positions->dtype() == at::kLong)),
              "_global_unpool: expected one value, and one int64 position if any, for each channel "
              "of each sample of shape ",
              shape);
  return empty_in_order(values, shape, format_order(std::ssize(shape), channels_last));
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define(library, "global_avg_pool(Tensor x, bool keepdim=True) -> Tensor");
  define(library, "global_max_pool(Tensor x, bool keepdim=True) -> Tensor");
  define(library, "_global_argmax_pool(Tensor x, bool keepdim) -> (Tensor, Tensor)");
  define(library,
         "_global_unpool(Tensor values, Tensor? positions, SymInt[] shape, bool channels_last) -> "
         "Tensor");
  implement<global_avg_pool_meta>(library, "global_avg_pool", {Key::Meta});
  implement<global_max_pool_meta>(library, "global_max_pool", {Key::Meta});
  implement<global_argmax_pool_meta>(library, "_global_argmax_pool", {Key::Meta});
  implement<global_unpool_meta>(library, "_global_unpool", {Key::Meta});
}

}  // namespace ops

at::Tensor global_avg_pool(const at::Tensor& x, bool keepdim) {
  return ops::global_avg_pool(x, keepdim);
}

at::Tensor global_max_pool(const at::Tensor& x, bool keepdim) {
  return ops::global_max_pool(x, keepdim);
}

}  // namespace myops
