// sum and mean, and their raw forms.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <myops/myops.h>

#include "ops/common/types.h"
#include "ops/math/math.h"

namespace myops {
namespace ops {
namespace {

using OptionalType = std::optional<at::ScalarType>;

// In rising order. No dimensions means all, as in torch.
Order reduced_dims(const char* op, const Tensor& x, IntArrayRef given) {
  if (given.empty()) return contiguous_order(x.dim());
  Order dims = checked_dims(op, "dim", given, std::max<int64_t>(x.dim(), 1));
  std::ranges::sort(dims);
  return x.dim() == 0 ? Order() : dims;
}

at::ScalarType result_type(const Tensor& x, bool mean) {
  if (!x.is_floating_point()) return mean ? x.scalar_type() : at::kLong;
  const bool widens = !mean && x.is_cuda() && x.dtype() != at::kDouble &&
                      at::autocast::is_autocast_enabled(at::kCUDA);
  return widens ? at::kFloat : x.scalar_type();
}

template <bool kMean>
Tensor raw(const Tensor& x, IntArrayRef dim, bool keepdim, bool reduce_all, OptionalType dtype) {
  const char* const op = kMean ? "mean" : "sum";
  const Order dims = reduced_dims(op, x, reduce_all ? IntArrayRef() : dim);
  const at::ScalarType type = dtype.value_or(result_type(x, kMean));
  check_real(op, "x", x.scalar_type());
  check_real(op, "the result", type);
  TORCH_CHECK(!kMean || at::isFloatingType(type), "mean: the result would have dtype ", type,
              ", expected a floating x or dtype");
  if (is_traced(x)) return kMean ? x.mean(dims, keepdim, type) : x.sum(dims, keepdim, type);
  return reduce(x, dims, keepdim, kMean, type);
}

template <bool kMean>
Tensor as_torch(const Tensor& x, at::OptionalIntArrayRef dim, bool keepdim, OptionalType dtype) {
  return raw<kMean>(x, dim.value_or(IntArrayRef()), keepdim, !dim.has_value(), dtype);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_composite<as_torch<false>>(
      library,
      "sum(Tensor x, int[1]? dim=None, bool keepdim=False, ScalarType? dtype=None) -> Tensor");
  define_composite<as_torch<true>>(
      library,
      "mean(Tensor x, int[1]? dim=None, bool keepdim=False, ScalarType? dtype=None) -> Tensor");
  define_composite<raw<false>>(
      library,
      "sum_raw(Tensor x, int[1] dim, bool keepdim, bool reduce_all, ScalarType? dtype) -> Tensor");
  define_composite<raw<true>>(
      library,
      "mean_raw(Tensor x, int[1] dim, bool keepdim, bool reduce_all, ScalarType? dtype) -> Tensor");
}

}  // namespace ops

at::Tensor sum(const at::Tensor& x, at::IntArrayRef dim, bool keepdim,
               std::optional<at::ScalarType> dtype) {
  return ops::Operator<"myops::sum", decltype(ops::as_torch<true>)>{}(x, dim, keepdim, dtype);
}

at::Tensor sum_raw(const at::Tensor& x, at::IntArrayRef dim, bool keepdim, bool reduce_all,
                   std::optional<at::ScalarType> dtype) {
  return ops::Operator<"myops::sum_raw", decltype(sum_raw)>{}(x, dim, keepdim, reduce_all, dtype);
}

at::Tensor mean(const at::Tensor& x, at::IntArrayRef dim, bool keepdim,
                std::optional<at::ScalarType> dtype) {
  return ops::Operator<"myops::mean", decltype(ops::as_torch<true>)>{}(x, dim, keepdim, dtype);
}

at::Tensor mean_raw(const at::Tensor& x, at::IntArrayRef dim, bool keepdim, bool reduce_all,
                    std::optional<at::ScalarType> dtype) {
  return ops::Operator<"myops::mean_raw", decltype(mean_raw)>{}(x, dim, keepdim, reduce_all, dtype);
}

}  // namespace myops
