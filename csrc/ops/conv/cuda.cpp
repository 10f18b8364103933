// Convolution on the GPU: cuDNN for the products, and our kernels for everything around them.
#include "ops/common/cuda.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>
#include <ATen/cudnn/Handle.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "cudnn/conv.h"
#include "kernels/map/epilogue.h"
#include "ops/common/types.h"
#include "ops/conv/even_padding.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

using plan::ConvPass;

// The three tensors of a pass, dense in one format. One of them is written.
struct Operands {
  Tensor input;
  Tensor weight;
  Tensor output;
};

class Convolver {
 public:
  Convolver(const Tensor& x, const Tensor& weight, const Window& window)
      : device_(x),
        even_(x, window),
        window_(window),
        channels_last_(conv_uses_channels_last(x, weight)),
        order_(channels_last_ ? channels_last_order(x.dim()) : contiguous_order(x.dim())) {}

  const kernels::Stream& stream() const { return device_.stream(); }
  const EvenPadding& even() const { return even_; }
  bool channels_last() const { return channels_last_; }
  IntArrayRef order() const { return order_; }

  // Many cuDNN engines index with 32 bits, so larger problems go by slices of the batch.
  void run(ConvPass pass, const Operands& operands) const {
    const auto& [input, weight, output] = operands;
    const int64_t batch = input.size(0);
    const int64_t per_sample = std::max(input.numel(), output.numel()) / batch;
    const int64_t step = std::max<int64_t>(1, std::numeric_limits<int>::max() / per_sample);
    if (step >= batch) return run_whole(pass, operands);

    const bool sums = pass == ConvPass::kWeightGradient;
    const Tensor total =
        sums ? at::zeros_like(weight, at::toOpMathType(weight.scalar_type())) : Tensor();
    for (int64_t first = 0; first < batch; first += step) {
      run_whole(pass, {input.slice(0, first, first + step), weight,
                       output.slice(0, first, first + step)});
      if (sums) total.add_(weight);
    }
    if (sums) copy_strided(weight, total);
  }

 private:
  void run_whole(ConvPass pass, const Operands& operands) const {
    const auto& [input, weight, output] = operands;
    const int64_t dims = input.dim() - 2;
    const auto spatial = [&](IntArrayRef values, int64_t absent) {
      plan::Spatial all{absent, absent, absent};
      for (int64_t dim = 0; dim < dims; ++dim) all[3 - dims + dim] = along(values, dim);
      return all;
    };
    const auto pointer = [](const Tensor& tensor) {
      return const_cast<void*>(tensor.const_data_ptr());
    };
    const cudnn::Buffers buffers{pointer(input), pointer(weight), pointer(output)};
    const at::Context& context = at::globalContext();
    const cudnn::Problem problem{
        .shape = {input.size(0), input.size(1), output.size(1), window_.groups,
                  spatial(input.sizes().slice(2), 1), spatial(weight.sizes().slice(2), 1),
                  spatial(output.sizes().slice(2), 1), spatial(window_.stride, 1),
                  spatial(even_.padding(), 0), spatial(window_.dilation, 1)},
        .pass = pass,
        .type = check_float("conv", "x", input),
        .channels_last = channels_last_,
        .alignment =
            plan::alignment_of(plan::skew_of(buffers.input) | plan::skew_of(buffers.weight) |
                               plan::skew_of(buffers.output)),
        .allow_tf32 = context.allowTF32CuDNN(at::Float32Op::CONV),
        .deterministic = context.deterministicCuDNN() || context.deterministicAlgorithms(),
        .device = input.device().index(),
    };
    // A first call sets cuDNN up, with calls that a graph capture would otherwise forbid.
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    c10::DataPtr workspace;
    cudnn::convolve(problem, buffers, at::native::getCudnnHandle(), [&](int64_t bytes) {
      workspace = allocate_workspace(bytes);
      return workspace.get();
    });
  }

  OnDevice device_;
  EvenPadding even_;
  Window window_;
  bool channels_last_;
  Order order_;
};

void finish(const Conv& conv, const Tensor& output, const Convolver& convolver) {
  if (!conv.bias.defined() && !conv.residual.defined() &&
      conv.activation == plan::Activation::kNone) {
    return;
  }
  const Tensor bias = conv.bias.defined() ? in_order(conv.bias, {0}) : Tensor();
  Tensor residual = conv.residual;
  if (residual.defined() &&
      (residual.sizes() != output.sizes() || !is_dense(residual, convolver.order()) ||
       plan::skew_of(residual.const_data_ptr()) != 0)) {
    residual = empty_dense_like(output);
    copy_strided(residual, conv.residual);
  }
  const int64_t channels = output.size(1);
  const int64_t positions = output.numel() / (output.size(0) * channels);
  kernels::apply_epilogue(
      {.shape = convolver.channels_last() ? plan::Slabs{output.size(0), positions, channels}
                                          : plan::Slabs{output.size(0), channels, positions},
       .channels_last = convolver.channels_last(),
       .type = check_float("conv", "x", output),
       .activation = conv.activation,
       .slope = conv.slope,
       .bias = bias.defined() ? bias.const_data_ptr() : nullptr,
       .residual = residual.defined() ? residual.const_data_ptr() : nullptr,
       .data = output.mutable_data_ptr()},
      convolver.stream());
}

Tensor forward(const Conv& conv) {
  Tensor output = conv_meta(conv);
  if (output.numel() == 0) return output;
  const Convolver convolver(conv.x, conv.weight, conv.window);
  const IntArrayRef order = convolver.order();
  convolver.run(ConvPass::kForward,
                {convolver.even().padded(order), in_order(conv.weight, order), output});
  finish(conv, output, convolver);
  return output;
}

ConvGradients backward(const ConvBackward& arguments) {
  const auto& [gradient, x, weight, window, wanted] = arguments;
  ConvGradients results = conv_backward_meta(arguments);
  if (gradient.numel() == 0) return zeroed(results);
  const auto& [for_x, for_weight, for_bias] = results;
  const Convolver convolver(x, weight, window);
  const EvenPadding& even = convolver.even();
  const IntArrayRef order = convolver.order();
  const Tensor incoming = wanted[0] || wanted[1] ? in_order(gradient, order) : gradient;

  if (wanted[0]) {
    const bool direct = !even.pads() && is_dense(for_x, order);
    const Tensor computed = direct ? for_x : even.empty(order);
    convolver.run(ConvPass::kInputGradient, {computed, in_order(weight, order), incoming});
    if (!direct) copy_strided(for_x, even.interior(computed));
  }
  if (wanted[1]) {
    const bool direct = is_dense(for_weight, order);
    const Tensor computed = direct ? for_weight : empty_in_order(weight, weight.sym_sizes(), order);
    convolver.run(ConvPass::kWeightGradient, {even.padded(order), computed, incoming});
    if (!direct) copy_strided(for_weight, computed);
  }
  if (wanted[2]) {
    std::vector<bool> reduced(gradient.dim(), true);
    reduced[1] = false;
    reduce_on_gpu(plan::ReduceOp::kSum, incoming, reduced, for_bias);
  }
  return results;
}

}  // namespace

TORCH_LIBRARY_IMPL(myops, CUDA, library) {
  library.impl("conv_raw", TORCH_FN(conv_kernel<forward>));
  library.impl("_conv_backward", TORCH_FN(conv_backward_kernel<backward>));
}

}  // namespace myops::ops
