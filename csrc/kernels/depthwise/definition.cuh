// Depthwise convolution by its definition. The other kernels multiply by zeros that are not in it,
// so they come back to this for any sum that an infinity or a NaN has reached.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/common/types.cuh"
#include "kernels/depthwise/depthwise.h"

namespace myops::kernels {

using plan::Box;

template <class T>
class Definition {
 public:
  using Value = Math<T>;

  Definition(const plan::DepthwisePass& pass, const DepthwiseOperands& operands)
      : pass(pass),
        operands(operands),
        by_multiplier_(pass.multiplier),
        by_stride_d_(pass.window.stride.d),
        by_stride_h_(pass.window.stride.h),
        by_stride_w_(pass.window.stride.w),
        outputs_(pass.window.output) {}

  __device__ __forceinline__ static Value read(const void* tensor, int offset) {
    return convert<Value>(static_cast<const T*>(tensor)[offset]);
  }

  __device__ __forceinline__ Value bias(int channel) const {
    return operands.bias == nullptr ? 0 : read(operands.bias, channel);
  }

  template <int kCount>
  __device__ __forceinline__ void activate(Value (&values)[kCount]) const {
    if (!pass.has_saved) activate_all<kPrecisionFor<T>>(operands.activation, values, slope());
  }

  template <int kCount>
  __device__ __forceinline__ void differentiate(Value (&gradients)[kCount],
                                                const Value (&saved)[kCount]) const {
    differentiate_all<kPrecisionFor<T>>(operands.activation, gradients, saved, slope());
  }

  // The finished targets at a position, for the sample of `at` and those after it.
  template <int kSamples>
  __device__ __forceinline__ void compute(Value (&sums)[kSamples], Box at, int channel) const {
    const plan::BoxWindow& window = pass.window;
#pragma unroll
    for (Value& sum : sums) sum = 0;
    for (int m = 0; m < (pass.adjoint ? pass.multiplier : 1); ++m) {
      const int filter = pass.adjoint ? channel * pass.multiplier + m : channel;
      const int plane = pass.adjoint ? filter : by_multiplier_.divide(channel);
      for (int row = 0, d = 0; d < window.filter.d; ++d) {
        Box from{at.n, source_of<&Box::d>(at.d, d, by_stride_d_), 0, 0};
        for (int h = 0; h < window.filter.h; ++h, ++row) {
          from.h = source_of<&Box::h>(at.h, h, by_stride_h_);
          if (from.d < 0 || from.h < 0) continue;
          add_row(sums, offset_in(operands.source, pass.source(), from, plane), at,
                  filter * pass.taps() + row * window.filter.w);
        }
      }
    }
    const int offset = offset_in(operands.target, pass.target(), at, channel);
#pragma unroll
    for (int i = 0; i < kSamples; ++i) {
      sums[i] += bias(channel);
      if (pass.has_residual && at.n + i < window.input.n)
        sums[i] += read(operands.residual, offset + i * operands.target.sample_stride);
    }
    activate(sums);
  }

  __device__ __forceinline__ T target_value(Box at, int channel) const {
    Value sum[1];
    compute(sum, at, channel);
    return convert<T>(sum[0]);
  }

  // The weight gradient is a sum over items: the output positions of groups of samples.
  __device__ __forceinline__ int items() const {
    const Box& size = pass.window.output;
    return plan::ceil_div(size.n, plan::kGatherSamples) * size.d * size.h * size.w;
  }

  // Adds an item's terms for `tap` and those after it. The last sum is that of the bias.
  template <int kSums>
  __device__ __forceinline__ void add_terms(Value (&sums)[kSums], int item, int filter,
                                            Box tap) const {
    const plan::BoxWindow& window = pass.window;
    const Box at = outputs_(item) * Box{plan::kGatherSamples, 1, 1, 1};
    const int samples = window.output.n - at.n;
    Value gradients[plan::kGatherSamples];
    read_source(gradients, offset_in(operands.source, window.output, at, filter), samples);
#pragma unroll
    for (int i = 0; i < plan::kGatherSamples; ++i)
      sums[kSums - 1] += i < samples ? gradients[i] : 0;
#pragma unroll
    for (int k = 0; k < kSums - 1; ++k, tap = next_in(window.filter, tap)) {
      if (tap.d >= window.filter.d) break;
      const Box from = at * window.stride - window.padding + tap * window.dilation;
      const bool inside = contains(window.input, from);
      const int offset = offset_in(operands.target, window.input, inside ? from : Box{},
                                   by_multiplier_.divide(filter));
#pragma unroll
      for (int i = 0; i < plan::kGatherSamples; ++i) {
        const Value x = inside && i < samples
                            ? read(operands.x, offset + i * operands.target.sample_stride)
                            : 0;
        sums[k] += i < samples ? gradients[i] * x : 0;
      }
    }
  }

  plan::DepthwisePass pass;
  DepthwiseOperands operands;

 private:
  __device__ __forceinline__ Value slope() const {
    if constexpr (std::is_same_v<T, double>) return operands.exact_slope;
    return operands.slope;
  }

  // Negative if the tap joins this target to no source.
  template <int Box::* kAxis>
  __device__ __forceinline__ int source_of(int target, int tap,
                                           plan::Divider<int> by_stride) const {
    const plan::BoxWindow& window = pass.window;
    const int stride = window.stride.*kAxis;
    const int offset = tap * window.dilation.*kAxis - window.padding.*kAxis;
    if (!pass.adjoint) {
      return target * stride + offset < window.input.*kAxis ? target * stride + offset : -1;
    }
    const int source = by_stride.divide(max(target - offset, 0));
    return source * stride == target - offset && source < window.output.*kAxis ? source : -1;
  }

  // Short runs of taps are summed on their own, which rounds less.
  template <int kSamples>
  __device__ __forceinline__ void add_row(Value (&sums)[kSamples], int offset, Box at,
                                          int first_weight) const {
    constexpr int kRun = 12;
    for (int first = 0; first < pass.window.filter.w; first += kRun) {
      Value run[kSamples] = {};
      for (int w = first; w < min(first + kRun, pass.window.filter.w); ++w) {
        const int column = source_of<&Box::w>(at.w, w, by_stride_w_);
        if (column < 0) continue;
        const Value weight = read(operands.weight, first_weight + w);
        Value values[kSamples];
        read_source(values, offset + column * operands.source.position_stride,
                    pass.window.input.n - at.n);
#pragma unroll
        for (int i = 0; i < kSamples; ++i) run[i] += values[i] * weight;
      }
#pragma unroll
      for (int i = 0; i < kSamples; ++i) sums[i] += run[i];
    }
  }

  // Samples past the last repeat it.
  template <int kSamples>
  __device__ __forceinline__ void read_source(Value (&values)[kSamples], int offset,
                                              int samples) const {
    const auto read_all = [&](Value(&into)[kSamples], const void* tensor) {
#pragma unroll
      for (int i = 0; i < kSamples; ++i)
        into[i] = read(tensor, offset + min(i, samples - 1) * operands.source.sample_stride);
    };
    read_all(values, operands.source.data);
    if (!pass.has_saved) return;
    Value saved[kSamples];
    read_all(saved, operands.saved);
    differentiate(values, saved);
  }

  plan::Divider<int> by_multiplier_;
  plan::Divider<int> by_stride_d_;
  plan::Divider<int> by_stride_h_;
  plan::Divider<int> by_stride_w_;
  plan::BoxIndexer<plan::Divider<int>> outputs_;
};

// A tap's partial sum, for a kernel that passes over padding. By the definition, a gradient that is
// not finite reaches the tap even through those zeros.
__device__ __forceinline__ float with_padding(float sum, float sum_of_gradients) {
  return sum + 0 * sum_of_gradients;
}

// The sum, in a fixed order, over the threads that are alike modulo `lanes`, a power of two up to
// 32. All threads of the block call it, and all get their sum. `shared` has a value for each.
template <class Value>
__device__ __forceinline__ Value sum_across_block(Value value, int lanes, Value* shared) {
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int step = lanes; step < plan::kWarpSize; step *= 2)
    value += __shfl_xor_sync(~0U, value, step);
  shared[thread] = value;
  __syncthreads();
  value = 0;
  for (int i = thread % plan::kWarpSize; i < blockDim.x * blockDim.y; i += plan::kWarpSize)
    value += shared[i];
  __syncthreads();
  return value;
}

}  // namespace myops::kernels
