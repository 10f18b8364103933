// Layer norm on the GPU, for inference.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "ops/common/autograd.h"
#include "ops/copy/copy.h"
#include "ops/layers/cuda/norms.h"
#include "ops/layers/parts.h"

namespace myops::ops {

Tensor try_layer_norm_on_gpu(const Tensor& x, IntArrayRef shape, const Tensor& weight,
                             const Tensor& bias, double eps) {
  if (!are_plain_on_gpu({x, weight, bias}) || is_differentiated({x, weight, bias}) ||
      !has_kernel_type(x) || x.dim() == 0 || x.numel() == 0 || shape != IntArrayRef(x.size(-1)))
    return {};
  const at::ScalarType type =
      at::autocast::is_autocast_enabled(at::kCUDA) ? at::kFloat : x.scalar_type();
  const auto is_readable = [&](const Tensor& vector) {
    return !vector.defined() || (vector.dtype() == type && vector.sizes() == shape &&
                                 vector.is_contiguous() && plan::skew_of(pointer(vector)) == 0);
  };
  const auto bytes = shape[0] * static_cast<int64_t>(c10::elementSize(type));
  if (bytes % plan::kChunkBytes != 0 || bytes / plan::kChunkBytes > kernels::kMaxLayerNormChunks ||
      !is_readable(weight) || !is_readable(bias))
    return {};

  Tensor y = at::empty(x.sizes(), x.options().dtype(type));
  // The kernel can work in place, so an input in another layout or type needs no tensor of its own.
  const bool ready = x.is_contiguous() && x.dtype() == type && plan::skew_of(pointer(x)) == 0;
  if (!ready) copy_strided(y, x);
  const OnDevice device(x);
  kernels::layer_norm({x.numel() / shape[0], static_cast<int>(bytes / plan::kChunkBytes),
                       check_float("layer_norm", "x", y), static_cast<float>(eps),
                       pointer(ready ? x : y), pointer(weight), pointer(bias), pointer(y)},
                      device.stream());
  return y;
}

}  // namespace myops::ops
