// For channels last with many taps. A block takes a slice of the channels. Its threads first take
// a vector at one source column each, and combine a line's rows into shared memory. They then take
// a vector of one target each, and combine columns from there.
#include "kernels/common/launch.cuh"
#include "kernels/resample/tables.cuh"

namespace myops::kernels {
namespace {

template <class T, bool kDeep>
__global__ void __launch_bounds__(kResampleThreads, sizeof(T) == 4 ? 3 : 2)
    resample_shrink_kernel(const T* source, T* target, const __grid_constant__ ResamplePlan plan) {
  extern __shared__ __align__(16) char storage[];
  constexpr int kVector = Chunk<T>::kSize;
  constexpr int kQuads = kVector / 4;
  const int region = plan.by_slices.divide(blockIdx.x);
  const int first_channel = (blockIdx.x - region * plan.slices) * plan.source_lanes * kVector;
  const int inner = plan.volumes.inner;
  const int lanes = min(plan.source_lanes, (inner - first_channel) / kVector);
  prefetch_share(source, plan.prefetched_bytes);
  const Tables<float> tables(plan, storage, region);
  tables.build(sizeof(T));
  const int first_column = tables.column_span(0).first;
  const int columns = tables.column_span(tables.columns() - 1).end() - first_column;
  const auto staged = [&](int line, int row, int quad) {
    return reinterpret_cast<float4*>(storage) +
           ((line * kGroupRows + row) * kQuads + quad) * plan.line_pitch;
  };
  wait_for_stream();

#pragma unroll 1
  for (Step step = tables.first_step(); step.count > 0; step = tables.after(step)) {
#pragma unroll 1
    for (int item = threadIdx.x; item < step.count * plan.line_pitch; item += kResampleThreads) {
      const int line = plan.by_line_pitch.divide(item);
      const int place = item - line * plan.line_pitch;
      const int column = plan.by_source_lanes.divide(place);
      const int lane = place - column * plan.source_lanes;
      if (column >= columns || lane >= lanes) continue;
      float sums[kGroupRows][kVector];
      tables.template combine_rows<4, kDeep, true>(
          sums,
          source + step.sample * plan.source_size +
              ((first_column + column) * inner + first_channel + lane * kVector),
          tables.source_of(step.first + line),
          [](const T* row) { return *reinterpret_cast<const uint4*>(row); },
          [](uint4 loaded, float (&values)[kVector]) { widen_all<T, kVector>(loaded, values); });
#pragma unroll
      for (int i = 0; i < kGroupRows * kQuads; ++i) {
        const float* const quad = sums[i / kQuads] + i % kQuads * 4;
        staged(line, i / kQuads, i % kQuads)[place] = {quad[0], quad[1], quad[2], quad[3]};
      }
    }
    __syncthreads();
#pragma unroll 1
    for (int item = threadIdx.x; item < step.count * kGroupRows * plan.target_lanes;
         item += kResampleThreads) {
      const int row = plan.by_target_lanes.divide(item);
      const int column = plan.by_source_lanes.divide(item - row * plan.target_lanes);
      const int lane = item - row * plan.target_lanes - column * plan.source_lanes;
      const LineTarget line = tables.target_of(step.first + row / kGroupRows);
      if (column >= tables.columns() || lane >= lanes || row % kGroupRows >= line.rows) continue;
      const Span span = tables.column_span(column);
      const float4* values =
          staged(0, row, 0) + (span.first - first_column) * plan.source_lanes + lane;
      float sums[kVector];
#pragma unroll
      for (float& sum : sums) sum = kEmptySum<float>;
#pragma unroll 4
      for (int tap = 0; tap < span.count; ++tap, values += plan.source_lanes) {
        const float weight = tables.column_weight(column, tap);
#pragma unroll
        for (int quad = 0; quad < kQuads; ++quad) {
          const float4 value = values[quad * plan.line_pitch];
          sums[4 * quad] += weight * value.x;
          sums[4 * quad + 1] += weight * value.y;
          sums[4 * quad + 2] += weight * value.z;
          sums[4 * quad + 3] += weight * value.w;
        }
      }
      *reinterpret_cast<uint4*>(target + step.sample * plan.target_size + line.offset +
                                int64_t{row % kGroupRows} * plan.target_row_size +
                                (column * inner + first_channel + lane * kVector)) =
          narrow_all<T, kVector>(sums);
    }
    __syncthreads();
  }
}

}  // namespace

void resample_shrink(const ResamplePlan& plan, const void* source, void* target,
                     const Stream& stream) {
  with_kernel_kind(plan, [&]<class T>(T, auto deep) {
    if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
      launch("resample/shrink", plan, plan.launch, stream, resample_shrink_kernel<T, deep.value>,
             static_cast<const T*>(source), static_cast<T*>(target), plan);
    }
  });
}

}  // namespace myops::kernels
