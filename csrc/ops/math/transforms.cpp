// Gradients and vmap rules of arithmetic and reductions.
#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>

#include "ops/common/autograd.h"
#include "ops/common/vmap.h"
#include "ops/copy/copy.h"
#include "ops/math/math.h"

namespace myops::ops {
namespace {

using plan::Operation;

// What a gradient must be like.
struct Like {
  at::ScalarType dtype;
  SymIntArrayRef shape;
  Order order;
};

// Not a wrapped number, which a tracer would turn back into a Python number.
Tensor number(const at::Scalar& value) { return at::scalar_tensor(value, at::kDouble); }

Tensor combined(const Tensor& x, std::string_view operation, const Tensor& y, const Like& like) {
  return combine(x, y, operation, like.dtype, like.shape, like.order);
}

Tensor summed_to(const Tensor& gradient, const Like& like) {
  const Order dims = summed_dims(gradient.sym_sizes(), like.shape);
  if (dims.empty()) return in_order(gradient, like.order);
  if (std::ranges::is_sorted(like.order) || gradient.dim() > std::ssize(like.order))
    return in_order(reduce(gradient, dims, true, false, like.dtype).view_symint(like.shape),
                    like.order);
  // Sums come out contiguous, so the dimensions are put in their order in memory first.
  const Order places = inverse_of(like.order);
  Order summed;
  for (const int64_t dim : dims) summed.push_back(places[dim]);
  std::ranges::sort(summed);
  return reduce(gradient.permute(like.order), summed, true, false, like.dtype).permute(places);
}

Tensor divisor_gradient(const Tensor& gradient, const Tensor& x, const Tensor& y,
                        const Like& like) {
  if (summed_dims(gradient.sym_sizes(), like.shape).empty()) {
    const Like full{like.dtype, gradient.sym_sizes(), order_of(gradient)};
    return summed_to(combined(combined(gradient, "divide", y, full), "negated_product",
                              combined(x, "divide", y, full), full),
                     like);
  }
  const Like wide{at::toOpMathType(like.dtype), like.shape, like.order};
  // -sums / y^2, in an order that overflows only if the result does.
  const Tensor sums = combined(gradient, "multiply", x, wide);
  const Tensor twice = combined(combined(sums, "divide", y, wide), "divide", y, wide);
  return combined(twice, "multiply", number(-1), wide).to(like.dtype);
}

// Whether product_gradients serves: only `part` is broadcast, and nothing watches or
// differentiates.
bool takes_one_pass(const Tensor& gradient, const Tensor& whole, const Tensor& part) {
  return !at::GradMode::is_enabled() && are_plain_on_gpu({gradient, whole, part}) &&
         whole.dtype() == gradient.dtype() && part.dtype() == gradient.dtype() &&
         whole.sizes() == gradient.sizes() && part.numel() < whole.numel();
}

// Saved: the operands, each if a gradient needs it; their shapes in turn; the operation and their
// orders.
Tensors combine_backward(Tensors gradients, Saved saved, const std::vector<bool>& needed) {
  const std::string& name = saved.constants[0].toStringRef();
  const Operation operation = operation_named(name);
  const at::ScalarType dtype = gradients[0].scalar_type();
  const Order x_order = saved.constants[1].toDimVector();
  const SymIntArrayRef shapes(saved.sizes);
  const std::array<Like, 2> likes{
      Like{dtype, shapes.slice(0, x_order.size()), x_order},
      Like{dtype, shapes.slice(x_order.size()), saved.constants[2].toDimVector()}};
  const Tensor gradient =
      gradients[0].expand_symint(at::infer_size_symdimvector(likes[0].shape, likes[1].shape));
  const auto negated = [](const Tensor& x, const Like& like) {
    return combined(x, "multiply", number(-1), like);
  };
  Tensors results(2);
  const bool divides = operation == Operation::kDivide;
  if (needed[0] && needed[1] && (divides || operation == Operation::kMultiply)) {
    const size_t part =
        divides || summed_dims(gradient.sym_sizes(), likes[0].shape).empty() ? 1 : 0;
    if (takes_one_pass(gradient, saved.tensors[1 - part], saved.tensors[part])) {
      std::tie(results[1 - part], results[part]) = below_autograd(
          product_gradients, gradient, saved.tensors[1 - part], saved.tensors[part], divides);
      if (divides) results[1] = results[1].to(dtype);
      return results;
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!needed[i]) continue;
    const Tensor& other = saved.tensors[1 - i];
    if (divides) {
      results[i] = i == 0 ? combined(gradient, name, other, likes[i])
                          : divisor_gradient(gradient, other, saved.tensors[1], likes[i]);
      continue;
    }
    results[i] = operation <= Operation::kSubtract
                     ? summed_to(gradient, likes[i])
                     : combined(gradient, "multiply", other, likes[i]);
    if (operation == Operation::kNegatedProduct || (operation == Operation::kSubtract && i == 1))
      results[i] = negated(results[i], likes[i]);
  }
  return results;
}

// Before any summing.
Tensor combined_tangent(Operation operation, const Tensor& x, const Tensor& y) {
  const Tensor of_x = tangent_of(x);
  const Tensor of_y = tangent_of(y);
  if (operation <= Operation::kSubtract)
    return plus(of_x, of_y.defined() && operation == Operation::kSubtract ? -of_y : of_y);
  Tensor first = of_x.defined() ? apply_by_aten(operation, of_x, primal_of(y)) : Tensor();
  if (!of_y.defined()) return first;
  return plus(first, operation == Operation::kDivide
                         ? -(of_y / primal_of(y)) * (primal_of(x) / primal_of(y))
                         : apply_by_aten(operation, primal_of(x), of_y));
}

Tensor combine_autograd(const Tensor& x, const Tensor& y, std::string_view name,
                        at::ScalarType dtype, SymIntArrayRef shape, IntArrayRef order) {
  History history{x, y};
  Tensor result = below_autograd(combine, x, y, name, dtype, shape, order);
  if (history.wanted()) {
    const Operation operation = operation_named(name);
    const bool multiplies = operation > Operation::kSubtract;
    Saved saved{
        {multiplies && y.requires_grad() ? x : Tensor(),
         multiplies && (x.requires_grad() || operation == Operation::kDivide) ? y : Tensor()},
        x.sym_sizes().vec(),
        {name, IntArrayRef(order_of(x)), IntArrayRef(order_of(y))}};
    saved.sizes.insert(saved.sizes.end(), y.sym_sizes().begin(), y.sym_sizes().end());
    history.record("MyopsCombineBackward", {result}, combine_backward, std::move(saved));
  }
  if (tangent_of(x).defined() || tangent_of(y).defined()) {
    const Tensor tangent =
        combined_tangent(operation_named(name), x, y)
            .expand_symint(at::infer_size_symdimvector(x.sym_sizes(), y.sym_sizes()));
    set_tangent(result, tangent.sum_to_size_symint(shape).to(result.options(), false, true));
  }
  return result;
}

// Saved: x's shape; its order, the reduced dimensions, whether the sum is a mean, and its dtype.
Tensors reduce_backward(Tensors gradients, Saved saved, const std::vector<bool>&) {
  SymInt count = 1;
  c10::SymDimVector kept(saved.sizes.begin(), saved.sizes.end());
  for (const int64_t dim : saved.constants[1].toDimVector()) {
    if (saved.constants[2].toBool()) count *= kept[dim];
    kept[dim] = 1;
  }
  const Like like{saved.constants[3].toScalarType(), saved.sizes, saved.constants[0].toDimVector()};
  // Reordered while it is small, so that spreading it reads whole vectors.
  const Tensor spread = in_order(gradients[0].to(like.dtype).reshape_symint(kept), like.order)
                            .expand_symint(saved.sizes);
  const bool mean = saved.constants[2].toBool();
  return {combined(spread, mean ? "divide" : "multiply", number(count), like)};
}

Tensor reduce_autograd(const Tensor& x, IntArrayRef dims, bool keepdim, bool mean,
                       at::ScalarType dtype) {
  const auto apply = [&](const Tensor& input) { return reduce(input, dims, keepdim, mean, dtype); };
  if (!at::isFloatingType(dtype)) return below_autograd(apply, x);
  return differentiate_linear("MyopsReduceBackward", x, apply, reduce_backward, [&] {
    return Saved{{}, x.sym_sizes().vec(), {IntArrayRef(order_of(x)), dims, mean, x.scalar_type()}};
  });
}

Tensor combine_vmap(const Tensor& x, const Tensor& y, std::string_view name, at::ScalarType dtype,
                    SymIntArrayRef shape, IntArrayRef order) {
  const Vmap vmap;
  if (!vmap.maps(x) && !vmap.maps(y)) return combine(x, y, name, dtype, shape, order);
  const int64_t rank = std::max(x.dim(), y.dim());
  const auto aligned = [&](const Tensor& tensor) {
    if (!vmap.maps(tensor)) return tensor;
    Tensor all = vmap.stacked(tensor);
    while (all.dim() <= rank) all = all.unsqueeze(1);
    return all;
  };
  c10::SymDimVector padded(rank - shape.size(), 1);
  padded.append(shape.begin(), shape.end());
  const Tensor all =
      combine(aligned(x), aligned(y), name, dtype, vmap.sizes(padded),
              std::ssize(shape) == rank ? Vmap::dims(order) : contiguous_order(rank + 1));
  return vmap.mapped(all.view_symint(vmap.sizes(shape)));
}

Tensor reduce_vmap(const Tensor& x, IntArrayRef dims, bool keepdim, bool mean,
                   at::ScalarType dtype) {
  const Vmap vmap;
  if (!vmap.maps(x)) return reduce(x, dims, keepdim, mean, dtype);
  return vmap.mapped(
      reduce(vmap.stacked(x), IntArrayRef(Vmap::dims(dims)).slice(1), keepdim, mean, dtype));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement<combine_autograd>(library, "_combine", {Key::Autograd});
  implement<reduce_autograd>(library, "_reduce", {Key::Autograd});
  implement<combine_vmap>(library, "_combine", {Key::FuncTorchBatched});
  implement<reduce_vmap>(library, "_reduce", {Key::FuncTorchBatched});
}

}  // namespace myops::ops
