// _fold_norms on the GPU.
#include "ops/copy/copy.h"
#include "ops/layers/cuda/norms.h"
#include "ops/layers/parts.h"

namespace myops::ops {
namespace {

bool suits_kernel(const FoldedLayer& layer, const Tensor& first) {
  const Tensor& weight = layer.weight;
  const auto is_readable = [&](const Tensor& x) { return is_per_channel(x, weight.size(0)); };
  return has_kernel_type(weight) && weight.dtype() == first.dtype() &&
         weight.device() == first.device() && at::isFloatingType(layer.type) &&
         (c10::elementSize(layer.type) == 2 || layer.type == at::kFloat) && weight.numel() > 0 &&
         weight.numel() < 1 << 27 && plan::skew_of(weight.const_data_ptr()) == 0 &&
         (weight.is_contiguous() || is_dense(weight, layer.order)) &&
         std::ranges::all_of(layer.vectors, is_readable);
}

std::vector<Tensor> fold_on_gpu(const FoldedLayers& layers) {
  const Tensor& first = layers.at(0).weight;
  if (!std::ranges::all_of(layers, [&](const auto& layer) { return suits_kernel(layer, first); }))
    return fold_on_any_device(layers);
  std::vector<Tensor> results = fold_meta(layers);
  std::vector<kernels::Fold> folds;
  for (const auto& [weight, vectors, eps, order, type] : layers) {
    const auto& [bias, scale, shift, mean, variance] = vectors;
    folds.push_back({.weight = weight.const_data_ptr(),
                     .bias = per_channel(bias),
                     .norm = {per_channel(scale), per_channel(shift), per_channel(mean),
                              per_channel(variance), static_cast<float>(eps)},
                     .new_weight = pointer(results[2 * folds.size()]),
                     .new_bias = pointer(results[2 * folds.size() + 1]),
                     .outputs = static_cast<int>(weight.size(0)),
                     .inputs = static_cast<int>(weight.size(1)),
                     .taps = static_cast<int>(c10::multiply_integers(weight.sizes().slice(2))),
                     .transposes = !is_dense(weight, order)});
  }
  const OnDevice device(first);
  kernels::fold_norms(folds, check_float("_fold_norms", "a weight", first),
                      check_float("_fold_norms", "a result", results[0]), device.stream());
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  implement<fold_kernel<fold_on_gpu>>(library, "_fold_norms", {Key::CUDA});
}

}  // namespace myops::ops
