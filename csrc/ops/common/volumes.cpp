#include "ops/common/volumes.h"

namespace myops::ops {

plan::AxisRule pool_rule(const char* op, IntArrayRef window, int64_t dim, int input, int output) {
  if (!is_window(window)) return plan::AxisRule::adaptive(input, output);
  TORCH_CHECK(std::ssize(window) >= (dim + 1) * kWindowEntries, op, ": window is ", window,
              ", expected four entries for each spatial dimension");
  const IntArrayRef own = window.slice(dim * kWindowEntries, kWindowEntries);
  const auto [taps, stride, padding, dilation] = std::array{own[0], own[1], own[2], own[3]};
  TORCH_CHECK(std::min({taps, stride, padding + 1, dilation}) > 0 &&
                  std::ranges::max(own) <= plan::kMaxAxisSize &&
                  (taps - 1) * dilation < plan::kMaxAxisSize && padding <= taps / 2 &&
                  (output - 1) * stride < input + padding,
              op, ": window is ", window, ", expected one that takes size ", input, " to ", output);
  return plan::AxisRule::pooling(input, output,
                                 {static_cast<int>(taps), static_cast<int>(stride),
                                  static_cast<int>(padding), static_cast<int>(dilation)});
}

c10::SymDimVector with_sizes(const char* op, const Tensor& x, SymIntArrayRef sizes) {
  TORCH_CHECK(3 <= x.dim() && x.dim() <= 5 && std::ssize(sizes) == x.dim() - 2, op,
              ": x has shape ", x.sym_sizes(), " and the result's sizes are ", sizes,
              ", expected 1 to 3 spatial dimensions in both");
  c10::SymDimVector shape(x.sym_sizes());
  for (int64_t dim = 2; dim < x.dim(); ++dim) {
    // Only real sizes are held to the limit, which would otherwise narrow an exported program's
    // range.
    for (const SymInt& size : {shape[dim], sizes[dim - 2]}) {
      const int64_t known = size.maybe_as_int().value_or(0);
      TORCH_CHECK(0 <= known && known <= plan::kMaxAxisSize, op, ": dimension ", dim,
                  " goes from size ", shape[dim], " to ", sizes[dim - 2],
                  ", expected sizes from 0 to ", plan::kMaxAxisSize);
    }
    shape[dim] = sizes[dim - 2];
  }
  return shape;
}

plan::Volumes volumes_of(
    const Tensor& input, const Tensor& output, bool channels_last,
    c10::function_ref<plan::AxisRule(int64_t dim, int input, int output)> rule_of) {
  const auto map = [&](int64_t from_last) -> plan::AxisMap {
    const int64_t dim = input.dim() - from_last;
    if (dim < 2) return {plan::AxisRule::identity(1)};
    return {
        rule_of(dim - 2, static_cast<int>(input.size(dim)), static_cast<int>(output.size(dim)))};
  };
  const int64_t inner = channels_last ? input.size(1) : 1;
  return {input.size(0) * input.size(1) / inner, map(3), map(2), map(1), inner};
}

void check_entries(const char* op, const char* name, size_t entries, const Tensor& x) {
  TORCH_CHECK(entries == 1 || static_cast<int64_t>(entries) == x.dim() - 2, op, ": ", name, " has ",
              entries, " entries, expected one or ", x.dim() - 2, " for x of shape ",
              x.sym_sizes());
}

void check_volumes(const char* op, const Tensor& x) {
  TORCH_CHECK(3 <= x.dim() && x.dim() <= 5, op, ": x has shape ", x.sym_sizes(),
              ", expected batch, channel and 1 to 3 spatial dimensions");
  for (const SymInt& size : x.sym_sizes().slice(2))
    TORCH_SYM_CHECK(size.sym_gt(0), op, ": x has shape ", x.sym_sizes(),
                    ", expected spatial dimensions that are not empty");
}

}  // namespace myops::ops
