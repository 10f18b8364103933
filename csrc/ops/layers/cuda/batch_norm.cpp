// Batch norm with its residual and activation on the GPU, and their gradients.
#include <ATen/ATen.h>

#include "ops/common/autograd.h"
#include "ops/conv/activation.h"
#include "ops/copy/copy.h"
#include "ops/layers/cuda/norms.h"
#include "ops/layers/parts.h"

namespace myops::ops {
namespace {

using plan::Activation;

// What backward has. `y` is defined if a residual came before an activation.
struct Kept {
  explicit Kept(Saved saved)
      : x(std::move(saved.tensors[0])),
        weight(std::move(saved.tensors[1])),
        bias(std::move(saved.tensors[2])),
        y(std::move(saved.tensors[3])),
        states(std::move(saved.tensors[4])),
        activation(static_cast<Activation>(saved.constants[0].toInt())),
        slope(saved.constants[1].toDouble()),
        training(saved.constants[2].toBool()),
        eps(saved.constants[3].toDouble()) {}

  Tensor x;
  Tensor weight;
  Tensor bias;
  Tensor y;
  Tensor states;
  Activation activation;
  double slope;
  bool training;
  double eps;
};

Order order_for(const Tensor& x) { return format_order(x.dim(), suggests_channels_last(x)); }

// `others` are laid out as `x` is.
kernels::BatchNorm describe(const Tensor& x, std::initializer_list<Tensor> others,
                            const Tensor& states, const Tail& tail, bool training,
                            const OnDevice& device) {
  int skews = plan::skew_of(pointer(x));
  for (const Tensor& other : others) skews |= plan::skew_of(pointer(other));
  const plan::DType type = check_float("batch_norm", "x", x);
  return {plan::plan_channel_walk(channel_slabs(x, !x.is_contiguous()), type, skews,
                                  kernels::kBatchNormRegisters, device.stream().device),
          type,
          tail.activation,
          static_cast<float>(tail.slope),
          training,
          pointer(x),
          static_cast<kernels::ChannelState*>(pointer(states))};
}

// For higher derivatives, transforms and compiled autograd.
Tensors gradients_by_aten(const Tensor& gradient, const Kept& kept) {
  Order dims = contiguous_order(kept.x.dim());
  dims.erase(dims.begin() + 1);
  at::DimVector shape(kept.x.dim() - 1, 1);
  shape[0] = -1;
  const auto spread = [&](const Tensor& vector) { return vector.to(at::kFloat).reshape(shape); };
  const Tensor x = kept.x.to(at::kFloat);
  const Tensor centred =
      x - (kept.training ? x.mean(dims, true) : spread(kept.states.select(1, 0)));
  const Tensor inverse_deviation = kept.training
                                       ? (centred.square().mean(dims, true) + kept.eps).rsqrt()
                                       : spread(kept.states.select(1, 1));
  const Tensor standard = centred * inverse_deviation;
  const auto scaled = [&](const Tensor& values) {
    return kept.weight.defined() ? values * spread(kept.weight) : values;
  };
  Tensor before = gradient.to(at::kFloat);
  if (kept.activation != Activation::kNone) {
    Tensor point = kept.y.defined()
                       ? kept.y.to(at::kFloat)
                       : plus(scaled(standard), kept.bias.defined() ? spread(kept.bias) : Tensor());
    if (kept.activation == Activation::kSigmoid) point = point.sigmoid();
    before = times_derivative(before, point, kept.activation, kept.slope);
  }
  const Tensor along_standard = before * standard;
  const Tensor rest =
      kept.training ? before - before.mean(dims, true) - standard * along_standard.mean(dims, true)
                    : before;
  return {scaled(rest * inverse_deviation), along_standard.sum(dims), before.sum(dims), before};
}

Tensors backward(Tensors gradients, Saved saved, const std::vector<bool>& needed) {
  const Kept kept(std::move(saved));
  if (at::GradMode::is_enabled() || !are_plain_on_gpu({gradients[0], kept.x})) {
    Tensors results = gradients_by_aten(gradients[0], kept);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!needed[i]) results[i].reset();
    }
    return results;
  }
  // Hooks on saved tensors may have changed their layout.
  const Order order = order_for(kept.x);
  const Tensor x = in_order(kept.x, order);
  const Tensor y = kept.y.defined() ? in_order(kept.y, order) : Tensor();
  const Tensor gradient = in_order(std::exchange(gradients[0], {}), order);
  const auto like = [](const Tensor& tensor, bool wanted) {
    return wanted ? empty_dense_like(tensor) : Tensor();
  };
  const Tensor of_x = like(x, needed[0]);
  const Tensor of_weight = like(kept.weight, needed[1]);
  const Tensor of_bias = like(kept.bias, needed[2]);
  const Tensor of_residual = like(x, y.defined());
  const OnDevice device(x);
  const kernels::BatchNorm problem = describe(
      x, {gradient, y}, kept.states, {{}, kept.activation, kept.slope}, kept.training, device);
  const c10::DataPtr workspace = allocate_workspace(problem.workspace_bytes());
  kernels::batch_norm_gradients(problem,
                                {pointer(gradient), pointer(y), pointer(of_x), pointer(of_residual),
                                 per_channel(of_weight), per_channel(of_bias)},
                                workspace.get(), device.stream());
  return {of_x, of_weight, of_bias, needed[3] ? (y.defined() ? of_residual : gradient) : Tensor()};
}

bool suits_kernels(const BatchNormLayer& layer) {
  const auto& [x, mean, variance, weight, bias, training, momentum, eps, tail] = layer;
  if (!are_plain_on_gpu({x, mean, variance, weight, bias, tail.residual}) || x.dim() < 2 ||
      x.numel() == 0 || !has_kernel_type(x) || mean.defined() != variance.defined() ||
      !(training || mean.defined()) || is_differentiated({mean, variance}) || !(eps > 0))
    return false;
  return std::ranges::all_of(std::array{&mean, &variance, &weight, &bias}, [&](const Tensor* each) {
    return is_per_channel(*each, layer.x.size(1)) && (!each->defined() || each->dim() == 1);
  });
}

Tensor forward(const BatchNormLayer& layer, const Tail& tail) {
  const Order order = order_for(layer.x);
  const Tensor x = in_order(layer.x, order);
  const Tensor residual = tail.residual.defined() ? in_order(tail.residual, order) : Tensor();
  History history{x, layer.weight, layer.bias, residual};
  const at::AutoDispatchBelowADInplaceOrView untracked;
  Tensor y = empty_dense_like(x);
  const Tensor states = at::empty({x.size(1), sizeof(kernels::ChannelState) / sizeof(float)},
                                  x.options().dtype(at::kFloat));
  const OnDevice device(x);
  const kernels::BatchNorm problem = describe(x, {residual}, states, tail, layer.training, device);
  const c10::DataPtr workspace = allocate_workspace(layer.training ? problem.workspace_bytes() : 0);
  const kernels::Norm norm{per_channel(layer.weight), per_channel(layer.bias),
                           per_channel(layer.running_mean), per_channel(layer.running_var),
                           static_cast<float>(layer.eps)};
  kernels::batch_norm(problem,
                      {norm, static_cast<float>(layer.momentum), pointer(residual), pointer(y)},
                      workspace.get(), device.stream());
  if (history.wanted()) {
    const bool keeps_output = residual.defined() && tail.activation != Activation::kNone;
    history.record(
        "MyopsBatchNormBackward", {y}, backward,
        {{x, layer.weight, layer.bias, keeps_output ? y : Tensor(), states},
         {},
         {static_cast<int64_t>(tail.activation), tail.slope, layer.training, layer.eps}});
  }
  return y;
}

}  // namespace

Tensor try_batch_norm_on_gpu(const BatchNormLayer& layer) {
  if (!suits_kernels(layer)) return {};
  const Tail& tail = layer.tail;
  if (!tail.fits(layer.x.sym_sizes(), layer.x.scalar_type(), layer.x.device()))
    return tail.after(forward(layer, {}));
  // Past a residual, backward has only the output to find the activation's derivative from.
  if (tail.residual.defined() && tail.activation != Activation::kRelu && at::GradMode::is_enabled())
    return activate(forward(layer, {tail.residual}), tail.activation, tail.slope);
  return forward(layer, tail);
}

}  // namespace myops::ops
