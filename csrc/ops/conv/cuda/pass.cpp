#include "ops/conv/cuda/pass.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "ops/common/types.h"
#include "ops/copy/copy.h"

namespace myops::ops {

Tensor residual_in(const Epilogue& epilogue, bool channels_last) {
  if (!epilogue.residual.defined()) return {};
  return Operand(epilogue.residual).read(channels_last, plan::kChunkBytes);
}

kernels::ConvTensor describe(const Tensor& dense, bool channels_last) {
  const auto channels = static_cast<int>(dense.size(1));
  const auto sample = static_cast<int>(dense.numel() / dense.size(0));
  return {pointer(dense), sample, channels_last ? 1 : sample / channels,
          channels_last ? channels : 1};
}

Operand::Operand(Tensor tensor) : given_(std::move(tensor)) {
  const bool packed = is_dense(given_, channels_last_order(given_.dim()));
  either_format_ = packed && given_.is_contiguous();
  dense_ = packed || given_.is_contiguous();
  channels_last_ = dense_ ? packed : order_of(given_).back() == 1;
}

void Operand::follow(const Operand& other) {
  if (either_format_ && given_.size(1) == 1) channels_last_ = other.channels_last_;
}

bool Operand::is_ready(bool channels_last, int alignment) const {
  return dense_ && (either_format_ || channels_last == channels_last_) &&
         plan::skew_of(given_.const_data_ptr()) % alignment == 0;
}

const Tensor& Operand::read(bool channels_last, int alignment) {
  if (is_ready(channels_last, alignment)) return given_;
  if (!copy_.defined() || copy_channels_last_ != channels_last) {
    copy_.reset();
    const Tensor copy =
        empty_in_order(given_, given_.sym_sizes(), format_order(given_.dim(), channels_last));
    copy_strided(copy, given_);
    copy_ = copy;
    copy_channels_last_ = channels_last;
  }
  return copy_;
}

Tensor Operand::target(bool channels_last) const {
  if (is_ready(channels_last, plan::kChunkBytes)) return given_;
  return empty_in_order(given_, given_.sym_sizes(), format_order(given_.dim(), channels_last));
}

void Operand::write(const Tensor& computed) const {
  if (!computed.is_same(given_)) copy_strided(given_, computed);
}

Operand& Pass::result() const {
  if (kind == plan::ConvPass::kForward) return y;
  return kind == plan::ConvPass::kInputGradient ? x : weight;
}

plan::ConvProblem Pass::problem() const {
  uint64_t skews = 0;
  // The depthwise kernels read parameters one by one.
  const bool only_maps = plan::is_depthwise(shape);
  for (const Operand* operand : {&x, &weight, &y}) {
    if (operand != &result() && (!only_maps || operand != &weight)) skews |= operand->skew();
  }
  if (!only_maps) skews |= plan::skew_of(pointer(epilogue.bias));
  const at::Context& context = at::globalContext();
  const plan::DType type = check_float("conv", "x", x.given());
  return {
      .shape = shape,
      .pass = kind,
      .type = type,
      .x_channels_last = x.channels_last(),
      .weight_channels_last = weight.channels_last(),
      .y_channels_last = y.channels_last(),
      .alignment = plan::alignment_of(skews),
      .has_bias = epilogue.bias.defined() || gradients.bias.defined(),
      .has_residual = epilogue.residual.defined(),
      .activation = epilogue.activation,
      .allow_tf32 = type == plan::DType::kFloat32 && context.allowTF32CuDNN(at::Float32Op::CONV),
      .deterministic = context.deterministicCuDNN() || context.deterministicAlgorithms(),
      .device = x.given().device().index()};
}

void run(const Pass& pass) {
  // Many cuDNN engines index with 32 bits.
  const int64_t largest = std::max(pass.x.given().numel(), pass.y.given().numel());
  if (largest > std::numeric_limits<int>::max() &&
      pass.shape.batch * plan::volume(pass.shape.output) > 1) {
    return run_in_parts(pass);
  }
  pass.x.follow(pass.y);
  pass.y.follow(pass.x);
  // A first call sets cuDNN up, with calls that a graph capture would otherwise forbid.
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  for (std::shared_ptr<const Choice> choice = choose(pass);;) {
    try {
      return execute(pass, *choice);
    } catch (const c10::OutOfMemoryError&) {
      if (plan::is_depthwise(choice->option.route)) throw;
      const bool was_plain = choice->option.route == plan::ConvRoute::kCudnn;
      choice = choose_smaller(pass, was_plain ? choice->cudnn->workspace_bytes() / 2
                                              : std::numeric_limits<int64_t>::max());
      if (!choice) throw;
    }
  }
}

}  // namespace myops::ops
