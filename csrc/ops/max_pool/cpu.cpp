// Windowed max pooling on the CPU, by ATen.
#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "ops/copy/copy.h"
#include "ops/max_pool/max_pool.h"

namespace myops::ops {
namespace {

std::tuple<Tensor, Tensor> by_aten(const Tensor& x, IntArrayRef sizes, IntArrayRef window) {
  const int64_t dims = x.dim() - 2;
  if (!is_window(window))
    return dims == 1 ? at::adaptive_max_pool1d(x, sizes)
                     : (dims == 2 ? at::adaptive_max_pool2d(x, sizes)
                                  : at::adaptive_max_pool3d(x, sizes));
  std::array<at::DimVector, kWindowEntries> lists;
  bool ceil_mode = false;
  for (int64_t dim = 0; dim < dims; ++dim) {
    const auto input = static_cast<int>(x.size(dim + 2));
    const plan::AxisRule rule =
        pool_rule("max_pool", window, dim, input, static_cast<int>(sizes[dim]));
    ceil_mode |=
        rule.window_of(rule.output - 1).first + rule.window.reach() > input + rule.window.padding;
    for (int64_t i = 0; i < kWindowEntries; ++i)
      lists[i].push_back(window[dim * kWindowEntries + i]);
  }
  const auto pool = dims == 1
                        ? at::max_pool1d_with_indices
                        : (dims == 2 ? at::max_pool2d_with_indices : at::max_pool3d_with_indices);
  return pool(x, lists[0], lists[1], lists[2], lists[3], ceil_mode);
}

std::tuple<Tensor, Tensor> maxima(const Tensor& x, SymIntArrayRef sizes, IntArrayRef window,
                                  bool channels_last, int64_t wanted) {
  const auto [values, positions] = window_maxima_meta(x, sizes, window, channels_last, wanted);
  if (values.numel() == 0) return {values, positions};
  // In three dimensions and channels last, ATen misplaces the index of a window of minus infinity.
  const auto [found, indices] =
      by_aten(x.dim() == 5 ? x.contiguous() : x, values.sizes().slice(2), window);
  return {conform(values, found), positions.dim() > 1 ? conform(positions, indices) : positions};
}

Tensor pick(const Tensor& x, const Tensor& positions, IntArrayRef window) {
  const Tensor values = window_pick_meta(x, positions, window);
  return conform(values, x.flatten(2).gather(2, positions.flatten(2)).view(values.sizes()));
}

Tensor unpool(const Tensor& values, const Tensor& positions, SymIntArrayRef sizes,
              IntArrayRef window, bool channels_last) {
  const Tensor result = window_unpool_meta(values, positions, sizes, window, channels_last);
  const Tensor sums = at::zeros_like(result, at::toOpMathType(result.scalar_type()));
  sums.flatten(2).scatter_add_(2, positions.flatten(2), values.flatten(2).to(sums.dtype()));
  return conform(result, sums.to(result.dtype()));
}

}  // namespace

TORCH_LIBRARY_IMPL(myops, CPU, library) {
  library.impl("_window_maxima", TORCH_FN(maxima));
  library.impl("_window_pick", TORCH_FN(pick));
  library.impl("_window_unpool", TORCH_FN(unpool));
}

}  // namespace myops::ops
