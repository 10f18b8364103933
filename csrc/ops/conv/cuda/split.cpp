// Runs a large pass as two, cut along the batch or else the longest spatial dimension.
#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "ops/conv/cuda/pass.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

using plan::ConvPass;

// The ranges of y and x, along dimension `dim` of the tensors, that one part covers.
struct Part {
  plan::ConvShape shape;
  int64_t dim;
  int64_t y_start;
  int64_t y_count;
  int64_t x_start;
  int64_t x_count;
};

// The samples, or else the positions, that span whole chunks of both x and y.
int64_t aligned_step(const Pass& pass) {
  const Tensor& x = pass.x.given();
  const int64_t strides = pass.shape.batch > 1 ? x.stride(0) | pass.y.given().stride(0) : 1;
  return plan::kChunkBytes / plan::alignment_of(strides * x.element_size());
}

Part half_of(const Pass& pass, int half) {
  const plan::ConvShape& whole = pass.shape;
  const auto axis = std::ranges::max_element(whole.output) - whole.output.begin();
  const int64_t size = whole.batch > 1 ? whole.batch : whole.output[axis];
  const int64_t middle = size < 16 ? size / 2 : plan::round_up(size / 2, aligned_step(pass));
  const int64_t start = half * middle;
  const int64_t count = half == 0 ? middle : size - middle;
  Part part{whole, 0, start, count, start, count};
  if (whole.batch > 1) {
    part.shape.batch = count;
    return part;
  }
  const int64_t first = start * whole.stride[axis] - whole.padding[axis];
  const int64_t last =
      first + (count - 1) * whole.stride[axis] + (whole.filter[axis] - 1) * whole.dilation[axis];
  TORCH_CHECK(last >= 0 && first < whole.input[axis],
              "conv: half of the output lies wholly in padding, expected less padding "
              "for a sample of over 2^31 elements");
  part.dim = pass.x.given().dim() - 3 + axis;
  part.x_start = std::max<int64_t>(first, 0);
  part.x_count = std::min(last + 1, whole.input[axis]) - part.x_start;
  part.shape.output[axis] = count;
  part.shape.input[axis] = part.x_count;
  part.shape.padding[axis] = part.x_start - first;
  return part;
}

}  // namespace

void run_in_parts(const Pass& pass) {
  const Tensor& result = pass.result().given();
  // Both parts add to every weight, and in space also to the inputs that their windows share.
  const bool sums_weights = pass.kind == ConvPass::kWeightGradient;
  const bool sums_inputs = pass.kind == ConvPass::kInputGradient && pass.shape.batch == 1;
  const Tensor total =
      sums_weights ? at::zeros_like(result, at::toOpMathType(result.scalar_type())) : Tensor();
  if (sums_inputs) result.zero_();

  for (const int half : {0, 1}) {
    const Part part = half_of(pass, half);
    const Tensor inputs = pass.x.given().narrow(part.dim, part.x_start, part.x_count);
    Operand x(sums_inputs ? empty_dense_like(inputs) : inputs);
    Operand y(pass.y.given().narrow(part.dim, part.y_start, part.y_count));
    Epilogue epilogue = sums_inputs ? Epilogue() : pass.epilogue;
    if (epilogue.residual.defined())
      epilogue.residual = epilogue.residual.narrow(part.dim, part.y_start, part.y_count);
    run({pass.kind, part.shape, x, pass.weight, y, epilogue, pass.stream, {}, pass.whole_batch});
    if (sums_inputs) inputs.add_(x.given());
    if (sums_weights) total.add_(result);
  }
  if (sums_weights) copy_strided(result, total);
  if (sums_inputs) apply(pass.epilogue, result, pass.stream);
}

}  // namespace myops::ops
