// The fused layers that torch_ops.optimize calls. Each equals a sequence of torch's own calls for
// any arguments, and decides at run time how much of it one kernel can do. All go through the
// dispatcher. `in_place` says that the residual was added with +=, which keeps the dtype.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)

namespace myops::ops {

// activation(convNd(x) + residual). No padding means "same". With `channels_last`, a batch of
// images or volumes is first brought to that format.
at::Tensor conv_layer(const at::Tensor& x, const at::Tensor& weight,
                      const std::optional<at::Tensor>& bias, at::IntArrayRef stride,
                      at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups,
                      bool channels_last, std::string_view activation, double slope, bool in_place,
                      const std::optional<at::Tensor>& residual);

// activation(linear(x) + residual), with permute(0, 3, 1, 2) after the product if `permuted`.
at::Tensor linear_layer(const at::Tensor& x, const at::Tensor& weight,
                        const std::optional<at::Tensor>& bias, bool permuted,
                        std::string_view activation, double slope, bool in_place,
                        const std::optional<at::Tensor>& residual);

// activation(batch_norm(x) + residual)
at::Tensor batch_norm_layer(const at::Tensor& x, const std::optional<at::Tensor>& running_mean,
                            const std::optional<at::Tensor>& running_var,
                            const std::optional<at::Tensor>& weight,
                            const std::optional<at::Tensor>& bias, bool training, double momentum,
                            double eps, std::string_view activation, double slope, bool in_place,
                            const std::optional<at::Tensor>& residual);

at::Tensor layer_norm(const at::Tensor& x, at::IntArrayRef shape,
                      const std::optional<at::Tensor>& weight,
                      const std::optional<at::Tensor>& bias, double eps);

// For each layer, the weight and bias that give (output - mean) / sqrt(variance + eps) * scale +
// shift. `vectors` holds each layer's bias, scale, shift, mean and variance in turn, or those of
// them that the bits of its entry in `present` mark, from the lowest.
std::vector<at::Tensor> fold_norms(const std::vector<at::Tensor>& weights,
                                   const std::vector<at::Tensor>& vectors, at::IntArrayRef present,
                                   const std::vector<double>& eps, bool channels_last);

}  // namespace myops::ops

#pragma GCC visibility pop
