// For channels last. A thread takes a vector of channels at one column of a line, and lanes run
// along the channels. It combines the columns of each source row, then adds that to the rows.
#include "kernels/common/launch.cuh"
#include "kernels/resample/tables.cuh"

namespace myops::kernels {
namespace {

// `kTaps` is the most that a column has, or 0 for any number. Loads are then batched along the row.
template <class T, int kVector, bool kDeep, int kTaps>
__device__ __forceinline__ void combine(Math<T> (&sums)[kGroupRows][kVector],
                                        const Tables<Math<T>>& tables, LineSource line, int column,
                                        const T* source, unsigned inner) {
  using Value = Math<T>;
  using Unit = Bytes<kVector * sizeof(T)>;
  constexpr int kLoads = kTaps == 0 ? 4 : kTaps;
  struct Loaded {
    Unit units[kLoads];
    const T* row;
  };
  const Span span = tables.column_span(column);
  source += int64_t{span.first} * inner;
  const auto load_from = [&](const T* row, int first) {
    Loaded loaded{{}, row};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i < span.count)
        loaded.units[i] = *reinterpret_cast<const Unit*>(row + inner * (first + i));
    }
    return loaded;
  };
  // A tap that does not exist adds a zero times a negative zero.
  const auto load_weights = [&](Value(&weights)[kLoads], int first) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      weights[i] =
          first + i < span.count ? tables.column_weight(column, first + i) : kEmptySum<Value>;
  };
  Value weights[kLoads];
  load_weights(weights, 0);
  tables.template combine_rows<kVector == 1 || kLoads <= 2 ? (kDeep ? 2 : 4) : 2, kDeep, true>(
      sums, source, line, [&](const T* row) { return load_from(row, 0); },
      [&](Loaded loaded, Value(&values)[kVector]) {
#pragma unroll
        for (Value& value : values) value = kEmptySum<Value>;
#pragma unroll 1
        for (int first = 0;;) {
          if constexpr (kTaps == 0) load_weights(weights, first);
#pragma unroll
          for (int i = 0; i < kLoads; ++i) {
            Value wide[kVector];
            widen_all<T, kVector>(loaded.units[i], wide);
#pragma unroll
            for (int k = 0; k < kVector; ++k) values[k] += weights[i] * wide[k];
          }
          if (kTaps > 0 || loaded.row == nullptr || (first += kLoads) >= span.count) break;
          loaded = load_from(loaded.row, first);
        }
      });
}

template <class T, int kVector, bool kDeep>
__global__ void __launch_bounds__(kResampleThreads, (kVector > 1 ? 512 : 768) / kResampleThreads)
    resample_direct_kernel(const T* source, T* target, const __grid_constant__ ResamplePlan plan) {
  extern __shared__ __align__(16) char storage[];
  const Tables<Math<T>> tables(plan, storage);
  prefetch_share(source, plan.prefetched_bytes);
  const int column_taps = tables.build(sizeof(T));
  const auto inner = static_cast<unsigned>(plan.volumes.inner);
  wait_for_stream();

  with_one_of<2, 1, 3, 4, 0>(column_taps, [&](auto taps) {
#pragma unroll 1
    for (Step step = tables.first_step(); step.count > 0; step = tables.after(step)) {
      const T* const sources = source + step.sample * plan.source_size;
      T* const targets = target + step.sample * plan.target_size;
#pragma unroll 1
      for (int item = threadIdx.x; item < step.count * plan.target_lanes;
           item += kResampleThreads) {
        const int line = plan.by_target_lanes.divide(item);
        const int lane = item - line * plan.target_lanes;
        const int column = plan.by_source_lanes.divide(lane);
        if (column >= tables.columns()) continue;
        Math<T> sums[kGroupRows][kVector];
        combine<T, kVector, kDeep, taps.value>(
            sums, tables, tables.source_of(step.first + line), column,
            sources + (lane - column * plan.source_lanes) * kVector, inner);
        store_rows(targets + lane * kVector, plan, tables.target_of(step.first + line), sums);
      }
    }
  });
}

}  // namespace

void resample_direct(const ResamplePlan& plan, const void* source, void* target,
                     const Stream& stream) {
  with_kernel_kind(plan, [&]<class T>(T, auto deep) {
    launch("resample/direct", plan, plan.launch, stream,
           plan.source_unit == 1
               ? resample_direct_kernel<T, 1, deep.value>
               : resample_direct_kernel<T, plan::resample_vector(sizeof(T)), deep.value>,
           static_cast<const T*>(source), static_cast<T*>(target), plan);
  });
}

}  // namespace myops::kernels
