// threadIdx.x runs along a row and threadIdx.y over rows. A row takes as few lanes as can hold it
// in registers, so that it is read once, and short rows share a warp.
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/normalize/channels.cuh"

namespace myops::kernels {
namespace {

constexpr int kThreads = 128;

template <class T, int kChunks>
__global__ void __launch_bounds__(kThreads) layer_norm_kernel(const LayerNorm problem) {
  constexpr int kSize = Chunk<T>::kSize;
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const int chunks = row < problem.rows ? problem.chunks : 0;
  const auto for_each_chunk = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (const int chunk = threadIdx.x + i * blockDim.x; chunk < chunks) visit(i, chunk);
    }
  };
  wait_for_stream();

  uint4 words[kChunks];
  for_each_chunk([&](int i, int chunk) {
    words[i] = static_cast<const uint4*>(problem.x)[row * chunks + chunk];
  });
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for_each_chunk([&](int i, int) {
      float part = 0;
#pragma unroll
      for (int k = 0; k < kSize; ++k) part += term(widen<T>(words[i], k));
      sum += part;
    });
    return sum_over(blockDim.x, sum) / static_cast<float>(problem.chunks * kSize);
  };
  const float mean = mean_of([](float x) { return x; });
  const float factor =
      rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + problem.eps);
  for_each_chunk([&](int i, int chunk) {
    float values[kSize];
    const auto with = [&](const void* parameter, auto combine) {
      if (parameter == nullptr) return;
      const uint4 own = static_cast<const uint4*>(parameter)[chunk];
#pragma unroll
      for (int k = 0; k < kSize; ++k) values[k] = combine(values[k], widen<T>(own, k));
    };
#pragma unroll
    for (int k = 0; k < kSize; ++k) values[k] = (widen<T>(words[i], k) - mean) * factor;
    with(problem.scale, [](float value, float scale) { return value * scale; });
    with(problem.shift, [](float value, float shift) { return value + shift; });
    static_cast<uint4*>(problem.y)[row * chunks + chunk] = narrow_all<T, kSize>(values);
  });
}

}  // namespace

void layer_norm(const LayerNorm& problem, const Stream& stream) {
  const int64_t lanes = std::min<int64_t>(
      plan::ceil_power_of_two(plan::ceil_div(problem.chunks, 4)), plan::kWarpSize);
  const int64_t rows = kThreads / lanes;
  const auto config = plan::launch_config(stream.device, {problem.rows}, {rows}, {{lanes, rows}});
  with_type_up_to_float(problem.type, [&]<class T>(T) {
    launch("normalize/layer", plan::Slabs{1, problem.rows, problem.chunks * Chunk<T>::kSize},
           config, stream,
           problem.chunks <= 4 * lanes
               ? layer_norm_kernel<T, 4>
               : layer_norm_kernel<T, kMaxLayerNormChunks / plan::kWarpSize>,
           problem);
  });
}

}  // namespace myops::kernels
