// The copy family's internal operators, and the engine as other families use it.
#pragma once

#include "ops/common/layout.h"
#include "ops/common/operator.h"
#include "plan/copy.h"

namespace myops::ops {

// x.view(split).permute(dims).reshape(shape), as a new dense tensor laid out in `order`. `split`
// only splits dimensions and `shape` only joins them. Its adjoint is the same with the roles
// swapped.
inline constexpr Operator<"myops::_relayout",
                          Tensor(const Tensor& x, SymIntArrayRef split, IntArrayRef dims,
                                 SymIntArrayRef shape, IntArrayRef order)>
    relayout;

// copy_ without a result, which is the form that torch.compile can run in place.
inline constexpr Operator<"myops::_copy_into", void(const Tensor& dst, const Tensor& src)>
    copy_into;

// `x` itself if it is dense in that order, and a copy otherwise. Differentiable.
Tensor in_order(const Tensor& x, IntArrayRef order);

// Runs the engine on tensors that share no memory; `src` broadcasts. Not differentiable.
void copy_strided(const Tensor& dst, const Tensor& src);

// `computed` if it has the strides that a shape function gave `promised`, and else that, filled.
Tensor conform(const Tensor& promised, const Tensor& computed);

void copy_on_gpu(plan::CopyProblem problem, const Tensor& dst);

}  // namespace myops::ops
