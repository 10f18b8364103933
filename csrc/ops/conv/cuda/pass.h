// One pass of a convolution on the GPU: its tensors, and the choice of how to run it.
#pragma once

#include <memory>
#include <string>

#include "cudnn/conv.h"
#include "kernels/conv/conv.h"
#include "ops/common/cuda.h"
#include "ops/conv/conv.h"
#include "plan/conv_route.h"

namespace myops::ops {

kernels::ConvTensor describe(const Tensor& dense, bool channels_last);

// A tensor with any strides. It keeps the last copy made of it, which two passes may then share.
class Operand {
 public:
  explicit Operand(Tensor tensor);

  const Tensor& given() const { return given_; }

  // The format that it has, or else is nearer to.
  bool channels_last() const { return channels_last_; }

  // A single channel is in both formats, and takes on that of the other side.
  void follow(const Operand& other);

  bool is_ready(bool channels_last, int alignment = 1) const;

  // Of what `read` returns, at worst.
  int skew() const { return dense_ ? plan::skew_of(given_.const_data_ptr()) : 0; }

  // Its values, dense in that format.
  const Tensor& read(bool channels_last, int alignment = 1);

  // Somewhere dense in that format to compute it, and then to take it from.
  Tensor target(bool channels_last) const;
  void write(const Tensor& computed) const;

 private:
  Tensor given_;
  bool channels_last_;
  bool either_format_;
  bool dense_;
  Tensor copy_;
  bool copy_channels_last_ = false;
};

// What is applied to the result of a pass.
struct Epilogue {
  Tensor bias = {};      // contiguous
  Tensor residual = {};  // of the result's shape
  plan::Activation activation = plan::Activation::kNone;
  double slope = 0;
};

// Dense and aligned, or undefined.
Tensor residual_in(const Epilogue& epilogue, bool channels_last);

// In place.
void apply(const Epilogue& epilogue, const Tensor& result, const kernels::Stream& stream);

// For a pass that differentiates the epilogue's activation: its input, and the wanted results.
struct Gradients {
  Tensor saved = {};
  Tensor x = {};
  Tensor weight = {};
  Tensor bias = {};
};

// Tensors are named as in the forward pass, and none is empty.
struct Pass {
  plan::ConvPass kind;
  plan::ConvShape shape;
  Operand& x;
  Operand& weight;
  Operand& y;
  Epilogue epilogue;
  const kernels::Stream& stream;
  Gradients gradients = {};
  int64_t whole_batch = shape.batch;  // of the caller's pass, if this is a part of that

  Operand& result() const;
  plan::ConvProblem problem() const;
  size_t for_whole_batch(size_t bytes) const { return bytes / shape.batch * whole_batch; }
};

struct Choice {
  plan::ConvOption option;
  int engine = 0;  // of cuDNN
  std::shared_ptr<const cudnn::Plan> cudnn = {};
  bool tuned = false;
  std::string timings = {};  // of all the candidates, if this process timed them

  std::string name() const;
};

// Splits the pass if it is very large, chooses how to run it, and does.
void run(const Pass& pass);

// The steps of `run`.
void run_in_parts(const Pass& pass);
std::shared_ptr<const Choice> choose(const Pass& pass);
void execute(const Pass& pass, const Choice& choice);
void execute_depthwise(const Pass& pass, const plan::ConvOption& option);
void execute_patches(const Pass& pass);
void execute_phases(const Pass& pass, const plan::ConvOption& option);

// A cuDNN engine that copies no tensor it need not, with less workspace than `bytes`; or null.
std::shared_ptr<const Choice> choose_smaller(const Pass& pass, int64_t bytes);

// What cuDNN is given on one of its routes.
plan::ConvProblem cudnn_problem(plan::ConvProblem problem, plan::ConvRoute route);

}  // namespace myops::ops
