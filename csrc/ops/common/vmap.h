// What every vmap rule needs.
#pragma once

#include "ops/common/layout.h"
#include "ops/common/operator.h"

namespace myops::ops {

// The innermost vmap. While this lives, operators act on the tensors under it. Undefined tensors
// pass through every method.
class Vmap {
 public:
  Vmap();

  bool maps(const Tensor& x) const;
  const SymInt& size() const { return size_; }

  // All the mapped values of `x` along a new first dimension, and the inverse.
  Tensor stacked(const Tensor& x) const;
  Tensor mapped(const Tensor& stacked) const;

  // Joins the mapped dimension to the outside of dimension `dim`, and the inverse.
  Tensor folded(const Tensor& x, int64_t dim) const;
  Tensor unfolded(const Tensor& x, int64_t dim) const;

  // Broadcasts each mapped value to `shape`.
  Tensor expanded(const Tensor& x, SymIntArrayRef shape) const;

  // Sizes and dimension numbers of one value, turned into those of the stack.
  c10::SymDimVector sizes(SymIntArrayRef of_one) const;
  static Order dims(IntArrayRef of_one);

 private:
  c10::impl::ExcludeDispatchKeyGuard below_{Key::FuncTorchBatched};
  int64_t level_;
  SymInt size_;
};

}  // namespace myops::ops
