// Gradients and vmap rules of windowed max pooling. Given the positions, it is the linear picking.
#include "ops/common/autograd.h"
#include "ops/common/vmap.h"
#include "ops/max_pool/max_pool.h"

namespace myops::ops {
namespace {

Saved save_input(const Tensor& x, const Tensor& positions, IntArrayRef window) {
  return {{positions}, x.sym_sizes().slice(2).vec(), {window, has_channels_last(x)}};
}

Tensors pick_backward(Tensors gradients, Saved saved, const std::vector<bool>&) {
  return {window_unpool(gradients[0], saved.tensors[0], saved.sizes,
                        saved.constants[0].toDimVector(), saved.constants[1].toBool())};
}

// Saved: the positions; the window.
Tensors unpool_backward(Tensors gradients, Saved saved, const std::vector<bool>&) {
  return {window_pick(gradients[0], saved.tensors[0], saved.constants[0].toDimVector())};
}

std::tuple<Tensor, Tensor> maxima_autograd(const Tensor& x, SymIntArrayRef sizes,
                                           IntArrayRef window, bool channels_last, int64_t wanted) {
  const int64_t needed = is_differentiated({x})
                             ? std::max(wanted, static_cast<int64_t>(plan::Positions::kTaps))
                             : wanted;
  History history{x};
  const auto [values, positions] =
      below_autograd(window_maxima, x, sizes, window, channels_last, needed);
  if (history.wanted())
    history.record("MyopsMaxPoolBackward", {values}, pick_backward,
                   save_input(x, positions, window));
  if (const Tensor tangent = tangent_of(x); tangent.defined())
    set_tangent(values, window_pick(tangent, positions, window));
  return {values, needed == wanted ? positions : no_positions(x)};
}

Tensor pick_autograd(const Tensor& x, const Tensor& positions, IntArrayRef window) {
  const auto apply = [&](const Tensor& input) { return window_pick(input, positions, window); };
  return differentiate_linear("MyopsWindowPickBackward", x, apply, pick_backward,
                              [&] { return save_input(x, positions, window); });
}

Tensor unpool_autograd(const Tensor& values, const Tensor& positions, SymIntArrayRef sizes,
                       IntArrayRef window, bool channels_last) {
  const auto apply = [&](const Tensor& input) {
    return window_unpool(input, positions, sizes, window, channels_last);
  };
  return differentiate_linear("MyopsWindowUnpoolBackward", values, apply, unpool_backward,
                              [&] { return Saved{{positions}, {}, {window}}; });
}

std::tuple<Tensor, Tensor> maxima_vmap(const Tensor& x, SymIntArrayRef sizes, IntArrayRef window,
                                       bool channels_last, int64_t wanted) {
  const Vmap vmap;
  if (!vmap.maps(x)) return window_maxima(x, sizes, window, channels_last, wanted);
  const auto [values, positions] =
      window_maxima(vmap.folded(x, 0), sizes, window, channels_last, wanted);
  return {vmap.unfolded(values, 0), positions.dim() > 1 ? vmap.unfolded(positions, 0) : positions};
}

template <const auto& kOperator, class... Rest>
Tensor with_positions_vmap(const Tensor& x, const Tensor& positions, Rest... rest) {
  const Vmap vmap;
  if (!vmap.maps(x) && !vmap.maps(positions)) return kOperator(x, positions, rest...);
  return vmap.unfolded(kOperator(vmap.folded(x, 0), vmap.folded(positions, 0), rest...), 0);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement<maxima_autograd>(library, "_window_maxima", {Key::Autograd});
  implement<pick_autograd>(library, "_window_pick", {Key::Autograd});
  implement<unpool_autograd>(library, "_window_unpool", {Key::Autograd});
  implement<maxima_vmap>(library, "_window_maxima", {Key::FuncTorchBatched});
  implement<with_positions_vmap<window_pick, IntArrayRef>>(library, "_window_pick",
                                                           {Key::FuncTorchBatched});
  implement<with_positions_vmap<window_unpool, SymIntArrayRef, IntArrayRef, bool>>(
      library, "_window_unpool", {Key::FuncTorchBatched});
}

}  // namespace myops::ops
