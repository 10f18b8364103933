// Gradients and vmap rules of the internal copy operators.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "ops/common/autograd.h"
#include "ops/common/vmap.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

// Saved: the permuted split followed by x's shape; the inverse permutation and x's order.
Tensors relayout_backward(Tensors gradients, Saved saved, const std::vector<bool>&) {
  const Order inverse = saved.constants[0].toDimVector();
  const SymIntArrayRef sizes = saved.sizes;
  return {relayout(gradients[0], sizes.slice(0, inverse.size()), inverse,
                   sizes.slice(inverse.size()), saved.constants[1].toDimVector())};
}

Tensor relayout_autograd(const Tensor& x, SymIntArrayRef split, IntArrayRef dims,
                         SymIntArrayRef shape, IntArrayRef order) {
  const auto apply = [&](const Tensor& input) {
    return relayout(input, split, dims, shape, order);
  };
  return differentiate_linear("MyopsRelayoutBackward", x, apply, relayout_backward, [&] {
    Saved saved;
    for (const int64_t dim : dims) saved.sizes.push_back(split[dim]);
    saved.sizes.insert(saved.sizes.end(), x.sym_sizes().begin(), x.sym_sizes().end());
    saved.constants = {IntArrayRef(inverse_of(dims)), IntArrayRef(order_of(x))};
    return saved;
  });
}

// Saved: src's shape; its order, dtype and device.
Tensors copy_backward(Tensors gradients, Saved saved, const std::vector<bool>& needed) {
  const Tensor& gradient = gradients[0];
  Tensors results(2);
  if (needed[0]) results[0] = at::zeros_like(gradient);
  if (needed[1]) {
    const at::ScalarType type = saved.constants[1].toScalarType();
    const Tensor real =
        gradient.is_complex() && !at::isComplexType(type) ? at::real(gradient) : gradient;
    // Converting first keeps a wider src's sum from being rounded to dst's precision.
    const Tensor wide = real.to(at::promote_types(real.scalar_type(), type));
    results[1] = in_order(at::sum_to(wide, saved.sizes).to(type), saved.constants[0].toDimVector())
                     .to(saved.constants[2].toDevice());
  }
  return results;
}

void copy_into_autograd(const Tensor& dst, const Tensor& src) {
  const bool differentiable = torch::autograd::isDifferentiableType(dst.scalar_type());
  History history{dst, differentiable ? src : Tensor()};
  torch::autograd::check_inplace(dst, history.wanted());
  {
    const at::AutoDispatchBelowAutograd guard;
    copy_into(dst, src);
  }
  if (history.wanted()) {
    const Saved saved{
        {}, src.sym_sizes().vec(), {IntArrayRef(order_of(src)), src.scalar_type(), src.device()}};
    history.record_in_place("MyopsCopyBackward", dst, copy_backward, saved);
  }

  const Tensor from = differentiable ? tangent_of(src) : Tensor();
  const Tensor to = tangent_of(dst);
  if (to.defined()) {
    set_tangent(dst, from.defined() ? to.copy_(from) : to.zero_(), true);
  } else if (from.defined()) {
    set_tangent(dst, from.to(dst.options(), false, true).expand_symint(dst.sym_sizes()).clone(),
                true);
  }
}

void copy_into_version(const Tensor& dst, const Tensor& src) {
  // Counting first refuses an inference tensor before anything is written to it.
  torch::autograd::increment_version(dst);
  const at::AutoDispatchBelowADInplaceOrView guard;
  copy_into(dst, src);
}

Tensor relayout_vmap(const Tensor& x, SymIntArrayRef split, IntArrayRef dims, SymIntArrayRef shape,
                     IntArrayRef order) {
  const Vmap vmap;
  if (!vmap.maps(x)) return relayout(x, split, dims, shape, order);
  return vmap.mapped(relayout(vmap.stacked(x), vmap.sizes(split), Vmap::dims(dims),
                              vmap.sizes(shape), Vmap::dims(order)));
}

void copy_into_vmap(const Tensor& dst, const Tensor& src) {
  const Vmap vmap;
  if (!vmap.maps(dst)) {
    TORCH_CHECK(!vmap.maps(src), "copy_: src is mapped by vmap, so dst must be too");
    return copy_into(dst, src);
  }
  copy_into(vmap.stacked(dst), vmap.stacked(vmap.expanded(src, dst.sym_sizes())));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement<relayout_autograd>(library, "_relayout", {Key::Autograd});
  implement<relayout_vmap>(library, "_relayout", {Key::FuncTorchBatched});
  implement<copy_into_autograd>(library, "_copy_into", {Key::Autograd});
  implement<copy_into_version>(library, "_copy_into", {Key::ADInplaceOrView});
  implement<copy_into_vmap>(library, "_copy_into", {Key::FuncTorchBatched});
}

}  // namespace myops::ops
