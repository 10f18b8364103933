// For average pools over planes whose windows are long. A warp takes one target, and its lanes run
// along the window's rows.
#include "kernels/common/launch.cuh"
#include "kernels/resample/tables.cuh"

namespace myops::kernels {
namespace {

using plan::kWarpSize;

template <class T>
__global__ void __launch_bounds__(kResampleThreads)
    resample_runs_kernel(const T* source, T* target, const __grid_constant__ ResamplePlan plan) {
  constexpr int kBatch = 8;
  const plan::Volumes& volumes = plan.volumes;
  const int number = blockIdx.x * blockDim.y + threadIdx.y;
  const Box at = plan.regions(number);
  const Span depths = volumes.depth.rule.inputs_of_window(at.d);
  const Span rows = volumes.height.rule.inputs_of_window(at.h);
  const Span columns = volumes.width.rule.inputs_of_window(at.w);
  wait_for_stream();
  if (at.n >= volumes.outer) return;

  double sum = kEmptySum<double>;
#pragma unroll 1
  for (int d = depths.first; d < depths.end(); ++d) {
#pragma unroll 1
    for (int h = rows.first; h < rows.end(); ++h) {
      const T* const row =
          source + (at.n * plan.source_size + d * plan.plane_pitch + h * plan.row_pitch);
#pragma unroll 1
      for (int w = columns.first + threadIdx.x; w < columns.end(); w += kBatch * kWarpSize) {
        Math<T> part = kEmptySum<Math<T>>;
        T values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) values[i] = row[min(w + i * kWarpSize, columns.end() - 1)];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (w + i * kWarpSize < columns.end()) part += convert<Math<T>>(values[i]);
        }
        sum += part;
      }
    }
  }
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) sum += __shfl_xor_sync(~0U, sum, step);
  if (threadIdx.x > 0) return;
  const double divisor = volumes.depth.rule.divisor_of<double>(at.d, depths) *
                         volumes.height.rule.divisor_of<double>(at.h, rows) *
                         volumes.width.rule.divisor_of<double>(at.w, columns);
  target[number] = convert<T>(static_cast<Math<T>>(sum / divisor));
}

}  // namespace

void resample_runs(const ResamplePlan& plan, const void* source, void* target,
                   const Stream& stream) {
  with_type(*plan.type, [&]<class T>(T) {
    launch("resample/runs", plan, plan.launch, stream, resample_runs_kernel<T>,
           static_cast<const T*>(source), static_cast<T*>(target), plan);
  });
}

}  // namespace myops::kernels
