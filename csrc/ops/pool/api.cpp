// The windowed pools, in terms of the resample, max-window and global pooling operators.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <myops/myops.h>

#include "ops/common/types.h"
#include "ops/global_pool/global_pool.h"
#include "ops/max_pool/max_pool.h"
#include "ops/resample/resample.h"

namespace myops {
namespace ops {
namespace {

using TensorPair = std::tuple<Tensor, Tensor>;

// A pool's checked arguments.
struct Pooling {
  Tensor x;
  c10::SymDimVector sizes = {};
  at::DimVector window = {};
  bool is_global = true;
  bool channels_last = false;
};

// In three dimensions, torch keeps channels last only in max_pool, and its autocast for the CPU
// pools in float32.
Pooling start(const char* op, const Tensor& x, bool keeps_3d_format) {
  check_volumes(op, x);
  check_float(op, "x", x);
  const bool widens = x.dim() == 5 && at::autocast::is_autocast_enabled(at::kCPU);
  return {.x = widens ? at::autocast::cached_cast(at::kFloat, x, at::kCPU) : x,
          .channels_last = has_channels_last(x) && (x.dim() < 5 || keeps_3d_format)};
}

Pooling regular(const char* op, Pooling pooling, IntArrayRef kernel_size, IntArrayRef stride,
                IntArrayRef padding, IntArrayRef dilation, bool ceil_mode) {
  const Tensor& x = pooling.x;
  if (stride.empty()) stride = kernel_size;
  for (const auto& [name, values] : {std::pair("kernel_size", kernel_size),
                                     {"stride", stride},
                                     {"padding", padding},
                                     {"dilation", dilation}}) {
    check_entries(op, name, values.size(), x);
    const int64_t least = std::string_view(name) == "padding" ? 0 : 1;
    TORCH_CHECK(std::ranges::min(values) >= least && std::ranges::max(values) <= plan::kMaxAxisSize,
                op, ": ", name, " is ", values, ", expected entries from ", least, " to ",
                plan::kMaxAxisSize);
  }
  for (int64_t dim = 0; dim < x.dim() - 2; ++dim) {
    const SymInt size = x.sym_size(dim + 2);
    const int64_t taps = along(kernel_size, dim);
    const int64_t step = along(stride, dim);
    const int64_t pad = along(padding, dim);
    const int64_t reach = (taps - 1) * along(dilation, dim) + 1;
    TORCH_CHECK(pad <= taps / 2, op, ": padding is ", padding,
                ", expected at most half of kernel_size, ", kernel_size);
    const SymInt room = size + 2 * pad - reach + (ceil_mode ? step - 1 : 0);
    TORCH_SYM_CHECK(room.sym_ge(0), op, ": dimension ", dim + 2, " of x has size ", size + 2 * pad,
                    " with padding, expected at least the window's ", reach);
    // No window starts in the padding at the end.
    pooling.sizes.push_back((ceil_mode ? room.min(size + pad - 1) : room) / step + 1);
    pooling.window.append({taps, step, pad, along(dilation, dim)});
    pooling.is_global &= pad == 0 && reach == taps && size.maybe_as_int() == taps;
  }
  with_sizes(op, x, pooling.sizes);
  return pooling;
}

Pooling adaptive(const char* op, const Tensor& x, SymIntArrayRef output_size) {
  Pooling pooling = start(op, x, false);
  pooling.window.assign(kNoWindow.begin(), kNoWindow.end());
  check_entries(op, "output_size", output_size.size(), x);
  for (int64_t dim = 0; dim < x.dim() - 2; ++dim) {
    pooling.sizes.push_back(along(output_size, dim));
    pooling.is_global &= pooling.sizes[dim].maybe_as_int() == 1;
  }
  with_sizes(op, x, pooling.sizes);
  return pooling;
}

Tensor averages(const Pooling& pooling, bool counts_padding = false, int64_t divisor = 0) {
  if (pooling.is_global && divisor == 0) return global_avg_pool(pooling.x, true);
  return call(Resample{
      .x = pooling.x,
      .sizes = pooling.sizes,
      .channels_last = pooling.channels_last,
      .filter = !is_window(pooling.window) ? plan::Filter::kAdaptive : plan::Filter::kWindow,
      .window = pooling.window,
      .counts_padding = counts_padding,
      .divisor = divisor});
}

TensorPair maxima(const Pooling& pooling, bool with_indices) {
  if (pooling.is_global && !with_indices) return {global_max_pool(pooling.x, true), {}};
  if (pooling.is_global) {
    const auto [values, indices] = global_argmax_pool(pooling.x, true);
    return {values, indices.view_symint(values.sym_sizes())};
  }
  return window_maxima(
      pooling.x, pooling.sizes, pooling.window, pooling.channels_last,
      static_cast<int64_t>(with_indices ? plan::Positions::kIndices : plan::Positions::kNone));
}

Tensor average(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
               bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor_override) {
  TORCH_CHECK(divisor_override != 0,
              "avg_pool: divisor_override is 0, expected another number or none");
  return averages(
      regular("avg_pool", start("avg_pool", x, false), kernel_size, stride, padding, 1, ceil_mode),
      count_include_pad, divisor_override.value_or(0));
}

Tensor adaptive_average(const Tensor& x, SymIntArrayRef output_size) {
  return averages(adaptive("adaptive_avg_pool", x, output_size));
}

Tensor maximum(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
               IntArrayRef dilation, bool ceil_mode) {
  return std::get<0>(maxima(regular("max_pool", start("max_pool", x, true), kernel_size, stride,
                                    padding, dilation, ceil_mode),
                            false));
}

Tensor adaptive_maximum(const Tensor& x, SymIntArrayRef output_size) {
  return std::get<0>(maxima(adaptive("adaptive_max_pool", x, output_size), false));
}

// A schema has one number of results, so these are overloads of their own.
void check_indices_wanted(const char* op, bool return_indices) {
  TORCH_CHECK(return_indices, op,
              ": return_indices is False, expected it to be left out for the values alone");
}

TensorPair maximum_and_index(const Tensor& x, IntArrayRef kernel_size, IntArrayRef stride,
                             IntArrayRef padding, IntArrayRef dilation, bool ceil_mode,
                             bool return_indices) {
  check_indices_wanted("max_pool", return_indices);
  return maxima(regular("max_pool", start("max_pool", x, true), kernel_size, stride, padding,
                        dilation, ceil_mode),
                true);
}

TensorPair adaptive_maximum_and_index(const Tensor& x, SymIntArrayRef output_size,
                                      bool return_indices) {
  check_indices_wanted("adaptive_max_pool", return_indices);
  return maxima(adaptive("adaptive_max_pool", x, output_size), true);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_composite<average>(library,
                            "avg_pool(Tensor x, int[1] kernel_size, int[1] stride=[], int[1] "
                            "padding=0, bool ceil_mode=False, "
                            "bool count_include_pad=True, int? divisor_override=None) -> Tensor");
  define_composite<maximum>(library,
                            "max_pool(Tensor x, int[1] kernel_size, int[1] stride=[], int[1] "
                            "padding=0, int[1] dilation=1, bool ceil_mode=False) -> Tensor");
  define_composite<maximum_and_index>(
      library,
      "max_pool.indices(Tensor x, int[1] kernel_size, int[1] stride=[], int[1] padding=0, int[1] "
      "dilation=1, "
      "bool ceil_mode=False, *, bool return_indices) -> (Tensor, Tensor)");
  define_composite<adaptive_average>(
      library, "adaptive_avg_pool(Tensor x, SymInt[1] output_size) -> Tensor");
  define_composite<adaptive_maximum>(
      library, "adaptive_max_pool(Tensor x, SymInt[1] output_size) -> Tensor");
  define_composite<adaptive_maximum_and_index>(
      library,
      "adaptive_max_pool.indices(Tensor x, SymInt[1] output_size, bool return_indices) -> (Tensor, "
      "Tensor)");
}

}  // namespace ops

at::Tensor avg_pool(const at::Tensor& x, at::IntArrayRef kernel_size, at::IntArrayRef stride,
                    at::IntArrayRef padding, bool ceil_mode, bool count_include_pad,
                    std::optional<int64_t> divisor_override) {
  return ops::Operator<"myops::avg_pool", decltype(ops::average)>{}(
      x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
}

at::Tensor max_pool(const at::Tensor& x, at::IntArrayRef kernel_size, at::IntArrayRef stride,
                    at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode) {
  return ops::Operator<"myops::max_pool", decltype(ops::maximum)>{}(x, kernel_size, stride, padding,
                                                                    dilation, ceil_mode);
}

std::tuple<at::Tensor, at::Tensor> max_pool_with_indices(const at::Tensor& x,
                                                         at::IntArrayRef kernel_size,
                                                         at::IntArrayRef stride,
                                                         at::IntArrayRef padding,
                                                         at::IntArrayRef dilation, bool ceil_mode) {
  return ops::Operator<"myops::max_pool", decltype(ops::maximum_and_index), "indices">{}(
      x, kernel_size, stride, padding, dilation, ceil_mode, true);
}

at::Tensor adaptive_avg_pool(const at::Tensor& x, const Sizes& output_size) {
  return ops::Operator<"myops::adaptive_avg_pool", decltype(ops::adaptive_average)>{}(x,
                                                                                      output_size);
}

at::Tensor adaptive_max_pool(const at::Tensor& x, const Sizes& output_size) {
  return ops::Operator<"myops::adaptive_max_pool", decltype(ops::adaptive_maximum)>{}(x,
                                                                                      output_size);
}

std::tuple<at::Tensor, at::Tensor> adaptive_max_pool_with_indices(const at::Tensor& x,
                                                                  const Sizes& output_size) {
  return ops::Operator<"myops::adaptive_max_pool", decltype(ops::adaptive_maximum_and_index),
                       "indices">{}(x, output_size, true);
}

}  // namespace myops
