// For planes, and for pixels of a few channels. Threads first run along source rows and combine a
// line's rows into shared memory, where a column's four results lie together. They then run along
// target rows and combine columns, with one load for each tap of all four rows.
#include "kernels/common/launch.cuh"
#include "kernels/resample/tables.cuh"

namespace myops::kernels {
namespace {

using plan::kStagedColumns;
using plan::staged_place;

template <class T, bool kCopies, bool kDeep>
class StagedBlock {
 public:
  using Value = Math<T>;

  __device__ __forceinline__ StagedBlock(const ResamplePlan& plan, char* storage)
      : plan_(plan),
        tables_(plan, storage),
        staging_(reinterpret_cast<RowValues<Value>*>(storage)) {}

  __device__ __forceinline__ void run(const T* source, T* target) {
    constexpr int kWidest = sizeof(T) == 8 ? 2 : 4;
    prefetch_share(source, plan_.prefetched_bytes);
    const int column_taps = tables_.build(sizeof(T));
    first_ = tables_.column_span(0).first * plan_.volumes.inner & -plan_.source_unit;
    const int width =
        tables_.column_span(tables_.columns() - 1).end() * plan_.volumes.inner - first_;
    write_taps(column_taps);
    wait_for_stream();
    Step step = tables_.first_step();
    if constexpr (kCopies) {
      start_copying(source, step, width);
      wait_for_own_chunks();
      __syncthreads();
    }
#pragma unroll 1
    for (Step next; step.count > 0; step = next) {
      if (width > 0) {
        with_one_of<kCopies ? 2 : kWidest, 2, 1>(plan_.source_unit, [&](auto unit) {
          combine_rows<unit.value>(rows_of(source, step), width, step);
        });
      }
      __syncthreads();
      next = tables_.after(step);
      if constexpr (kCopies) start_copying(source, next, width);
      with_one_of<sizeof(T) < 4 ? 2 : 1, 1>(plan_.target_unit, [&](auto unit) {
        with_one_of<2, 1, 3, 4, 0>(column_taps, [&](auto taps) {
          combine_columns<unit.value, taps.value>(target + step.sample * plan_.target_size, step);
        });
      });
      if constexpr (kCopies) wait_for_own_chunks();
      __syncthreads();
    }
  }

 private:
  struct alignas(2 * sizeof(Value)) Tap {
    int place;  // in bytes of a line
    Value weight;
  };

  // What each variant works out from it then stays inside that variant, and takes no register
  // outside.
  __device__ __forceinline__ static int fresh_thread() {
    int thread = threadIdx.x;
#ifdef __CUDA_ARCH__
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#endif
    return thread;
  }

  __device__ __forceinline__ int inner() const { return static_cast<int>(plan_.volumes.inner); }
  __device__ __forceinline__ int elements() const { return tables_.columns() * inner(); }

  __device__ __forceinline__ Tap& tap_of(int element, int tap) const {
    return reinterpret_cast<Tap*>(
        reinterpret_cast<char*>(staging_) +
        plan_.tables.staged_taps)[tap * plan_.region.w * inner() + element];
  }

  __device__ __forceinline__ char* copy() const {
    return reinterpret_cast<char*>(staging_) + plan_.tables.copy;
  }
  __device__ __forceinline__ int64_t row_size() const {
    return plan_.volumes.width.sources() * plan_.volumes.inner;
  }
  __device__ __forceinline__ bool copies_whole_rows() const { return plan_.regions.size.w == 1; }

  __device__ __forceinline__ const T* first_copied(const T* source, Step step) const {
    return source + step.sample * plan_.source_size +
           tables_.target_of(step.first).source_row * row_size() +
           (copies_whole_rows() ? 0 : first_);
  }

  // What the offsets of the step's lines count from.
  __device__ __forceinline__ const T* rows_of(const T* source, Step step) const {
    if constexpr (!kCopies) return source + step.sample * plan_.source_size + first_;
    return reinterpret_cast<const T*>(copy() + skew_of(first_copied(source, step))) -
           tables_.source_of(step.first).offset + (copies_whole_rows() ? first_ : 0);
  }

  __device__ __forceinline__ void start_copying(const T* source, Step step, int width) const {
    if (step.count == 0) return;
    const char* const first = reinterpret_cast<const char*>(first_copied(source, step));
    const int64_t left =
        reinterpret_cast<const char*>(source + plan_.volumes.outer * plan_.source_size) - first;
    const int pitch = plan_.row_pitch * sizeof(T);
    const int rows = copies_whole_rows() ? 1 : plan_.copied_rows;
    const int bytes = copies_whole_rows() ? plan_.copied_rows * pitch : width * sizeof(T);
    const int lanes = copies_whole_rows() ? kResampleThreads : plan::kWarpSize;
    const int thread = fresh_thread();
#pragma unroll 1
    for (int row = copies_whole_rows() ? 0 : thread / plan::kWarpSize; row < rows;
         row += kResampleThreads / plan::kWarpSize) {
      const int64_t offset = row * row_size() * sizeof(T);
      const int available =
          min(int64_t{bytes + kChunkBytes}, max(left - offset, int64_t{-kChunkBytes}));
      const int end = min(bytes, available - (kChunkBytes - 1));
      char* const to = copy() + skew_of(first) + row * pitch;
      int i = (thread & (lanes - 1)) * kChunkBytes - skew_of(first + offset);
#pragma unroll 2
      for (; i < end; i += lanes * kChunkBytes) stage_chunk(to + i, first + offset + i);
      // The chunk in which the source ends.
#pragma unroll 1
      for (const int last = min(i + kChunkBytes, min(bytes, available)); i < last; i += sizeof(T))
        *reinterpret_cast<T*>(to + i) = *reinterpret_cast<const T*>(first + offset + i);
    }
  }

  // Of an element of a target row, in the staged line, where taps are `inner` apart.
  __device__ __forceinline__ Span span_of(int element, int column) const {
    const Span span = tables_.column_span(column);
    return {static_cast<int>(int64_t{span.first - column} * inner() + element - first_),
            span.count};
  }

  // A tap that does not exist adds a zero times a negative zero.
  __device__ __forceinline__ void write_taps(int taps) const {
#pragma unroll 1
    for (int element = threadIdx.x; element < elements(); element += kResampleThreads) {
      const int column = plan_.by_inner.divide(element);
      const Span span = span_of(element, column);
#pragma unroll 1
      for (int tap = 0; tap < taps; ++tap) {
        const int place =
            tap < span.count ? staged_place(span.first + tap * inner()) : plan_.line_pitch - 1;
        tap_of(element, tap) = {
            place * int{sizeof(RowValues<Value>)},
            tap < span.count ? tables_.column_weight(column, tap) : kEmptySum<Value>};
      }
    }
    for (int line = threadIdx.x; line < plan_.step_lines; line += kResampleThreads)
      staging_[(line + 1) * plan_.line_pitch - 1] = {};
  }

  // Units past the `width` that the region reads repeat the last.
  template <int kUnit>
  __device__ __forceinline__ void combine_rows(const T* source, int width, Step step) const {
    constexpr int kUnits = kStagedColumns / kUnit;
    using Unit = Bytes<kUnit * sizeof(T)>;
    struct Loaded {
      Unit units[kUnits];
    };
#pragma unroll 1
    for (int item = fresh_thread(); item < step.count * plan_.source_lanes;
         item += kResampleThreads) {
      const int line = plan_.by_source_lanes.divide(item);
      const int lane = item - line * plan_.source_lanes;
      const auto column = [&](int i) { return (i * plan_.source_lanes + lane) * kUnit; };
      const auto read_column = [&](int i) -> unsigned {
        return min(column(i), (width - 1) & -kUnit);
      };
      Value sums[kGroupRows][kStagedColumns];
      tables_.template combine_rows<sizeof(T) == 8 ? 2 : 4, kDeep, !kCopies>(
          sums, source + read_column(0), tables_.source_of(step.first + line),
          [&](const T* row) {
            Loaded loaded;
#pragma unroll
            for (int i = 0; i < kUnits; ++i)
              loaded.units[i] =
                  *reinterpret_cast<const Unit*>(row + (read_column(i) - read_column(0)));
            return loaded;
          },
          [&](const Loaded& loaded, Value(&values)[kStagedColumns]) {
#pragma unroll
            for (int i = 0; i < kUnits; ++i)
              widen_all<T, kUnit>(loaded.units[i], values + i * kUnit);
          });
#pragma unroll
      for (int k = 0; k < kStagedColumns; ++k)
        staging_[line * plan_.line_pitch + staged_place(column(k / kUnit)) + k % kUnit] = {
            {sums[0][k], sums[1][k], sums[2][k], sums[3][k]}};
    }
  }

  // `kTaps` is the most that a column has, which a thread then keeps in registers, or 0.
  template <int kUnit, int kTaps>
  __device__ __forceinline__ void combine_columns(T* target, Step step) const {
    const int thread = fresh_thread();
    const int own_line = plan_.by_target_lanes.divide(thread);
    const int line_lanes = plan_.by_target_lanes.divide(kResampleThreads);
#pragma unroll 1
    for (int element = (thread - own_line * plan_.target_lanes) * kUnit;
         element < elements() && own_line < line_lanes; element += plan_.target_lanes * kUnit) {
      Tap taps[kUnit][kTaps + 1];
#pragma unroll
      for (int i = 0; i < kUnit * kTaps; ++i)
        taps[i % kUnit][i / kUnit] = tap_of(element + i % kUnit, i / kUnit);
      T* own = target + element;
      keep_in_registers(own);
#pragma unroll 1
      for (int line = own_line; line < step.count; line += line_lanes) {
        const RowValues<Value>* const staged = staging_ + line * plan_.line_pitch;
        Value sums[kGroupRows][kUnit];
#pragma unroll
        for (int k = 0; k < kUnit; ++k) {
          const auto add = [&](RowValues<Value> values, Value weight) {
#pragma unroll
            for (int row = 0; row < kGroupRows; ++row) sums[row][k] += weight * values.rows[row];
          };
#pragma unroll
          for (int row = 0; row < kGroupRows; ++row) sums[row][k] = kEmptySum<Value>;
#pragma unroll
          for (int tap = 0; tap < kTaps; ++tap)
            add(*reinterpret_cast<const RowValues<Value>*>(reinterpret_cast<const char*>(staged) +
                                                           taps[k][tap].place),
                taps[k][tap].weight);
          if constexpr (kTaps == 0) {
            const int column = plan_.by_inner.divide(element + k);
            const Span span = span_of(element + k, column);
#pragma unroll 2
            for (int tap = 0; tap < span.count; ++tap)
              add(staged[staged_place(span.first + tap * inner())],
                  tables_.column_weight(column, tap));
          }
        }
        store_rows(own, plan_, tables_.target_of(step.first + line), sums);
      }
    }
  }

  const ResamplePlan& plan_;
  Tables<Value> tables_;
  RowValues<Value>* staging_;
  int64_t first_;  // of the elements of a source row that are staged
};

template <class T, bool kCopies, bool kDeep>
__global__ void __launch_bounds__(kResampleThreads, (sizeof(T) == 8 ? 512 : 768) / kResampleThreads)
    resample_staged_kernel(const T* source, T* target, const __grid_constant__ ResamplePlan plan) {
  extern __shared__ __align__(16) char storage[];
  StagedBlock<T, kCopies, kDeep>(plan, storage).run(source, target);
}

}  // namespace

void resample_staged(const ResamplePlan& plan, const void* source, void* target,
                     const Stream& stream) {
  with_kernel_kind(plan, [&]<class T>(T, auto deep) {
    launch("resample/staged", plan, plan.launch, stream,
           plan.copied_rows > 0 ? resample_staged_kernel<T, true, deep.value>
                                : resample_staged_kernel<T, false, deep.value>,
           static_cast<const T*>(source), static_cast<T*>(target), plan);
  });
}

}  // namespace myops::kernels
