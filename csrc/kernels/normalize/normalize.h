// The normalisations that optimize fuses. None takes float64.
#pragma once

#include <span>

#include "kernels/common/stream.h"
#include "plan/activation.h"
#include "plan/channel_walk.h"

namespace myops::kernels {

// A contiguous value for each channel, in a type of its own; or null.
struct PerChannel {
  void* data = nullptr;
  plan::DType type = plan::DType::kFloat32;
};

// What a normalisation does to each channel: (x - mean) / sqrt(variance + eps) * scale + shift.
struct Norm {
  PerChannel scale;
  PerChannel shift;
  PerChannel mean;
  PerChannel variance;
  float eps;
};

// What the forward pass of a batch norm leaves for the backward pass.
struct alignas(16) ChannelState {
  float mean;
  float inverse_deviation;
  float factor;  // that times the scale
  float shift;
};

inline constexpr int kBatchNormRegisters = 128;

// Its tensors are dense, and laid out alike.
struct BatchNorm {
  int64_t workspace_bytes() const {
    return walk.shape.rows * walk.launch.grid.y * 4 * plan::size_of(type);
  }

  plan::ChannelWalk walk;
  plan::DType type;
  plan::Activation activation;
  float slope;
  bool training;
  const void* x;
  ChannelState* states;
};

// y = activation(norm(x) + residual). Training takes the batch's statistics, and moves those of
// `norm` towards them by `momentum`.
struct BatchNormForward {
  Norm norm;
  float momentum;
  const void* residual;  // or null
  void* y;
};
void batch_norm(const BatchNorm& problem, const BatchNormForward& forward, void* workspace,
                const Stream& stream);

// Results that are null are left out. With a residual and an activation, which must then be relu,
// it needs `y` and writes `of_residual`.
struct BatchNormBackward {
  const void* gradient;
  const void* y;
  void* of_x;
  void* of_residual;
  PerChannel of_scale;
  PerChannel of_shift;
};
void batch_norm_gradients(const BatchNorm& problem, const BatchNormBackward& backward,
                          void* workspace, const Stream& stream);

// Over contiguous rows of whole chunks. All four tensors are aligned and have one type.
inline constexpr int kMaxLayerNormChunks = 256;
struct LayerNorm {
  int64_t rows;
  int chunks;  // in a row
  plan::DType type;
  float eps;
  const void* x;
  const void* scale;  // or null, as is the next
  const void* shift;
  void* y;
};
void layer_norm(const LayerNorm& problem, const Stream& stream);

// The weight and bias that give a layer's output with a norm already applied. Both weights are
// dense and aligned, and have fewer than 2^31 elements.
struct Fold {
  const void* weight;
  PerChannel bias;
  Norm norm;
  void* new_weight;
  void* new_bias;
  int outputs;
  int inputs;
  int taps;
  bool transposes;  // from [output][input][tap] to [output][tap][input]
};
void fold_norms(std::span<const Fold> folds, plan::DType type, plan::DType new_type,
                const Stream& stream);

}  // namespace myops::kernels
