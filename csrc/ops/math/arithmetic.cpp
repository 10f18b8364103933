// add, subtract, multiply and divide, and their raw forms.
#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>
#include <ATen/native/TypeProperties.h>
#include <myops/myops.h>

#include "ops/common/autograd.h"
#include "ops/common/types.h"
#include "ops/math/math.h"

namespace myops {
namespace ops {
namespace {

using at::native::wrapped_scalar_tensor;
using plan::Operation;

// Gives `lower` the trailing dimensions that make its first meet dimension `axis` of `higher`.
Tensor aligned(std::string_view op, Tensor lower, const Tensor& higher, int64_t axis) {
  TORCH_CHECK(0 <= axis && axis <= higher.dim(), op, ": axis is ", axis, ", expected -1 or 0 to ",
              higher.dim());
  while (axis + lower.dim() > higher.dim()) {
    TORCH_CHECK(lower.sym_size(-1) == 1, op, ": from axis ", axis, ", shape ", lower.sym_sizes(),
                " overhangs ", higher.sym_sizes(), ", expected only ones to");
    lower = lower.squeeze(-1);
  }
  while (lower.dim() > 0 && axis + lower.dim() < higher.dim()) lower = lower.unsqueeze(-1);
  return lower;
}

c10::SymDimVector broadcast_shape(std::string_view op, const Tensor& x, const Tensor& y) {
  const bool x_is_higher = x.dim() >= y.dim();
  c10::SymDimVector shape((x_is_higher ? x : y).sym_sizes());
  const SymIntArrayRef lower = (x_is_higher ? y : x).sym_sizes();
  for (size_t i = 0; i < lower.size(); ++i) {
    SymInt& size = shape[shape.size() - lower.size() + i];
    if (size.is_same(lower[i])) continue;
    if (TORCH_GUARD_OR_FALSE(lower[i].sym_eq(1))) continue;
    if (TORCH_GUARD_OR_FALSE(size.sym_eq(1))) size = lower[i];
    TORCH_SYM_CHECK(size.sym_eq(lower[i]), op, ": x has shape ", x.sym_sizes(), " and y ",
                    y.sym_sizes(), ", expected shapes that broadcast");
  }
  return shape;
}

// As in torch, two dimensions lie as they do in the first operand that has both.
Order result_order(const Tensor& x, const Tensor& y, IntArrayRef shape) {
  const int64_t rank = std::ssize(shape);
  const auto stride = [&](const Tensor& tensor, int64_t dim) {
    const int64_t own = dim - (rank - tensor.dim());
    return own < 0 || tensor.size(own) != shape[dim] ? 0 : tensor.stride(own);
  };
  // Positive if `inner` belongs outside `outer`, and 0 if no operand says.
  const auto misplaced = [&](int64_t outer, int64_t inner) -> int64_t {
    for (const Tensor* tensor : {&x, &y}) {
      const int64_t outer_stride = stride(*tensor, outer);
      const int64_t inner_stride = stride(*tensor, inner);
      if (outer_stride == 0 || inner_stride == 0) continue;
      if (outer_stride != inner_stride) return inner_stride - outer_stride;
      if (shape[inner] > shape[outer]) return 1;
    }
    return 0;
  };
  Order order = contiguous_order(rank);
  if (x.is_contiguous() && y.is_contiguous()) return order;
  for (int64_t next = rank - 2; next >= 0; --next) {
    for (int64_t moving = next, i = next + 1; i < rank; ++i) {
      const int64_t verdict = misplaced(order[moving], order[i]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[std::exchange(moving, i)], order[i]);
    }
  }
  return order;
}

template <Operation kOperation>
Tensor raw(const Tensor& given_x, const Tensor& given_y, int64_t axis) {
  const std::string_view op = plan::kOperationNames[static_cast<size_t>(kOperation)];
  const bool moves_x = given_x.dim() < given_y.dim();
  const Tensor x = axis != -1 && moves_x ? aligned(op, given_x, given_y, axis) : given_x;
  const Tensor y = axis != -1 && !moves_x ? aligned(op, given_y, given_x, axis) : given_y;
  const c10::SymDimVector shape = broadcast_shape(op, x, y);
  const auto is_number = [](const Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; };
  TORCH_CHECK(x.device() == y.device() || is_number(x) || is_number(y), op, ": y is on ",
              y.device(), ", expected x's device, ", x.device());
  check_real(op, "x", x.scalar_type());
  check_real(op, "y", y.scalar_type());
  TORCH_CHECK(
      kOperation != Operation::kSubtract || (x.dtype() != at::kBool && y.dtype() != at::kBool),
      "subtract: an operand has dtype Bool, expected a number");
  if (is_traced(x) || is_traced(y)) return apply_by_aten(kOperation, x, y);

  at::ScalarType dtype =
      x.dtype() == y.dtype() && x.dim() > 0 ? x.scalar_type() : at::native::result_type(x, y);
  if (kOperation == Operation::kDivide && !at::isFloatingType(dtype))
    dtype = at::get_default_dtype_as_scalartype();
  const Order order = result_order(x, y, C10_AS_INTARRAYREF_SLOW(shape));
  if constexpr (kWithCuda) {
    // Two more dispatches, and their checks, would be a tenth of a small call.
    const Tensor& first = x.unsafeGetTensorImpl()->is_wrapped_number() ? y : x;
    const Tensor& second = y.unsafeGetTensorImpl()->is_wrapped_number() ? x : y;
    if (are_plain_on_gpu({first, second}) &&
        !(at::GradMode::is_enabled() && (x.requires_grad() || y.requires_grad()))) {
      Tensor result = empty_in_order(first, shape, order, dtype);
      combine_to(result, order, kOperation, x, y);
      return result;
    }
  }
  return combine(x, y, op, dtype, shape, order);
}

template <Operation kOperation>
Tensor of_tensors(const Tensor& x, const Tensor& y) {
  return raw<kOperation>(x, y, -1);
}

template <Operation kOperation>
Tensor with_number(const Tensor& x, const at::Scalar& y) {
  return raw<kOperation>(x, wrapped_scalar_tensor(y), -1);
}

template <Operation kOperation>
Tensor of_number(const at::Scalar& x, const Tensor& y) {
  return raw<kOperation>(wrapped_scalar_tensor(x), y, -1);
}

template <Operation kOperation>
void define_operation(torch::Library& library) {
  const std::string name(plan::kOperationNames[static_cast<size_t>(kOperation)]);
  define_composite<of_tensors<kOperation>>(library,
                                           (name + "(Tensor x, Tensor y) -> Tensor").c_str());
  define_composite<with_number<kOperation>>(
      library, (name + ".Tensor_Scalar(Tensor x, Scalar y) -> Tensor").c_str());
  define_composite<of_number<kOperation>>(
      library, (name + ".Scalar_Tensor(Scalar x, Tensor y) -> Tensor").c_str());
  define_composite<raw<kOperation>>(
      library, (name + "_raw(Tensor x, Tensor y, int axis) -> Tensor").c_str());
}

template <Literal kName>
Tensor dispatch(const TensorOrNumber& x, const TensorOrNumber& y) {
  const auto* const first = std::get_if<Tensor>(&x);
  const auto* const second = std::get_if<Tensor>(&y);
  TORCH_CHECK(first || second, std::string_view(kName.text).substr(std::size("myops:")),
              ": x and y are both numbers, expected a tensor");
  if (!second)
    return Operator<kName, Tensor(const Tensor&, const at::Scalar&), "Tensor_Scalar">{}(
        *first, std::get<at::Scalar>(y));
  if (!first)
    return Operator<kName, Tensor(const at::Scalar&, const Tensor&), "Scalar_Tensor">{}(
        std::get<at::Scalar>(x), *second);
  return Operator<kName, Tensor(const Tensor&, const Tensor&)>{}(*first, *second);
}

using Raw = Tensor(const Tensor&, const Tensor&, int64_t);

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_operation<Operation::kAdd>(library);
  define_operation<Operation::kSubtract>(library);
  define_operation<Operation::kMultiply>(library);
  define_operation<Operation::kDivide>(library);
}

}  // namespace ops

at::Tensor add(const TensorOrNumber& x, const TensorOrNumber& y) {
  return ops::dispatch<"myops::add">(x, y);
}

at::Tensor add_raw(const at::Tensor& x, const at::Tensor& y, int64_t axis) {
  return ops::Operator<"myops::add_raw", ops::Raw>{}(x, y, axis);
}

at::Tensor subtract(const TensorOrNumber& x, const TensorOrNumber& y) {
  return ops::dispatch<"myops::subtract">(x, y);
}

at::Tensor subtract_raw(const at::Tensor& x, const at::Tensor& y, int64_t axis) {
  return ops::Operator<"myops::subtract_raw", ops::Raw>{}(x, y, axis);
}

at::Tensor multiply(const TensorOrNumber& x, const TensorOrNumber& y) {
  return ops::dispatch<"myops::multiply">(x, y);
}

at::Tensor multiply_raw(const at::Tensor& x, const at::Tensor& y, int64_t axis) {
  return ops::Operator<"myops::multiply_raw", ops::Raw>{}(x, y, axis);
}

at::Tensor divide(const TensorOrNumber& x, const TensorOrNumber& y) {
  return ops::dispatch<"myops::divide">(x, y);
}

at::Tensor divide_raw(const at::Tensor& x, const at::Tensor& y, int64_t axis) {
  return ops::Operator<"myops::divide_raw", ops::Raw>{}(x, y, axis);
}

}  // namespace myops
