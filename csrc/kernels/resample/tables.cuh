// The tables of a block's region, and the combining of a line's rows that both fast strategies
// share.
#pragma once

#include "kernels/common/prefetch.cuh"
#include "kernels/resample/resample.h"

namespace myops::kernels {

using plan::Box;
using plan::Filter;
using plan::kGroupRows;
using plan::kResampleThreads;
using plan::ResamplePlan;
using plan::Span;

template <class Visitor>
void with_type_or_bytes(const std::optional<plan::DType>& type, Visitor visit) {
  return type ? with_type(*type, visit) : visit(uint8_t{});
}

// Calls `visit` with a value of the plan's type, and whether its kernel combines depths. float64
// has only the kernels that do.
template <class Visitor>
void with_kernel_kind(const ResamplePlan& plan, Visitor visit) {
  with_type_or_bytes(plan.type, [&]<class T>(T type) {
    if constexpr (sizeof(T) < 8) {
      if (plan.volumes.depth.rule.is_identity()) return visit(type, std::false_type{});
    }
    visit(type, std::true_type{});
  });
}

template <Filter kFilter>
inline constexpr int kForward = 2 * static_cast<int>(kFilter);
template <Filter kFilter>
inline constexpr int kBackward = kForward<kFilter> + 1;

// Calls `visit` with the map. For the listed kinds the compiler then knows which it is, and leaves
// out the other rules. A block has nothing to do until its taps are known.
template <int... kKinds, class Visitor>
__device__ __forceinline__ void with_known_kind(const plan::AxisMap& given, Visitor visit) {
  const int kind = given.rule.weight_steps == 0
                       ? 2 * static_cast<int>(given.rule.filter) + given.transposed
                       : -1;
  with_one_of<kKinds..., -1>(kind, [&](auto known) {
    plan::AxisMap map = given;
    if constexpr (known.value >= 0) {
      map.rule.filter = static_cast<plan::Filter>(known.value / 2);
      map.rule.weight_steps = 0;
      map.transposed = known.value % 2;
    }
    visit(map);
  });
}

// Adding anything to it gives that, a negative zero too.
template <class Value>
inline constexpr Value kEmptySum = -Value{0};

template <class Value>
struct alignas(kChunkBytes) RowValues {
  Value rows[kGroupRows];
};

struct alignas(kChunkBytes) LineSource {
  int64_t offset;  // of its first row, from the region's first sample, at the plan's pitch
  uint16_t group;
  uint16_t depth;
  uint16_t slots;  // the source rows that it reads, at each of `depths`
  uint16_t depths;
};

struct alignas(kChunkBytes) LineTarget {
  int64_t offset;
  int rows;        // 0 past the tensor's end
  int source_row;  // the first, from the region's first sample, if the source is copied
};

// Some lines of the region, which starts at `sample`.
struct Step {
  int64_t sample;
  int first;
  int count;  // 0 after the last
};

template <class Value>
class Tables {
 public:
  __device__ __forceinline__ Tables(const ResamplePlan& plan, char* storage,
                                    int region = blockIdx.x)
      : plan_(plan), storage_(storage), origin_(plan.regions(region)) {}

  __device__ __forceinline__ int first_column() const { return origin_.w * plan_.region.w; }
  __device__ __forceinline__ int columns() const {
    return min(plan_.region.w, plan_.volumes.width.targets() - first_column());
  }
  __device__ __forceinline__ int lines() const { return plan_.lines.size.count(); }

  __device__ __forceinline__ Span column_span(int column) const {
    return spans()[plan_.region.d + rows() + column];
  }
  __device__ __forceinline__ Value& column_weight(int column, int tap) const {
    return at<Value>(plan_.tables.column_weights)[tap * plan_.region.w + column];
  }
  __device__ __forceinline__ LineSource& source_of(int line) const {
    return at<LineSource>(plan_.tables.lines)[line];
  }
  __device__ __forceinline__ LineTarget& target_of(int line) const {
    return at<LineTarget>(plan_.tables.lines)[lines() + line];
  }

  __device__ __forceinline__ Step step_at(int64_t sample, int first) const {
    const int samples = max(min(plan_.volumes.outer - sample, int64_t{plan_.region.n}), int64_t{0});
    const int end = min(samples * plan_.region.d * plan_.region.h,
                        (plan_.by_period.divide(first) + 1) * plan_.step_period);
    return {sample, first, max(min(end - first, plan_.step_lines), 0)};
  }
  __device__ __forceinline__ Step first_step() const {
    return step_at(int64_t{origin_.n} * plan_.region.n, 0);
  }
  __device__ __forceinline__ Step after(Step step) const {
    if (step.first + step.count < lines()) return step_at(step.sample, step.first + step.count);
    return step_at(step.sample + int64_t{plan_.regions.size.n} * plan_.region.n, 0);
  }

  // By the whole block. Returns the most taps that a column has, up to 4, and otherwise 0.
  __device__ __forceinline__ int build(int element_bytes) const {
    const int entries = plan_.region.d + rows() + plan_.region.w;
    int column_taps = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < entries; i += kResampleThreads) {
      with_entry(i, [&](const plan::AxisMap& map, int target) {
        spans()[i] = target < map.targets() ? map.sources_of(target) : Span{map.sources(), 0};
      });
      if (i >= plan_.region.d + rows()) column_taps = max(column_taps, spans()[i].count);
    }
    for (int i = threadIdx.x; i < rows() * plan_.taps.h; i += kResampleThreads)
      at<Value>(plan_.tables.row_weights)[i] = NAN;
    const bool over_one = __syncthreads_or(column_taps > 1);
#pragma unroll 1
    for (int i = threadIdx.x; i < entries; i += kResampleThreads) write_weights(i, element_bytes);
    const bool over_two = __syncthreads_or(column_taps > 2);
#pragma unroll 1
    for (int line = threadIdx.x; line < lines(); line += kResampleThreads) write_line(line);
    const bool over_three = __syncthreads_or(column_taps > 3);
    return __syncthreads_or(column_taps > plan::kRegisterTaps)
               ? 0
               : 1 + over_one + over_two + over_three;
  }

  // `load` takes `source`, moved to a row, and `widen` turns what it returns into values. `kBatch`
  // rows are loaded at once. Unless `kDeep`, the depth is left as it is.
  template <int kBatch, bool kDeep, bool kGlobal, class T, int kValues, class Load, class Widen>
  __device__ __forceinline__ void combine_rows(Value (&sums)[kGroupRows][kValues], const T* source,
                                               LineSource line, Load load, Widen widen) const {
    struct alignas(4 * kBatch) Offsets {
      unsigned bytes[kBatch];
    };
    const auto* const weights =
        at<RowValues<Value>>(plan_.tables.row_weights) + line.group * plan_.taps.h;
#pragma unroll
    for (int i = 0; i < kGroupRows * kValues; ++i)
      sums[i / kValues][i % kValues] = kEmptySum<Value>;
    source += line.offset;
    if constexpr (kGlobal) keep_in_registers(source);
#pragma unroll 1
    for (int first = 0; first < line.slots; first += kBatch) {
      const Offsets rows = *reinterpret_cast<const Offsets*>(row_offsets(line) + first);
      const auto for_each_row = [&](const T* plane, auto visit) {
        decltype(load(plane)) loaded[kBatch] = {};
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (i == 0 || first + i < line.slots)
            loaded[i] = load(
                reinterpret_cast<const T*>(reinterpret_cast<const char*>(plane) + rows.bytes[i]));
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (!kDeep && i > 0 && first + i >= line.slots) return;
          Value values[kValues];
          widen(loaded[i], values);
          visit(i, values);
        }
      };
      const auto add_row = [&](int i, const Value(&values)[kValues]) {
        const RowValues<Value> own = weights[first + i];
#pragma unroll
        for (int j = 0; j < kGroupRows * kValues; ++j) {
          if (!isnan(own.rows[j / kValues]))
            sums[j / kValues][j % kValues] += own.rows[j / kValues] * values[j % kValues];
        }
      };
      if constexpr (kDeep) {
        Value merged[kBatch][kValues];
#pragma unroll
        for (int i = 0; i < kBatch * kValues; ++i)
          merged[i / kValues][i % kValues] = kEmptySum<Value>;
#pragma unroll 1
        for (int depth = 0; depth < line.depths; ++depth) {
          const Value factor =
              at<Value>(plan_.tables.depth_weights)[line.depth * plan_.taps.d + depth];
          for_each_row(source + depth * plan_.plane_pitch,
                       [&](int i, const Value(&values)[kValues]) {
#pragma unroll
                         for (int k = 0; k < kValues; ++k) merged[i][k] += factor * values[k];
                       });
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (i == 0 || first + i < line.slots) add_row(i, merged[i]);
        }
      } else {
        for_each_row(source, add_row);
      }
    }
  }

 private:
  template <class T>
  __device__ __forceinline__ T* at(int offset) const {
    return reinterpret_cast<T*>(storage_ + offset);
  }

  __device__ __forceinline__ int rows() const { return plan_.region.h * kGroupRows; }

  __device__ __forceinline__ unsigned* row_offsets(LineSource line) const {
    return at<unsigned>(plan_.tables.row_offsets) + line.group * plan_.taps.h;
  }

  // Of the depths, then the rows, then the columns.
  __device__ __forceinline__ Span* spans() const { return at<Span>(plan_.tables.spans); }

  template <class Visitor>
  __device__ __forceinline__ void with_entry(int i, Visitor visit) const {
    const int row = i - plan_.region.d;
    const plan::Volumes& volumes = plan_.volumes;
    const plan::AxisMap* const map =
        row < 0 ? &volumes.depth : (row < rows() ? &volumes.height : &volumes.width);
    const int target =
        row < 0 ? origin_.d * plan_.region.d + i
                : (row < rows() ? origin_.h * rows() + row : first_column() + row - rows());
    with_known_kind<kForward<Filter::kWindow>, kBackward<Filter::kWindow>,
                    kForward<Filter::kLinear>, kBackward<Filter::kLinear>,
                    kBackward<Filter::kCubic>>(
        *map, [&](const plan::AxisMap& known) { visit(known, target); });
  }

  // A group has a slot for each source row that any of its rows reads. Returns the first of a
  // row's.
  __device__ __forceinline__ int first_slot(int row) const {
    const Span* const of_rows = spans() + plan_.region.d;
    int slot = 0;
    for (int i = row / kGroupRows * kGroupRows; i < row; ++i)
      slot += min(of_rows[i].count, of_rows[i + 1].first - of_rows[i].first);
    return slot;
  }

  __device__ __forceinline__ int slots_of(int group) const {
    const int last = group * kGroupRows + kGroupRows - 1;
    return first_slot(last) + spans()[plan_.region.d + last].count;
  }

  // A row's weight in a slot that it does not read stays NaN. A zero would spread infinities.
  __device__ __forceinline__ void write_weights(int i, int element_bytes) const {
    const Span span = spans()[i];
    const int row = i - plan_.region.d;
    Value* weights = at<Value>(plan_.tables.depth_weights) + i * plan_.taps.d;
    int step = 1;
    if (row >= rows()) {
      weights = &column_weight(row - rows(), 0);
      step = plan_.region.w;
    } else if (row >= 0) {
      // Every second group goes upwards, so that neighbours reach the rows they share at one time.
      const int group = row / kGroupRows;
      const int direction = (origin_.h * plan_.region.h + group) % 2 == 0 ? 1 : -1;
      const int slot = group * plan_.taps.h +
                       (direction > 0 ? first_slot(row) : slots_of(group) - 1 - first_slot(row));
      weights = at<Value>(plan_.tables.row_weights) + slot * kGroupRows + row % kGroupRows;
      step = direction * kGroupRows;
      const int own = row % kGroupRows == kGroupRows - 1
                          ? span.count
                          : min(span.count, spans()[i + 1].first - span.first);
      const int from_first = span.first - spans()[i - row % kGroupRows].first;
      for (int tap = 0; tap < own; ++tap)
        at<unsigned>(plan_.tables.row_offsets)[slot + direction * tap] =
            (from_first + tap) * plan_.row_pitch * element_bytes;
    }
    with_entry(i, [&](const plan::AxisMap& map, int target) {
      map.for_each_tap(target, span, [&](int tap, double weight) { weights[tap * step] = weight; });
    });
  }

  __device__ __forceinline__ void write_line(int line) const {
    const plan::Volumes& volumes = plan_.volumes;
    const Box in_region = plan_.lines(line);
    const int64_t sample = in_region.n;
    const int depth = origin_.d * plan_.region.d + in_region.d;
    const int row = origin_.h * rows() + in_region.h * kGroupRows;

    const Span depths = spans()[in_region.d];
    const bool exists = depth < volumes.depth.targets() && row < volumes.height.targets();
    const int64_t source_row =
        (sample * volumes.depth.sources() + depths.first) * volumes.height.sources() +
        spans()[plan_.region.d + in_region.h * kGroupRows].first;
    source_of(line) = {source_row * plan_.row_pitch, static_cast<uint16_t>(in_region.h),
                       static_cast<uint16_t>(in_region.d),
                       static_cast<uint16_t>(exists ? slots_of(in_region.h) : 0),
                       static_cast<uint16_t>(depths.count)};
    target_of(line) = {
        (((sample * volumes.depth.targets() + depth) * volumes.height.targets() + row) *
             volumes.width.targets() +
         first_column()) *
            volumes.inner,
        exists ? min(kGroupRows, volumes.height.targets() - row) : 0, static_cast<int>(source_row)};
  }

  const ResamplePlan& plan_;
  char* storage_;
  Box origin_;  // in regions
};

// Writes one unit to each row of a line.
template <class T, int kUnit>
__device__ __forceinline__ void store_rows(T* target, const ResamplePlan& plan, LineTarget line,
                                           const Math<T> (&sums)[kGroupRows][kUnit]) {
  target += line.offset;
#pragma unroll
  for (int row = 0; row < kGroupRows; ++row, target += plan.target_row_size) {
    keep_in_registers(target);
    const auto packed = narrow_all<T, kUnit>(sums[row]);
    if (row < line.rows) *reinterpret_cast<Bytes<kUnit * sizeof(T)>*>(target) = packed;
  }
}

}  // namespace myops::kernels
