// Each direction is a walk that takes two sums for each channel, a small kernel that finishes them,
// and a walk that writes the result. The first walk goes backwards, so that each of the two starts
// on what is still in the cache. Backward works the activation's input out again from x.
#include "kernels/common/activation.cuh"
#include "kernels/common/channel_walk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/normalize/channels.cuh"

namespace myops::kernels {
namespace {

using plan::Activation;
using plan::kWarpSize;

constexpr int kBlocks = 65536 / kBatchNormRegisters / kWalkThreads;
constexpr int kFinishingWarps = 4;

// float32 is summed in double, so that the error does not grow with a thread's share.
template <class T>
struct alignas(4 * sizeof(T)) SumPair {
  using Value = std::conditional_t<sizeof(T) == 4, double, float>;

  __device__ __forceinline__ void operator+=(SumPair other) {
    first += other.first;
    second += other.second;
  }

  __device__ __forceinline__ void add(Value term, Value factor) { *this += {term, term * factor}; }

  Value first;
  Value second;
};

template <class T, int kSize>
struct ThreadStates {
  __device__ __forceinline__ ThreadStates(const BatchNorm& problem,
                                          const Walker<T, kSize>& walker) {
#pragma unroll
    for (int k = 0; k < kSize; ++k) of[k] = problem.states[walker.channel(k)];
  }

  __device__ __forceinline__ float normalised(int k, float x) const {
    return fmaf(x - of[k].mean, of[k].factor, of[k].shift);
  }

  __device__ __forceinline__ void differentiate(const BatchNorm& problem, float (&gradients)[kSize],
                                                const float (&x)[kSize]) const {
    float points[kSize];
#pragma unroll
    for (int k = 0; k < kSize; ++k) points[k] = normalised(k, x[k]);
    if (problem.activation == Activation::kSigmoid)
      activate_all<kPrecisionFor<T>>(Activation::kSigmoid, points, 0.0F);
    differentiate_all<kPrecisionFor<T>>(problem.activation, gradients, points, problem.slope);
  }

  ChannelState of[kSize];
};

// Moments are taken about a channel's first value, so that a large mean does not cancel in them.
template <class T>
__device__ __forceinline__ float pivot_of(const BatchNorm& problem, int64_t channel) {
  return convert<float>(static_cast<const T*>(problem.x)[channel * problem.walk.shape.columns]);
}

// By a warp: the means over a channel of what a walk has summed.
template <class T>
__device__ __forceinline__ double2 means_of(const BatchNorm& problem, const SumPair<T>* partials,
                                            int64_t channel) {
  const int pieces = problem.walk.launch.grid.y;
  double2 sums{};
#pragma unroll 4
  for (int piece = threadIdx.x; piece < pieces; piece += kWarpSize) {
    const SumPair<T> partial = partials[channel * pieces + piece];
    sums = {sums.x + partial.first, sums.y + partial.second};
  }
  const double count = problem.walk.shape.slabs * problem.walk.shape.columns;
  return {sum_over(kWarpSize, sums.x) / count, sum_over(kWarpSize, sums.y) / count};
}

template <class T, int kSize>
__global__ void __launch_bounds__(kWalkThreads, kBlocks)
    moments_kernel(const __grid_constant__ BatchNorm problem, SumPair<T>* partials) {
  const Walker<T, kSize> walker(problem.walk);
  wait_for_stream();
  typename SumPair<T>::Value pivots[kSize];
#pragma unroll
  for (int k = 0; k < kSize; ++k) pivots[k] = pivot_of<T>(problem, walker.channel(k));
  SumPair<T> sums[kSize] = {};
  walker.template for_each<8>({problem.x}, true, [&](int64_t, auto& values) {
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      const auto distance = values[0][k] - pivots[k];
      sums[k].add(distance, distance);
    }
  });
  walker.total(sums, [&](int64_t place, SumPair<T> sum) { partials[place] = sum; });
}

template <class T>
__global__ void __launch_bounds__(kFinishingWarps* kWarpSize)
    states_kernel(const BatchNorm problem, const BatchNormForward forward,
                  const SumPair<T>* partials) {
  const int64_t channel = int64_t{blockIdx.x} * kFinishingWarps + threadIdx.y;
  const Norm& norm = forward.norm;
  wait_for_stream();
  if (channel >= problem.walk.shape.rows) return;
  if (!problem.training) {
    if (threadIdx.x == 0) problem.states[channel] = state_of(norm, channel);
    return;
  }
  const float pivot = pivot_of<T>(problem, channel);
  const float old_mean = read(norm.mean, channel, 0);
  const float old_variance = read(norm.variance, channel, 0);
  const double2 moments = means_of(problem, partials, channel);
  if (threadIdx.x > 0) return;
  const float mean = pivot + moments.x;
  const double spread = moments.y - moments.x * moments.x;
  const double variance = spread < 0 ? 0 : spread;
  const float count = problem.walk.shape.slabs * problem.walk.shape.columns;
  problem.states[channel] = state_of(norm, channel, mean, variance);
  const auto moved = [&](float old, float batch) {
    return (1 - forward.momentum) * old + forward.momentum * batch;
  };
  write(norm.mean, channel, moved(old_mean, mean));
  write(norm.variance, channel, moved(old_variance, variance * (count / (count - 1))));
}

template <class T, int kSize>
__global__ void __launch_bounds__(kWalkThreads, kBlocks)
    normalise_kernel(const __grid_constant__ BatchNorm problem, const void* residual, void* y) {
  const Walker<T, kSize> walker(problem.walk);
  wait_for_stream();
  const ThreadStates states(problem, walker);
  walker.template for_each<6>({problem.x, residual}, false, [&](int64_t offset, auto& values) {
#pragma unroll
    for (int k = 0; k < kSize; ++k) values[1][k] += states.normalised(k, values[0][k]);
    activate_all<kPrecisionFor<T>>(problem.activation, values[1], problem.slope);
    walker.store(y, offset, values[1]);
  });
}

template <class T, int kSize>
__global__ void __launch_bounds__(kWalkThreads, kBlocks)
    gradient_sums_kernel(const __grid_constant__ BatchNorm problem,
                         const BatchNormBackward backward, SumPair<T>* partials) {
  const Walker<T, kSize> walker(problem.walk);
  wait_for_stream();
  const ThreadStates states(problem, walker);
  SumPair<T> sums[kSize] = {};
  const auto add = [&](auto& values) {
#pragma unroll
    for (int k = 0; k < kSize; ++k) sums[k].add(values[0][k], values[1][k] - states.of[k].mean);
  };
  if (backward.of_residual != nullptr) {
    walker.template for_each<3>(
        {backward.gradient, problem.x, backward.y}, true, [&](int64_t offset, auto& values) {
          differentiate_all<kPrecisionFor<T>>(Activation::kRelu, values[0], values[2], 0.0F);
          walker.store(backward.of_residual, offset, values[0]);
          add(values);
        });
  } else {
    walker.template for_each<4>({backward.gradient, problem.x}, true, [&](int64_t, auto& values) {
      states.differentiate(problem, values[0], values[1]);
      add(values);
    });
  }
  walker.total(sums, [&](int64_t place, SumPair<T> sum) { partials[place] = sum; });
}

// Leaves in a channel's first partial what the batch's statistics take off its gradient: a
// constant, and a multiple of x - mean.
template <class T>
__global__ void __launch_bounds__(kFinishingWarps* kWarpSize)
    parameter_gradients_kernel(const BatchNorm problem, const BatchNormBackward backward,
                               SumPair<T>* partials) {
  const int64_t channel = int64_t{blockIdx.x} * kFinishingWarps + threadIdx.y;
  wait_for_stream();
  if (channel >= problem.walk.shape.rows) return;
  const double inverse_deviation = problem.states[channel].inverse_deviation;
  const double2 means = means_of(problem, partials, channel);
  if (threadIdx.x > 0) return;
  const double count = problem.walk.shape.slabs * problem.walk.shape.columns;
  write(backward.of_shift, channel, means.x * count);
  write(backward.of_scale, channel, means.y * count * inverse_deviation);
  partials[channel * problem.walk.launch.grid.y] = {
      static_cast<float>(means.x),
      static_cast<float>(means.y * inverse_deviation * inverse_deviation)};
}

template <class T, int kSize>
__global__ void __launch_bounds__(kWalkThreads, kBlocks)
    input_gradient_kernel(const __grid_constant__ BatchNorm problem, const void* gradient,
                          const SumPair<T>* partials, void* of_x) {
  const Walker<T, kSize> walker(problem.walk);
  wait_for_stream();
  const ThreadStates states(problem, walker);
  float2 shares[kSize] = {};
#pragma unroll
  for (int k = 0; k < kSize; ++k) {
    const SumPair<T> own = partials[walker.channel(k) * gridDim.y];
    shares[k] = make_float2(own.first, own.second);
  }
  walker.template for_each<4>({gradient, problem.x}, false, [&](int64_t offset, auto& values) {
    states.differentiate(problem, values[0], values[1]);
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      if (problem.training)
        values[0][k] -= shares[k].x + shares[k].y * (values[1][k] - states.of[k].mean);
      values[0][k] *= states.of[k].factor;
    }
    walker.store(of_x, offset, values[0]);
  });
}

plan::LaunchConfig finishing_config(const BatchNorm& problem, const Stream& stream) {
  return plan::launch_config(stream.device, {problem.walk.shape.rows}, {kFinishingWarps},
                             {{kWarpSize, kFinishingWarps}});
}

}  // namespace

void batch_norm(const BatchNorm& problem, const BatchNormForward& forward, void* workspace,
                const Stream& stream) {
  const ChannelWalk& walk = problem.walk;
  with_type_up_to_float(problem.type, [&]<class T>(T) {
    auto* const partials = static_cast<SumPair<T>*>(workspace);
    with_vector_size<T>(walk, [&](auto size) {
      if (problem.training)
        launch("normalize/moments", walk.shape, walk.launch, stream, moments_kernel<T, size.value>,
               problem, partials);
      launch("normalize/states", walk.shape, finishing_config(problem, stream), stream,
             states_kernel<T>, problem, forward, partials);
      launch("normalize/batch", walk.shape, walk.launch, stream, normalise_kernel<T, size.value>,
             problem, forward.residual, forward.y);
    });
  });
}

void batch_norm_gradients(const BatchNorm& problem, const BatchNormBackward& backward,
                          void* workspace, const Stream& stream) {
  const ChannelWalk& walk = problem.walk;
  // The residual's gradient has been through the activation already.
  BatchNorm rest = problem;
  if (backward.of_residual != nullptr) rest.activation = Activation::kNone;
  with_type_up_to_float(problem.type, [&]<class T>(T) {
    auto* const partials = static_cast<SumPair<T>*>(workspace);
    with_vector_size<T>(walk, [&](auto size) {
      launch("normalize/gradient_sums", walk.shape, walk.launch, stream,
             gradient_sums_kernel<T, size.value>, problem, backward, partials);
      launch("normalize/parameter_gradients", walk.shape, finishing_config(problem, stream), stream,
             parameter_gradients_kernel<T>, problem, backward, partials);
      if (backward.of_x != nullptr)
        launch("normalize/input_gradient", walk.shape, walk.launch, stream,
               input_gradient_kernel<T, size.value>, rest,
               backward.of_residual != nullptr ? backward.of_residual : backward.gradient, partials,
               backward.of_x);
    });
  });
}

}  // namespace myops::kernels
