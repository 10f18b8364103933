#include "ops/conv/even_padding.h"

#include "ops/copy/copy.h"

namespace myops::ops {

EvenPadding::EvenPadding(const Tensor& x, const Window& window) : x_(x), shape_(x.sizes()) {
  for (int64_t dim = 0; dim < x.dim() - 2; ++dim) {
    const int64_t before = along(window.padding_before, dim);
    const int64_t after = along(window.padding_after, dim);
    padding_.push_back(std::min(before, after));
    offsets_.push_back(before - padding_.back());
    shape_[dim + 2] += std::abs(before - after);
    pads_ |= before != after;
  }
}

Tensor EvenPadding::empty(IntArrayRef order) const {
  return empty_in_order(x_, c10::fromIntArrayRefKnownNonNegative(shape_), order);
}

Tensor EvenPadding::interior(const Tensor& padded) const {
  Tensor part = padded;
  for (int64_t dim = 2; pads_ && dim < x_.dim(); ++dim) {
    part = part.narrow(dim, offsets_[dim - 2], x_.size(dim));
  }
  return part;
}

Tensor EvenPadding::padded(IntArrayRef order) const {
  if (!pads_) return in_order(x_, order);
  Tensor result = empty(order).zero_();
  copy_strided(interior(result), x_);
  return result;
}

}  // namespace myops::ops
