// Windows that do not overlap are copied out side by side, as the channels of a 1x1 convolution.
// The copy is no larger than x, apart from the zeros that fill each pixel up to whole chunks.
#include <ATen/ATen.h>

#include "ops/conv/cuda/pass.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

using plan::ConvPass;

// A tensor's windows, as [N, positions..., C, taps...], and the matrix that they are copied to.
struct Unfolded {
  Unfolded(const Tensor& tensor, const plan::ConvShape& shape, const plan::Spatial& positions,
           const plan::Spatial& dilation, bool channels_last) {
    const int64_t dims = tensor.dim() - 2;
    const int64_t taps = plan::volume(shape.filter);
    const int64_t values = shape.in_channels * taps;
    at::DimVector matrix_sizes{tensor.size(0), plan::round_up(values, 8)};
    matrix_sizes.append(positions.end() - dims, positions.end());
    matrix = empty_in_order(tensor, c10::fromIntArrayRefKnownNonNegative(matrix_sizes),
                            channels_last_order(dims + 2));
    padded = values % 8 != 0;

    at::DimVector sizes{tensor.size(0), shape.in_channels};
    at::DimVector from{tensor.stride(0), tensor.stride(1)};
    at::DimVector to{matrix.stride(0), channels_last ? 1 : taps};
    int64_t tap_stride = channels_last ? shape.in_channels : 1;
    for (int64_t dim = dims - 1, axis = 2; dim >= 0; --dim, --axis) {
      sizes.append({positions[axis], shape.filter[axis]});
      from.append(
          {tensor.stride(dim + 2) * shape.stride[axis], tensor.stride(dim + 2) * dilation[axis]});
      to.append({matrix.stride(dim + 2), tap_stride});
      tap_stride *= shape.filter[axis];
    }
    windows = tensor.as_strided(sizes, from);
    rows = matrix.as_strided(sizes, to);
    covers = windows.numel() == tensor.numel();
    if (covers && !padded && is_dense(windows, order_of(rows))) {
      matrix = tensor.as_strided(matrix.sizes(), matrix.strides());
      rows.reset();
    }
    whole = tensor;
  }

  void gather() const {
    if (!rows.defined()) return;
    if (padded) matrix.narrow(1, matrix.size(1) - 8, 8).zero_();
    copy_strided(rows, windows);
  }

  void scatter() const {
    if (!rows.defined()) return;
    if (!covers) whole.zero_();
    copy_strided(windows, rows);
  }

  Tensor whole;
  Tensor windows;
  Tensor matrix;
  Tensor rows;  // undefined if the tensor already is the matrix
  bool padded;
  bool covers;
};

}  // namespace

void execute_patches(const Pass& pass) {
  constexpr plan::Spatial kOnes{1, 1, 1};
  const plan::ConvShape& shape = pass.shape;
  const bool channels_last = pass.x.channels_last();
  const bool forward = pass.kind == ConvPass::kForward;
  // cuDNN can read channels last where it is, so there a large copy is kept to the output's size.
  const size_t most = std::max(pass.for_whole_batch(pass.y.given().nbytes()), 4UZ << 20);
  if (forward && channels_last && shape.batch > 1 && pass.x.given().nbytes() > most)
    return run_in_parts(pass);
  const Unfolded filters(pass.weight.given(), shape, kOnes, kOnes, channels_last);
  const Unfolded patches(pass.x.given(), shape, shape.output, shape.dilation, channels_last);
  if (pass.kind != ConvPass::kInputGradient) patches.gather();
  if (pass.kind != ConvPass::kWeightGradient) filters.gather();

  Operand x(patches.matrix);
  Operand weight(filters.matrix);
  const plan::ConvShape pointwise{shape.batch,
                                  patches.matrix.size(1),
                                  shape.out_channels,
                                  1,
                                  shape.output,
                                  kOnes,
                                  shape.output,
                                  kOnes,
                                  {},
                                  kOnes};
  run({pass.kind, pointwise, x, weight, pass.y, forward ? pass.epilogue : Epilogue(), pass.stream});
  if (pass.kind == ConvPass::kWeightGradient) filters.scatter();
  if (pass.kind == ConvPass::kInputGradient) {
    patches.scatter();
    apply(pass.epilogue, pass.x.given(), pass.stream);
  }
}

}  // namespace myops::ops
