// Each thread finishes one aligned chunk of the flat tensor, stepping through its channels.
#include "kernels/common/activation.cuh"
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/map/epilogue.h"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;

struct Channels {
  int64_t count;
  int64_t run;  // consecutive elements of one channel
  plan::Divider<int64_t> by_count;
  plan::Divider<int64_t> by_run;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    epilogue_kernel(const Epilogue problem, int64_t count, const Channels channels) {
  constexpr int kSize = Chunk<T>::kSize;
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kSize;
  const int64_t run = channels.by_run.divide(first);
  int64_t left_in_run = (run + 1) * channels.run - first;
  int64_t channel = run - channels.by_count.divide(run) * channels.count;
  wait_for_stream();
  if (first >= count) return;

  T* const data = static_cast<T*>(problem.data) + first;
  const T* const bias = static_cast<const T*>(problem.bias);
  Chunk<T> chunk = Chunk<T>::load_up_to(data, count - first);
  Chunk<T> residual{};
  if (problem.residual) {
    residual = Chunk<T>::load_up_to(static_cast<const T*>(problem.residual) + first, count - first);
  }
  Math<T> values[kSize];
#pragma unroll
  for (int k = 0; k < kSize; ++k) {
    values[k] = convert<Math<T>>(chunk.values[k]);
    if (problem.residual) values[k] += convert<Math<T>>(residual.values[k]);
  }
  // Most chunks lie in one plane or one pixel, and need no walk.
  if (bias && left_in_run >= kSize) {
    const Math<T> shared = convert<Math<T>>(bias[channel]);
#pragma unroll
    for (Math<T>& value : values) value += shared;
  } else if (bias && channels.run == 1 && channel + kSize <= channels.count &&
             skew_of(bias + channel) == 0) {
    const uint4 words = Chunk<T>::load(bias + channel).words();
#pragma unroll
    for (int k = 0; k < kSize; ++k) values[k] += widen<T>(words, k);
  } else if (bias) {
#pragma unroll
    for (Math<T>& value : values) {
      value += convert<Math<T>>(bias[channel]);
      if (--left_in_run > 0) continue;
      left_in_run = channels.run;
      if (++channel == channels.count) channel = 0;
    }
  }
  activate_all<kPrecisionFor<T>>(problem.activation, values, static_cast<Math<T>>(problem.slope));
#pragma unroll
  for (int k = 0; k < kSize; ++k) chunk.values[k] = convert<T>(values[k]);
  chunk.store_up_to(data, count - first);
}

}  // namespace

void apply_epilogue(const Epilogue& problem, const Stream& stream) {
  const plan::Slabs& shape = problem.shape;
  const int64_t count = shape.rows;
  const int64_t run = shape.columns;
  const Channels channels{count, run, plan::Divider<int64_t>(count), plan::Divider<int64_t>(run)};
  const int per_block = kThreads * kChunkBytes / plan::size_of(problem.type);
  const auto config =
      plan::launch_config(stream.device, {shape.count()}, {per_block}, {{kThreads}});
  with_type(problem.type, [&]<class T>(T) {
    launch("map/epilogue", shape, config, stream, epilogue_kernel<T>, problem, shape.count(),
           channels);
  });
}

}  // namespace myops::kernels
