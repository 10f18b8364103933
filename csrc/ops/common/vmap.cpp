#include "ops/common/vmap.h"

#include <ATen/functorch/PlumbingHelper.h>

namespace myops::ops {

Vmap::Vmap() {
  const auto layer = at::functorch::maybeCurrentDynamicLayer();
  TORCH_CHECK(layer, "myops: a tensor from inside vmap was used after vmap returned");
  level_ = layer->layerId();
  size_ = layer->batchSize();
}

bool Vmap::maps(const Tensor& x) const {
  return x.defined() && at::functorch::isBatchedAtLevel(x, level_);
}

Tensor Vmap::stacked(const Tensor& x) const {
  if (!x.defined()) return x;
  const auto [values, dim] = at::functorch::unwrapTensorAtLevel(x, level_);
  return dim ? values.movedim(*dim, 0) : values.unsqueeze(0).expand_symint(sizes(x.sym_sizes()));
}

Tensor Vmap::mapped(const Tensor& stacked) const {
  return stacked.defined() ? at::functorch::makeBatched(stacked, std::optional<int64_t>(0), level_)
                           : stacked;
}

Tensor Vmap::folded(const Tensor& x, int64_t dim) const {
  return x.defined() ? stacked(x).movedim(0, dim).flatten(dim, dim + 1) : x;
}

Tensor Vmap::unfolded(const Tensor& x, int64_t dim) const {
  if (!x.defined()) return x;
  TORCH_CHECK(size_ > 0, "myops: vmap over a dimension of size 0 is not supported");
  return mapped(x.unflatten_symint(dim, {size_, x.sym_size(dim) / size_}).movedim(dim, 0));
}

Tensor Vmap::expanded(const Tensor& x, SymIntArrayRef shape) const {
  if (!x.defined()) return x;
  Tensor all = stacked(x);
  while (all.dim() <= std::ssize(shape)) all = all.unsqueeze(1);
  return mapped(all.expand_symint(sizes(shape)));
}

c10::SymDimVector Vmap::sizes(SymIntArrayRef of_one) const {
  c10::SymDimVector all{size_};
  all.append(of_one.begin(), of_one.end());
  return all;
}

Order Vmap::dims(IntArrayRef of_one) {
  Order all{0};
  for (const int64_t dim : of_one) all.push_back(dim + 1);
  return all;
}

}  // namespace myops::ops
