// Arithmetic and reductions on the GPU, by the map and reduce engines.
#include "ops/common/cuda.h"

#include <ATen/ATen.h>
#include <ATen/ops/_local_scalar_dense_native.h>

#include "kernels/map/combine.h"
#include "ops/common/types.h"
#include "ops/copy/copy.h"
#include "ops/math/math.h"

namespace myops::ops {
namespace {

using plan::Operation;

// Below 2^31, with room for the threads past the end.
constexpr int64_t kMaxCombined = (int64_t{1} << 31) - (1 << 16);

bool widens(at::ScalarType from, at::ScalarType to) {
  return to == at::kFloat && (from == at::kHalf || from == at::kBFloat16);
}

// The axes of `like` from the innermost, with the strides that `x` has when broadcast to it.
plan::Axes axes_in(const Tensor& x, const Tensor& like, IntArrayRef order) {
  plan::Axes axes;
  axes.reserve(order.size());
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    const int64_t own = *dim - (like.dim() - x.dim());
    axes.push_back({like.size(*dim), own < 0 || x.size(own) == 1 ? 0 : x.stride(own), 0});
  }
  return axes;
}

plan::CombineOperand operand(const Tensor& x, const Tensor& result, IntArrayRef order) {
  if (x.is_cpu()) {
    const at::Scalar number = at::native::_local_scalar_dense_cpu(x);
    return {.real = number.toDouble(), .integer = number.isFloatingPoint() ? 0 : number.toLong()};
  }
  return {.data = x.const_data_ptr(),
          .narrower = x.dtype() == result.dtype() ? std::nullopt : float_type(x),
          .axes = axes_in(x, result, order)};
}

void combine_into(const Tensor& result, IntArrayRef order, Operation operation, const Tensor& x,
                  const Tensor& y) {
  if (result.numel() > kMaxCombined) {
    const int64_t dim =
        *std::ranges::find_if(order, [&](int64_t each) { return result.size(each) > 1; });
    // Where the size allows it, the second part stays aligned.
    const int64_t size = result.size(dim);
    const int64_t cut = size > 32 ? size / 32 * 16 : size / 2;
    for (const auto& [start, length] : {std::pair(int64_t{0}, cut), {cut, size - cut}}) {
      const auto part = [&](const Tensor& whole) {
        return whole.is_cpu() ? whole : whole.expand_as(result).narrow(dim, start, length);
      };
      const Tensor target = plan::skew_of(part(result).const_data_ptr()) == 0
                                ? part(result)
                                : empty_dense_like(part(result));
      combine_into(target, order, operation, part(x), part(y));
      if (!target.is_alias_of(result)) copy_strided(part(result), target);
    }
    return;
  }
  const OnDevice device(result);
  const bool either = result.scalar_type() == at::kBool && operation == Operation::kAdd;
  kernels::combine(plan::plan_combine({either ? Operation::kEither : operation,
                                       float_type(result),
                                       static_cast<int>(result.element_size()),
                                       {operand(x, result, order), operand(y, result, order)},
                                       result.numel(),
                                       result.mutable_data_ptr()}),
                   device.stream());
}

// The reduce engine walks one operand, which must be dense, and finds the other from that.
// Returns whether it wrote `scaled`, which is for an x that it can walk as it is.
bool combine_and_sum(const Tensor& result, Operation operation, const Tensor& x, const Tensor& y,
                     IntArrayRef full, plan::Scaled scaled = {}) {
  const bool halves = x.dtype() == y.dtype() && widens(x.scalar_type(), result.scalar_type());
  const auto on_gpu = [&](const Tensor& tensor) {
    return tensor.to(result.device(), (halves ? x : result).scalar_type()).expand(full);
  };
  Tensor walked = on_gpu(x);
  Tensor other = on_gpu(y);
  if (operation == Operation::kMultiply && !walked.is_non_overlapping_and_dense())
    std::swap(walked, other);
  const Order order = order_of(walked);
  walked = in_order(walked, order);
  std::vector<bool> reduced(full.size());
  for (const int64_t dim : summed_dims(walked.sym_sizes(), result.sym_sizes())) reduced[dim] = true;
  return reduce_on_gpu(operation == Operation::kMultiply ? plan::ReduceOp::kSumOfProducts
                                                         : plan::ReduceOp::kSumOfQuotients,
                       walked, reduced, result, {},
                       {other.const_data_ptr(), axes_in(other, walked, order), scaled});
}

Tensor combine_on_gpu(const Tensor& x, const Tensor& y, std::string_view name, at::ScalarType dtype,
                      SymIntArrayRef shape, IntArrayRef order) {
  Tensor result = combine_meta(x, y, name, dtype, shape, order);
  for (const Tensor* tensor : {&x, &y}) {
    TORCH_CHECK(tensor->device() == result.device() || (tensor->is_cpu() && tensor->dim() == 0),
                "_combine: an operand is on ", tensor->device(), ", expected ", result.device());
  }
  const at::DimVector full = at::infer_size_dimvector(x.sizes(), y.sizes());
  if (c10::multiply_integers(full) == result.numel()) {
    combine_to(result, order, operation_named(name), x, y);
  } else if (result.numel() > 0) {
    combine_and_sum(result, operation_named(name), x, y, full);
  }
  return result;
}

std::tuple<Tensor, Tensor> product_gradients_on_gpu(const Tensor& gradient, const Tensor& x,
                                                    const Tensor& y, bool divides) {
  const auto [of_x, sums] = product_gradients_meta(gradient, x, y, divides);
  const bool as_it_is =
      gradient.strides() == of_x.strides() && plan::skew_of(gradient.const_data_ptr()) == 0;
  const Tensor factors = in_order(y, order_of(sums));
  const plan::Scaled scaled{of_x.mutable_data_ptr(), factors.const_data_ptr(), divides};
  if (!combine_and_sum(sums, Operation::kMultiply, gradient, x, x.sizes(),
                       as_it_is ? scaled : plan::Scaled()) &&
      x.numel() > 0)
    combine_into(of_x, order_of(x), divides ? Operation::kDivide : Operation::kMultiply, gradient,
                 y);
  if (divides && sums.numel() > 0)
    combine_into(sums, order_of(sums), Operation::kNegatedOverSquare, sums, y);
  return {of_x, sums};
}

// Many sums are written in x's order, and then transposed by the engine that is good at it.
Tensor place_for_sums(const Tensor& x, const std::vector<bool>& reduced, const Tensor& result) {
  if (result.numel() < 1 << 15 || x.is_contiguous()) return result;
  c10::SymDimVector sizes;
  for (int64_t dim = 0; dim < x.dim(); ++dim) sizes.push_back(reduced[dim] ? 1 : x.size(dim));
  const Tensor sums = empty_in_order(result, sizes, order_of(x));
  return sums.is_contiguous() ? result : sums;
}

Tensor reduce_with_engine(const Tensor& x, IntArrayRef dims, bool keepdim, bool mean,
                          at::ScalarType dtype) {
  Tensor result = reduce_meta(x, dims, keepdim, mean, dtype);
  std::vector<bool> reduced(x.dim());
  for (const int64_t dim : dims) reduced[dim] = true;
  if (at::isFloatingType(dtype)) {
    const Tensor sums = place_for_sums(x, reduced, result);
    reduce_on_gpu(mean ? plan::ReduceOp::kMean : plan::ReduceOp::kSum,
                  widens(x.scalar_type(), dtype) ? x : x.to(dtype), reduced, sums);
    if (!sums.is_same(result)) copy_strided(result.view(sums.sizes()), sums);
    return result;
  }
  // Narrower integers wrap round, and so can be cut from the int64 sum.
  const Tensor sums = dtype == at::kLong ? result : at::empty_like(result, at::kLong);
  reduce_on_gpu(plan::ReduceOp::kIntegerSum, x.to(dtype).to(at::kLong), reduced, sums);
  return sums.to(dtype);
}

}  // namespace

void combine_to(const Tensor& result, IntArrayRef order, Operation operation, const Tensor& x,
                const Tensor& y) {
  if (result.numel() == 0) return;
  const at::ScalarType dtype = result.scalar_type();
  const auto readable = [&](const Tensor& tensor) {
    const bool as_it_is =
        tensor.is_cpu() || tensor.scalar_type() == dtype || widens(tensor.scalar_type(), dtype);
    Tensor typed = as_it_is ? tensor : tensor.to(dtype);
    if (typed.dim() <= result.dim() || typed.is_cpu()) return typed;
    return typed.view(typed.sizes().slice(typed.dim() - result.dim()));
  };
  combine_into(result, order, operation, readable(x), readable(y));
}

TORCH_LIBRARY_IMPL(myops, CUDA, library) {
  library.impl("_combine", TORCH_FN(combine_on_gpu));
  library.impl("_product_gradients", TORCH_FN(product_gradients_on_gpu));
  library.impl("_reduce", TORCH_FN(reduce_with_engine));
}

}  // namespace myops::ops
