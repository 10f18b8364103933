// What the fused layers share.
#pragma once

#include <array>

#include "ops/conv/conv.h"

namespace myops::ops {

// What follows a layer's own work.
struct Tail {
  // Whether a kernel that writes such an output can add the residual.
  bool fits(SymIntArrayRef shape, at::ScalarType type, at::Device device) const {
    return !residual.defined() || (residual.scalar_type() == type && residual.device() == device &&
                                   residual.sym_sizes() == shape);
  }

  // In separate passes.
  Tensor after(const Tensor& output) const;

  Tensor residual = {};
  plan::Activation activation = plan::Activation::kNone;
  double slope = 0;
  bool in_place = false;
};

// Absent tensors are undefined.
struct BatchNormLayer {
  Tensor x;
  Tensor running_mean;
  Tensor running_var;
  Tensor weight;
  Tensor bias;
  bool training;
  double momentum;
  double eps;
  Tail tail;
};

// These return an undefined tensor if our kernels do not take the arguments.
Tensor try_batch_norm_on_gpu(const BatchNormLayer& layer);
Tensor try_layer_norm_on_gpu(const Tensor& x, IntArrayRef shape, const Tensor& weight,
                             const Tensor& bias, double eps);

// One layer of _fold_norms.
struct FoldedLayer {
  Tensor weight;
  std::array<Tensor, 5> vectors;  // bias, scale, shift, mean and variance
  double eps;
  Order order;  // of the new weight
  at::ScalarType type;
};
using FoldedLayers = std::vector<FoldedLayer>;

// The first only allocates the results. The second is differentiable, and the third has the strides
// of the first.
std::vector<Tensor> fold_meta(const FoldedLayers& layers);
std::vector<Tensor> fold_by_aten(const FoldedLayers& layers);
std::vector<Tensor> fold_on_any_device(const FoldedLayers& layers);

FoldedLayers checked_layers(at::TensorList weights, at::TensorList vectors, IntArrayRef present,
                            at::ArrayRef<double> eps, bool channels_last,
                            std::optional<at::ScalarType> dtype);

template <std::vector<Tensor> (*kKernel)(const FoldedLayers&)>
std::vector<Tensor> fold_kernel(at::TensorList weights, at::TensorList vectors, IntArrayRef present,
                                at::ArrayRef<double> eps, bool channels_last,
                                std::optional<at::ScalarType> dtype) {
  return kKernel(checked_layers(weights, vectors, present, eps, channels_last, dtype));
}

}  // namespace myops::ops
