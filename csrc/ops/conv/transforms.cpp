// The autocast and vmap rules of convolution.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "ops/common/vmap.h"
#include "ops/conv/conv.h"

namespace myops::ops {
namespace {

template <c10::DeviceType kDevice>
Tensor conv_autocast(const Conv& conv) {
  const c10::impl::ExcludeDispatchKeyGuard guard(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  Conv lowered = conv;
  for (Tensor* tensor : {&lowered.x, &lowered.weight, &lowered.bias, &lowered.residual}) {
    *tensor =
        at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), *tensor, kDevice);
  }
  return call(lowered);
}

// Mapped inputs join the batch. Mapped filters become further groups, and then inputs join the
// channels.
Window with_mapped_groups(Window window, const Vmap& vmap) {
  window.groups *= vmap.size().guard_int(__FILE__, __LINE__);
  return window;
}

Tensor conv_vmap(const Conv& conv) {
  const Vmap vmap;
  const bool filters_mapped = vmap.maps(conv.weight) || vmap.maps(conv.bias);
  if (!filters_mapped && !vmap.maps(conv.x) && !vmap.maps(conv.residual)) return call(conv);
  const c10::SymDimVector shape = conv_output_shape(conv);
  const int64_t dim = filters_mapped ? 1 : 0;
  Conv all = conv;
  all.x = vmap.folded(conv.x, dim);
  all.residual = vmap.folded(vmap.expanded(conv.residual, shape), dim);
  if (filters_mapped) {
    all.weight = vmap.folded(conv.weight, 0);
    all.bias = vmap.folded(conv.bias, 0);
    all.window = with_mapped_groups(conv.window, vmap);
  }
  return vmap.unfolded(call(all), dim);
}

TensorPair conv_backward_vmap(const ConvBackward& backward) {
  const Vmap vmap;
  const auto& [gradient, x, weight, window, wanted] = backward;
  if (!vmap.maps(gradient) && !vmap.maps(x) && !vmap.maps(weight)) return call(backward);
  const bool as_groups = vmap.maps(weight) || wanted[1];
  const int64_t dim = as_groups ? 1 : 0;
  const auto [for_x, for_weight] = call(ConvBackward{
      vmap.folded(gradient, dim), vmap.folded(x, dim), as_groups ? vmap.folded(weight, 0) : weight,
      as_groups ? with_mapped_groups(window, vmap) : window, wanted});
  return {vmap.unfolded(for_x, dim), vmap.unfolded(for_weight, 0)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement_conv<conv_autocast<at::kCPU>>(library, Key::AutocastCPU);
  implement_conv<conv_autocast<at::kCUDA>>(library, Key::AutocastCUDA);
  implement_conv<conv_vmap>(library, Key::FuncTorchBatched);
  implement<conv_backward_kernel<conv_backward_vmap>>(library, "_conv_backward",
                                                      {Key::FuncTorchBatched});
}

}  // namespace myops::ops
