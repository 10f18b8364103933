// Schemas, checks and shapes of windowed max pooling.
#include "ops/common/types.h"
#include "ops/max_pool/max_pool.h"

namespace myops::ops {
namespace {

// As plan::AxisRule counts them.
bool taps_fit_in_byte(const Tensor& x, SymIntArrayRef sizes, IntArrayRef window) {
  SymInt taps = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const SymInt input = x.sym_size(static_cast<int64_t>(dim) + 2);
    const SymInt output = sizes[dim].max(1);
    const SymInt along =
        is_window(window)
            ? window.at(dim * kWindowEntries)
            : (input % output == 0 ? input / output : (input + 2 * output - 2) / output);
    taps *= along.min(plan::kMaxTapsInByte + 1);
  }
  return taps <= plan::kMaxTapsInByte;
}

void check_positions(const char* op, const Tensor& x, const Tensor& positions) {
  check_float(op, "x", x);
  const bool known =
      positions.dtype() == at::kLong || (positions.dtype() == at::kByte && stands_on_gpu(x));
  TORCH_CHECK(known && positions.device() == x.device() && positions.dim() == x.dim() &&
                  x.dim() > 2 && positions.sym_sizes().slice(0, 2) == x.sym_sizes().slice(0, 2),
              op, ": expected positions like those that _window_maxima gives");
}

}  // namespace

Tensor no_positions(const Tensor& x) { return empty_in_order(x, SymInt(0), {0}, at::kByte); }

std::tuple<Tensor, Tensor> window_maxima_meta(const Tensor& x, SymIntArrayRef sizes,
                                              IntArrayRef window, bool channels_last,
                                              int64_t wanted) {
  check_volumes("_window_maxima", x);
  check_float("_window_maxima", "x", x);
  const c10::SymDimVector shape = with_sizes("_window_maxima", x, sizes);
  const Order order = format_order(x.dim(), channels_last);
  Tensor values = empty_in_order(x, shape, order);
  if (wanted == static_cast<int64_t>(plan::Positions::kNone)) return {values, no_positions(x)};
  const bool taps = wanted == static_cast<int64_t>(plan::Positions::kTaps) && stands_on_gpu(x) &&
                    taps_fit_in_byte(x, sizes, window);
  return {values, empty_in_order(x, shape, order, taps ? at::kByte : at::kLong)};
}

Tensor window_pick_meta(const Tensor& x, const Tensor& positions, IntArrayRef /*window*/) {
  check_volumes("_window_pick", x);
  check_positions("_window_pick", x, positions);
  return empty_in_order(x, with_sizes("_window_pick", x, positions.sym_sizes().slice(2)),
                        format_order(x.dim(), has_channels_last(positions)));
}

Tensor window_unpool_meta(const Tensor& values, const Tensor& positions, SymIntArrayRef sizes,
                          IntArrayRef /*window*/, bool channels_last) {
  check_positions("_window_unpool", values, positions);
  TORCH_CHECK(values.sym_sizes() == positions.sym_sizes(),
              "_window_unpool: expected one position for each value");
  return empty_in_order(values, with_sizes("_window_unpool", values, sizes),
                        format_order(values.dim(), channels_last));
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define(library,
         "_window_maxima(Tensor x, SymInt[] sizes, int[] window, bool channels_last, int wanted) "
         "-> (Tensor, Tensor)");
  define(library, "_window_pick(Tensor x, Tensor positions, int[] window) -> Tensor");
  define(library,
         "_window_unpool(Tensor values, Tensor positions, SymInt[] sizes, int[] window, bool "
         "channels_last) -> Tensor");
  implement<window_maxima_meta>(library, "_window_maxima", {Key::Meta});
  implement<window_pick_meta>(library, "_window_pick", {Key::Meta});
  implement<window_unpool_meta>(library, "_window_unpool", {Key::Meta});
}

}  // namespace myops::ops
