// The input gradient of a strided convolution with few input channels, which cuDNN is slow at.
// Positions of x that are alike modulo the stride make up a phase. With the phases stacked as
// channels, the stride is 1 and the direct kernel applies. The phases are then interleaved again.
#include <ATen/ATen.h>

#include "ops/conv/cuda/pass.h"
#include "ops/copy/copy.h"

namespace myops::ops {
namespace {

// Views of a tensor [N, C, stride * positions...] and of its [N, phases * C, positions...].
struct Phases {
  Phases(const Tensor& whole, const Tensor& stack, const plan::Spatial& stride) {
    at::DimVector sizes{whole.size(0), whole.size(1)};
    at::DimVector in_whole{whole.stride(0), whole.stride(1)};
    at::DimVector in_stack{stack.stride(0), stack.stride(1)};
    int64_t phase_stride = whole.size(1) * stack.stride(1);
    for (int64_t dim = whole.dim() - 1, axis = 2; dim >= 2; --dim, --axis) {
      sizes.append({stack.size(dim), stride[axis]});
      in_whole.append({whole.stride(dim) * stride[axis], whole.stride(dim)});
      in_stack.append({stack.stride(dim), phase_stride});
      phase_stride *= stride[axis];
    }
    interleaved = whole.as_strided(sizes, in_whole);
    stacked = stack.as_strided(sizes, in_stack);
  }

  Tensor interleaved;
  Tensor stacked;
};

Tensor empty_for(const Tensor& like, int64_t channels, const plan::Spatial& extent,
                 const plan::Spatial& scale = {1, 1, 1}) {
  at::DimVector sizes{like.size(0), channels};
  for (int64_t axis = 5 - like.dim(); axis < 3; ++axis) sizes.push_back(extent[axis] * scale[axis]);
  return empty_in_order(like, c10::fromIntArrayRefKnownNonNegative(sizes),
                        contiguous_order(like.dim()));
}

// The part of `larger` that has the shape of `like` and starts at `first`.
Tensor part_of(Tensor larger, const Tensor& like, const plan::Spatial& first) {
  for (int64_t axis = 5 - like.dim(); axis < 3; ++axis)
    larger = larger.narrow(axis - 3, first[axis], like.size(axis - 3));
  return larger;
}

// The taps that a phase lacks are -0, which no other tap is once +0 has been added to it.
Tensor stacked_weight(const Tensor& weight, const plan::ConvShape& shape,
                      const plan::ConvShape& stacked) {
  const Tensor padded =
      empty_for(weight, shape.in_channels, stacked.filter, shape.stride).fill_(-0.0);
  plan::Spatial first;
  for (int axis = 0; axis < 3; ++axis)
    first[axis] = stacked.padding[axis] * shape.stride[axis] - shape.padding[axis];
  copy_strided(part_of(padded, weight, first), weight.add(0));
  Tensor stack = empty_for(weight, stacked.in_channels, stacked.filter);
  const Phases phases(padded, stack, shape.stride);
  copy_strided(phases.stacked, phases.interleaved);
  return stack;
}

}  // namespace

void execute_phases(const Pass& pass, const plan::ConvOption& option) {
  const plan::ConvShape stacked = pass.shape.stacked_phases();
  const Tensor& result = pass.x.given();
  Operand x(empty_for(result, stacked.in_channels, stacked.input));
  Operand weight(stacked_weight(pass.weight.given(), pass.shape, stacked));
  execute({pass.kind, stacked, x, weight, pass.y, {}, pass.stream},
          {{plan::ConvRoute::kDirect, option.kernel}});

  const bool even = x.given().numel() == result.numel();
  const Tensor whole =
      even ? result : empty_for(result, result.size(1), stacked.input, pass.shape.stride);
  const Phases phases(whole, x.given(), pass.shape.stride);
  copy_strided(phases.interleaved, phases.stacked);
  if (!even) copy_strided(result, part_of(whole, result, {}));
  apply(pass.epilogue, result, pass.stream);
}

}  // namespace myops::ops
