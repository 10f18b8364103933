// Each thread stays with the same channels: threadIdx.x runs across them, if they are innermost,
// and threadIdx.y and the grid's y over everything else. So it can total what it writes.
#include <algorithm>

#include "kernels/common/activation.cuh"
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/reduce/activation_gradient.h"
#include "kernels/reduce/reducers.cuh"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;

// Elements that a thread takes at once: a chunk, half of one, or just one.
int vector_size(const ActivationGradient& problem) {
  const int element = plan::size_of(problem.type);
  const int64_t run = problem.shape.columns == 1 ? problem.shape.rows : problem.shape.columns;
  const int bytes = plan::alignment_of(run * element | skew_of(problem.gradient) |
                                       skew_of(problem.saved) | skew_of(problem.result));
  return bytes >= kChunkBytes / 2 ? bytes / element : 1;
}

struct Walk {
  int64_t items;  // vectors of one channel, or rows
  int64_t run;    // vectors that follow each other in one channel
  plan::Divider<int64_t> by_run;
  Results results;
};

template <class T, int kSize>
__global__ void __launch_bounds__(kThreads)
    activation_gradient_kernel(const ActivationGradient problem, const Walk walk) {
  constexpr int kLoadsInFlight = kSize * sizeof(T) == kChunkBytes ? 2 : 4;
  struct alignas(kSize * sizeof(T)) Vector {
    T values[kSize];
  };
  const plan::Slabs& shape = problem.shape;
  const bool channels_last = shape.columns == 1;
  const int64_t channel =
      channels_last ? (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kSize : blockIdx.x;
  const int64_t items = channel < shape.rows ? walk.items : 0;
  const int64_t step = int64_t{gridDim.y} * kLoadsInFlight * blockDim.y;
  wait_for_stream();

  Sum<T> sums[kSize];
  for (int64_t first = int64_t{blockIdx.y} * kLoadsInFlight * blockDim.y + threadIdx.y;
       first < items; first += step) {
    int64_t offsets[kLoadsInFlight];
    Vector gradients[kLoadsInFlight];
    Vector saved[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int64_t item = min(first + i * blockDim.y, items - 1);
      const int64_t outer = walk.by_run.divide(item);
      offsets[i] =
          (outer * shape.rows + channel) * shape.columns + (item - outer * walk.run) * kSize;
      gradients[i] =
          *reinterpret_cast<const Vector*>(static_cast<const T*>(problem.gradient) + offsets[i]);
      saved[i] =
          *reinterpret_cast<const Vector*>(static_cast<const T*>(problem.saved) + offsets[i]);
    }
    Math<T> values[kLoadsInFlight * kSize];
    Math<T> points[kLoadsInFlight * kSize];
#pragma unroll
    for (int k = 0; k < kLoadsInFlight * kSize; ++k) {
      values[k] = convert<Math<T>>(gradients[k / kSize].values[k % kSize]);
      points[k] = convert<Math<T>>(saved[k / kSize].values[k % kSize]);
    }
    differentiate_all<kPrecisionFor<T>>(problem.activation, values, points,
                                        static_cast<Math<T>>(problem.slope));
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * blockDim.y >= items) break;
      Vector result;
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        result.values[k] = convert<T>(values[i * kSize + k]);
        sums[k].value += values[i * kSize + k];
      }
      *reinterpret_cast<Vector*>(static_cast<T*>(problem.result) + offsets[i]) = result;
    }
  }
  if (!problem.sums) return;

  __shared__ decltype(Sum<T>::value) meeting[kSize][kThreads];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int half = blockDim.y / 2; half > 0; half /= 2) {
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      if (threadIdx.y >= half && threadIdx.y < 2 * half) meeting[k][thread] = sums[k].value;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      if (threadIdx.y < half) sums[k].value += meeting[k][thread + half * blockDim.x];
    }
  }
  if (threadIdx.y > 0 || items == 0) return;
#pragma unroll
  for (int k = 0; k < kSize; ++k) {
    if (channels_last) walk.results.put((channel + k) * gridDim.y + blockIdx.y, sums[k]);
    if (k > 0) sums[0].merge(sums[k]);
  }
  if (!channels_last) walk.results.put(channel * gridDim.y + blockIdx.y, sums[0]);
}

}  // namespace

plan::ReducePlan plan_activation_gradient(const ActivationGradient& problem,
                                          const plan::Device& device) {
  const plan::Slabs& shape = problem.shape;
  const int size = vector_size(problem);
  const bool channels_last = shape.columns == 1;
  const int64_t vectors = channels_last ? shape.rows / size : shape.rows;
  const int64_t tiles = channels_last ? plan::ceil_div<int64_t>(vectors, 64) : vectors;
  const int64_t across = plan::ceil_div(vectors, tiles);
  const plan::Block block{{across, plan::floor_power_of_two(kThreads / across)}, 0, 64};
  const int64_t items = shape.slabs * plan::ceil_div(shape.columns, size);
  // One wave of blocks that interleave, or several if the channels alone nearly make one.
  const int64_t resident = plan::resident_blocks(device, block);
  const int64_t wanted =
      8 * tiles < resident ? resident / tiles : plan::ceil_div(4 * resident, tiles);
  const int64_t pieces = std::clamp<int64_t>(items / (4 * block.threads.y), 1, wanted);
  return {.strategy = plan::ReduceStrategy::kColumns,
          .type = problem.type,
          .op = plan::ReduceOp::kSum,
          .src = problem.gradient,
          .outputs = shape.rows,
          .count = items,
          .run = {},
          .outer = {},
          .pieces = pieces,
          .launch = plan::launch_config(device, {tiles, pieces}, {1}, block)};
}

void activation_gradient(const ActivationGradient& problem, const plan::ReducePlan& plan,
                         void* workspace, const Stream& stream) {
  const int size = vector_size(problem);
  const int64_t run = plan::ceil_div(problem.shape.columns, size);
  const ReduceBuffers buffers{problem.sums, nullptr, workspace};
  const Walk walk{plan.count, run, plan::Divider<int64_t>(run),
                  Results(plan, buffers, plan.parts() > 1)};
  with_type(problem.type, [&]<class T>(T) {
    constexpr int kWhole = Chunk<T>::kSize;
    auto* kernel = activation_gradient_kernel<T, 1>;
    if (size == kWhole / 2) kernel = activation_gradient_kernel<T, kWhole / 2>;
    if (size == kWhole) kernel = activation_gradient_kernel<T, kWhole>;
    launch("reduce/activation_gradient", problem.shape, plan.launch, stream, kernel, problem, walk);
  });
  if (problem.sums && plan.parts() > 1) reduce_partials(plan, buffers, stream);
}

}  // namespace myops::kernels
