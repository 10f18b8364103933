// _fold_norms: its checks, its formula and its transforms. It runs in every forward pass, so no
// folded weight is kept that could go stale.
#include <ATen/ATen.h>
#include <ATen/OpMathType.h>
#include <ATen/autocast_mode.h>

#include "ops/common/autograd.h"
#include "ops/common/types.h"
#include "ops/copy/copy.h"
#include "ops/layers/layers.h"
#include "ops/layers/parts.h"

namespace myops::ops {
namespace {

using OptionalType = std::optional<at::ScalarType>;

constexpr Operator<"myops::_fold_norms", decltype(fold_kernel<fold_meta>)> fold;

Tensors with_autograd(at::TensorList weights, at::TensorList vectors, IntArrayRef present,
                      at::ArrayRef<double> eps, bool channels_last, OptionalType dtype) {
  if (is_differentiated(weights) || is_differentiated(vectors))
    return fold_kernel<fold_by_aten>(weights, vectors, present, eps, channels_last, dtype);
  return below_autograd(fold, weights, vectors, present, eps, channels_last, dtype);
}

// The layers would cast the results next.
Tensors with_autocast(at::TensorList weights, at::TensorList vectors, IntArrayRef present,
                      at::ArrayRef<double> eps, bool channels_last, OptionalType dtype) {
  const c10::impl::ExcludeDispatchKeyGuard guard(Key::AutocastCUDA);
  const auto lowers = [](const Tensor& x) { return at::autocast::is_eligible(x, at::kCUDA); };
  if (!dtype && std::ranges::all_of(weights, lowers))
    dtype = at::autocast::get_autocast_dtype(at::kCUDA);
  return fold(weights, vectors, present, eps, channels_last, dtype);
}

}  // namespace

FoldedLayers checked_layers(at::TensorList weights, at::TensorList vectors, IntArrayRef present,
                            at::ArrayRef<double> eps, bool channels_last, OptionalType dtype) {
  constexpr size_t kVectors = std::tuple_size_v<decltype(FoldedLayer::vectors)>;
  TORCH_CHECK(!weights.empty() && present.size() == weights.size() && eps.size() == weights.size(),
              "_fold_norms: expected weights, and one entry of present and of eps for each");
  FoldedLayers layers;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor& weight = weights[i];
    check_float("_fold_norms", "a weight", weight);
    TORCH_CHECK(weight.dim() >= 2, "_fold_norms: a weight has shape ", weight.sym_sizes(),
                ", expected two dimensions or more");
    const bool last = weight.dim() > 3 && (channels_last || suggests_channels_last(weight));
    FoldedLayer& layer = layers.emplace_back(FoldedLayer{weight,
                                                         {},
                                                         eps[i],
                                                         format_order(weight.dim(), last),
                                                         dtype.value_or(weight.scalar_type())});
    for (size_t j = 0; j < kVectors; ++j) {
      if ((present[i] >> j & 1) == 0) continue;
      TORCH_CHECK(!vectors.empty(), "_fold_norms: expected as many vectors as present marks");
      const Tensor& vector = layer.vectors[j] = vectors[0];
      vectors = vectors.slice(1);
      TORCH_CHECK(vector.sym_numel() == weight.sym_size(0) && vector.device() == weight.device(),
                  "_fold_norms: a norm has shape ", vector.sym_sizes(), " on ", vector.device(),
                  ", expected one value for each output of a weight of shape ", weight.sym_sizes(),
                  " on ", weight.device());
    }
  }
  return layers;
}

Tensors fold_meta(const FoldedLayers& layers) {
  Tensors results;
  for (const auto& [weight, vectors, eps, order, type] : layers) {
    results.push_back(empty_in_order(weight, weight.sym_sizes(), order, type));
    results.push_back(empty_in_order(weight, weight.sym_size(0), {0}, type));
  }
  return results;
}

Tensors fold_by_aten(const FoldedLayers& layers) {
  Tensors results;
  for (const auto& [weight, vectors, eps, order, type] : layers) {
    const at::TensorOptions wide = weight.options().dtype(at::toOpMathType(weight.scalar_type()));
    const auto vector = [&](size_t i, double if_absent) {
      return vectors[i].defined() ? vectors[i].to(wide).flatten()
                                  : weight.new_full_symint(weight.sym_size(0), if_absent, wide);
    };
    const Tensor factor = vector(1, 1) / (vector(4, 1) + eps).sqrt();
    at::DimVector per_output(weight.dim(), 1);
    per_output[0] = -1;
    results.push_back(in_order((weight * factor.view(per_output)).to(type), order));
    results.push_back(((vector(0, 0) - vector(3, 0)) * factor + vector(2, 0)).to(type));
  }
  return results;
}

Tensors fold_on_any_device(const FoldedLayers& layers) {
  Tensors results = fold_meta(layers);
  std::ranges::transform(results, fold_by_aten(layers), results.begin(), conform);
  return results;
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  constexpr const char* kName = "_fold_norms";
  define(library,
         "_fold_norms(Tensor[] weights, Tensor[] vectors, int[] present, float[] eps, bool "
         "channels_last, "
         "ScalarType? dtype=None) -> Tensor[]");
  implement<fold_kernel<fold_meta>>(library, kName, {Key::Meta});
  implement<fold_kernel<fold_on_any_device>>(library, kName, {Key::CPU});
  implement<fold_kernel<fold_by_aten>>(library, kName, {Key::FuncTorchBatched});
  implement<with_autograd>(library, kName, {Key::Autograd});
  implement<with_autocast>(library, kName, {Key::AutocastCUDA});
}

Tensors fold_norms(const Tensors& weights, const Tensors& vectors, IntArrayRef present,
                   const std::vector<double>& eps, bool channels_last) {
  return fold(weights, vectors, present, eps, channels_last, std::nullopt);
}

}  // namespace myops::ops
