// For targets with up to four taps along each axis. A thread takes one access of a target row: a
// vector of channels, or else a few neighbouring columns. It walks down a strip of rows, combines
// the columns of each source row once, and keeps the last few results in registers.
#include "kernels/common/launch.cuh"
#include "kernels/resample/tables.cuh"

namespace myops::kernels {
namespace {

using plan::kRegisterTaps;

// The weights of the sources before `end`. Those that the target does not read are -0.
template <int kTaps>
struct alignas(kTaps == 2 ? 16 : 8) Taps {
  float weights[kTaps];
  int first;
  int end;
};

__device__ __forceinline__ bool exists(float weight) { return __float_as_int(weight) != INT_MIN; }

// If `inside`, all the taps lie on sources, even those that are not read.
template <int kTaps>
__device__ __forceinline__ void write_taps(Taps<kTaps>& taps, const plan::AxisMap& given,
                                           int target, bool inside) {
  constexpr int kCommonest = kTaps == 1   ? kForward<Filter::kNearest>
                             : kTaps == 4 ? kForward<Filter::kCubic>
                                          : kBackward<Filter::kNearest>;
  target = min(target, given.targets() - 1);
#pragma unroll
  for (float& weight : taps.weights) weight = -0.0F;
  with_known_kind<kCommonest, kForward<Filter::kLinear>, kForward<Filter::kWindow>,
                  kBackward<Filter::kWindow>>(given, [&](const plan::AxisMap& map) {
    const Span span = map.sources_of(target);
    const int end = inside ? max(span.end(), kTaps) : span.end();
    taps.first = span.first;
    taps.end = end;
    map.for_each_tap<kTaps>(target, span, [&](int tap, double weight) {
      taps.weights[span.first + tap - end + kTaps] = static_cast<float>(weight) + 0.0F;
    });
  });
}

// A thread's columns of the source, as one vector of channels.
template <class T, int kValues, int kTaps>
class Channels {
 public:
  __device__ __forceinline__ Channels(const ResamplePlan& plan, const Taps<kTaps>* columns,
                                      int element)
      : inner_(plan.volumes.inner) {
    const int column = plan.by_inner.divide(element);
    const Taps<kTaps> taps = columns[column];
    offset_ = (taps.end - kTaps - column) * inner_ + element;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      exists_[tap] = exists(taps.weights[tap]);
      weights_[tap] = taps.weights[tap];
    }
  }

  __device__ __forceinline__ void load(const T* row) {
    keep_in_registers(row);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap)
      loaded_[tap] = *reinterpret_cast<const uint4*>(row + (offset_ + tap * inner_));
  }

  __device__ __forceinline__ void combine(float (&sums)[kValues]) const {
#pragma unroll
    for (int k = 0; k < kValues; ++k) {
      sums[k] = kEmptySum<float>;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        if (exists_[tap]) sums[k] += weights_[tap] * widen<T>(loaded_[tap], k);
      }
    }
  }

 private:
  unsigned inner_;
  unsigned offset_;
  float weights_[kTaps];
  bool exists_[kTaps];
  uint4 loaded_[kTaps];
};

// The same, as single elements that each have their own taps.
template <class T, int kValues, int kTaps, bool kPlanar>
class Elements {
 public:
  __device__ __forceinline__ Elements(const ResamplePlan& plan, const Taps<kTaps>* columns,
                                      int element)
      : inner_(kPlanar ? 1 : plan.volumes.inner) {
#pragma unroll
    for (int k = 0; k < kValues; ++k) {
      const int own = element + k;
      const int column = kPlanar ? own : plan.by_inner.divide(own);
      const Taps<kTaps> taps = columns[column];
      offsets_[k] = (taps.end - kTaps - column) * inner_ + own;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) weights_[k][tap] = taps.weights[tap];
    }
  }

  __device__ __forceinline__ void load(const T* row) {
    keep_in_registers(row);
#pragma unroll
    for (int k = 0; k < kValues; ++k) {
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap)
        loaded_[k][tap] =
            reinterpret_cast<const Bytes<sizeof(T)>*>(row + offsets_[k])[tap * inner_];
    }
  }

  __device__ __forceinline__ void combine(float (&sums)[kValues]) const {
    const auto add_up = [&](bool only_those_read) {
#pragma unroll
      for (int k = 0; k < kValues; ++k) {
        sums[k] = kEmptySum<float>;
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          if (!only_those_read || exists(weights_[k][tap]))
            sums[k] += weights_[k][tap] * widen<T>(loaded_[k][tap], 0);
        }
      }
    };
    // A tap that is not read does harm only by making a NaN.
    add_up(false);
    bool has_nan = false;
#pragma unroll
    for (int k = 0; k < kValues; k += 2) has_nan |= is_unordered(sums[k], sums[k + 1]);
    if (__builtin_expect(has_nan, false)) add_up(true);
  }

 private:
  unsigned inner_;
  unsigned offsets_[kValues];
  float weights_[kValues][kTaps];
  unsigned loaded_[kValues][kTaps];
};

template <bool kDeep, int kValues, class T, int kTaps, class Columns>
__device__ __forceinline__ void walk(const ResamplePlan& plan, Columns columns,
                                     const Taps<kTaps>* rows, int count,
                                     const Taps<kRegisterTaps>& depths, const T* source,
                                     T* target) {
  const int first_depth = depths.first;
  const int end_depth = depths.end;
  float kept[kTaps][kValues] = {};
  int next = 0;
  int loaded = -1;
  const int last_ahead = plan.reads_ahead ? rows[count - 1].end - 1 : 0;
#pragma unroll 1
  for (const Taps<kTaps>* const end = rows + count; rows < end; ++rows) {
    const Taps<kTaps> taps = *rows;
#pragma unroll 1
    for (next = max(next, taps.first); next < taps.end; ++next) {
#pragma unroll
      for (int i = 0; i < (kTaps - 1) * kValues; ++i)
        kept[i / kValues][i % kValues] = kept[i / kValues + 1][i % kValues];
      const T* row = source + next * static_cast<unsigned>(plan.row_pitch);
      if constexpr (kDeep) {
#pragma unroll
        for (float& sum : kept[kTaps - 1]) sum = kEmptySum<float>;
#pragma unroll 1
        for (int depth = first_depth; depth < end_depth; ++depth, row += plan.plane_pitch) {
          const float weight = depths.weights[depth - end_depth + kRegisterTaps];
          float sums[kValues];
          columns.load(row);
          columns.combine(sums);
#pragma unroll
          for (int k = 0; k < kValues; ++k) kept[kTaps - 1][k] += weight * sums[k];
        }
      } else {
        if (loaded != next) columns.load(row);
        columns.combine(kept[kTaps - 1]);
        if (next < last_ahead) {
          loaded = next + 1;
          columns.load(row + plan.row_pitch);
        }
      }
    }
    float sums[kValues];
#pragma unroll
    for (int k = 0; k < kValues; ++k) {
      sums[k] = kEmptySum<float>;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        if (exists(taps.weights[tap])) sums[k] += taps.weights[tap] * kept[tap][k];
      }
    }
    *reinterpret_cast<Bytes<kValues * sizeof(T)>*>(target) = narrow_all<T, kValues>(sums);
    target += plan.target_row_size;
  }
}

template <class T, int kValues, int kTaps, bool kInVectors, bool kDeep>
__global__ void __launch_bounds__(kResampleThreads)
    resample_walk_kernel(const T* source, T* target, const __grid_constant__ ResamplePlan plan) {
  extern __shared__ __align__(16) char storage[];
  const plan::Volumes& volumes = plan.volumes;
  const Box origin = plan.regions(blockIdx.x) * plan.region;
  const int rows = plan.region.h * plan.strip_rows;
  const int first_column = plan.by_inner.divide(origin.w * kValues);
  const int columns =
      plan.by_inner.divide((origin.w + plan.region.w) * kValues - 1) + 1 - first_column;
  auto* const depth_taps = reinterpret_cast<Taps<kRegisterTaps>*>(storage);
  auto* const taps = reinterpret_cast<Taps<kTaps>*>(storage + plan.tables.spans);
  prefetch_share(source, plan.prefetched_bytes);
  // Warps take one axis at a time.
  const int first_row_entry = plan::round_up(columns, plan::kWarpSize);
#pragma unroll 1
  for (int i = threadIdx.x; i < first_row_entry + rows; i += blockDim.x) {
    const int row = i - first_row_entry;
    if (i < columns || row >= 0)
      write_taps(taps[row < 0 ? rows + i : row], *(row < 0 ? &volumes.width : &volumes.height),
                 row < 0 ? first_column + i : origin.h * plan.strip_rows + row, row < 0);
  }
  if (const int i = blockDim.x - 1 - threadIdx.x; i < plan.region.d) {
    if constexpr (kDeep) {
      write_taps(depth_taps[i], volumes.depth, origin.d + i, false);
    } else {
      depth_taps[i] = {{0, 0, 0, 1}, 0, 1};
    }
  }
  const int line = plan.by_target_lanes.divide(threadIdx.x);
  const Box own =
      plan.lines(line) + Box{0, 0, 0, static_cast<int>(threadIdx.x) - line * plan.region.w};
  const Box at = (origin + own) * Box{1, 1, plan.strip_rows, kValues};
  __syncthreads();
  wait_for_stream();
  if (own.n >= plan.region.n || at.n >= volumes.outer || at.d >= volumes.depth.targets() ||
      at.h >= volumes.height.targets() || at.w >= plan.target_row_size)
    return;
  const Taps<kRegisterTaps>& depths = depth_taps[own.d];
  const auto walk_with = [&]<class Columns>(std::type_identity<Columns>) {
    walk<kDeep, kValues>(
        plan, Columns(plan, taps + rows - first_column, at.w), taps + own.h * plan.strip_rows,
        min(plan.strip_rows, volumes.height.targets() - at.h), depths,
        source + at.n * plan.source_size + depths.first * plan.plane_pitch,
        target + at.n * plan.target_size +
            ((at.d * volumes.height.targets() + at.h) * plan.target_row_size + at.w));
  };
  if constexpr (kInVectors) {
    walk_with(std::type_identity<Channels<T, kValues, kTaps>>{});
  } else if (volumes.inner == 1) {
    walk_with(std::type_identity<Elements<T, kValues, kTaps, true>>{});
  } else {
    walk_with(std::type_identity<Elements<T, kValues, kTaps, false>>{});
  }
}

template <class T, int kTaps, bool kDeep>
auto walk_kernel(const ResamplePlan& plan) {
  constexpr int kVector = Chunk<T>::kSize;
  if (plan.source_unit > 1) return resample_walk_kernel<T, kVector, kTaps, true, kDeep>;
  if constexpr (sizeof(T) == 2 || kDeep) {
    if (plan.target_unit == 4) return resample_walk_kernel<T, 4, kTaps, false, kDeep>;
  }
  return resample_walk_kernel<T, 2, kTaps, false, kDeep>;
}

}  // namespace

void resample_walk(const ResamplePlan& plan, const void* source, void* target,
                   const Stream& stream) {
  with_type(*plan.type, [&]<class T>(T) {
    if constexpr (sizeof(T) < 8) {
      with_one_of<1, 2, 3, 4>(plan.taps.w, [&](auto taps) {
        launch("resample/walk", plan, plan.launch, stream,
               !plan.keeps_depth ? walk_kernel<T, taps.value, true>(plan)
                                 : walk_kernel<T, taps.value, false>(plan),
               static_cast<const T*>(source), static_cast<T*>(target), plan);
      });
    }
  });
}

}  // namespace myops::kernels
