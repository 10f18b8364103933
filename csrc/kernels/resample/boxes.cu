// For maps whose targets are each a plain sum over a small box of sources, times one weight. These
// need no tables. A thread takes one position of several samples, which share its index
// arithmetic, and lanes run along the target's memory.
#include "kernels/common/launch.cuh"
#include "kernels/resample/tables.cuh"

namespace myops::kernels {
namespace {

__device__ __forceinline__ Span sources_along(plan::AxisMap map, int target) {
  __builtin_assume(map.rule.filter <= plan::Filter::kNearest);
  return map.sources_of(target);
}

template <class T, int kVector, int kNumber>
__global__ void __launch_bounds__(kResampleThreads)
    resample_boxes_kernel(const T* source, T* target, const __grid_constant__ ResamplePlan plan) {
  static constexpr Box kLoads = plan::box_loads(kNumber, kVector > 1);
  using Unit = Bytes<kVector * sizeof(T)>;
  const plan::Volumes& volumes = plan.volumes;
  prefetch_share(source, plan.prefetched_bytes);
  const int item = blockIdx.x * kResampleThreads + threadIdx.x;
  const int pixel = plan.by_source_lanes.divide(item);
  const Box at = plan.regions(pixel);
  const int inner = volumes.inner;
  const int channel = (item - pixel * plan.source_lanes) * kVector;
  const int samples = min(volumes.outer - int64_t{at.n} * kLoads.n, int64_t{kLoads.n});
  const Span depths = plan.keeps_depth ? Span{at.d, 1} : sources_along(volumes.depth, at.d);
  const Span rows = sources_along(volumes.height, at.h);
  const Span columns = sources_along(volumes.width, at.w);
  const float weight = plan.box_weight != 0 ? plan.box_weight
                                            : 1 / (volumes.depth.rule.divisor_of(at.d, depths) *
                                                   volumes.height.rule.divisor_of(at.h, rows) *
                                                   volumes.width.rule.divisor_of(at.w, columns));
  const unsigned source_size = plan.source_size;
  const unsigned row_pitch = plan.row_pitch;
  source += int64_t{at.n} * kLoads.n * source_size + channel;
  target += int64_t{at.n} * kLoads.n * plan.target_size +
            (position_in(plan.regions.size, at) * inner + channel);
  wait_for_stream();
  if (samples <= 0) return;

  float sums[kLoads.n][kVector];
#pragma unroll
  for (int i = 0; i < kLoads.n * kVector; ++i) sums[i / kVector][i % kVector] = kEmptySum<float>;
#pragma unroll 1
  for (int d = depths.first; d < depths.end(); ++d) {
#pragma unroll 1
    for (int h = rows.first; h < rows.end(); h += kLoads.h) {
#pragma unroll 1
      for (int w = columns.first; w < columns.end(); w += kLoads.w) {
        const auto for_each_load = [&](auto visit) {
#pragma unroll
          for (int tap = 0; tap < kLoads.h * kLoads.w; ++tap) {
            const int row = tap / kLoads.w;
            const int column = tap % kLoads.w;
            const bool exists =
                (row == 0 || h + row < rows.end()) && (column == 0 || w + column < columns.end());
            const unsigned offset = d * static_cast<unsigned>(plan.plane_pitch) +
                                    (h + row) * row_pitch + (w + column) * inner;
#pragma unroll
            for (int n = 0; n < kLoads.n; ++n)
              visit(tap, n, exists, source + (offset + min(n, samples - 1) * source_size));
          }
        };
        Unit loaded[kLoads.h * kLoads.w][kLoads.n];
        for_each_load([&](int tap, int n, bool exists, const T* address) {
          if (exists) loaded[tap][n] = *reinterpret_cast<const Unit*>(address);
        });
        for_each_load([&](int tap, int n, bool exists, const T*) {
          float values[kVector];
          widen_all<T, kVector>(loaded[tap][n], values);
#pragma unroll
          for (int k = 0; k < kVector; ++k) {
            if (exists) sums[n][k] += values[k];
          }
        });
      }
    }
  }
#pragma unroll
  for (int n = 0; n < kLoads.n; ++n) {
#pragma unroll
    for (float& sum : sums[n]) sum *= weight;
    const Unit packed = narrow_all<T, kVector>(sums[n]);
    if (n < samples)
      *reinterpret_cast<Unit*>(target + n * static_cast<unsigned>(plan.target_size)) = packed;
  }
}

}  // namespace

void resample_boxes(const ResamplePlan& plan, const void* source, void* target,
                    const Stream& stream) {
  with_type_or_bytes(plan.type, [&]<class T>(T) {
    if constexpr (sizeof(T) < 8) {
      with_constant<plan::kBoxKernels>(plan.box_kernel, [&](auto number) {
        launch("resample/boxes", plan, plan.launch, stream,
               plan.source_unit == 1
                   ? resample_boxes_kernel<T, 1, number.value>
                   : resample_boxes_kernel<T, plan::resample_vector(sizeof(T)), number.value>,
               static_cast<const T*>(source), static_cast<T*>(target), plan);
      });
    }
  });
}

}  // namespace myops::kernels
