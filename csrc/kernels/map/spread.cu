// Both kernels write the flat output in aligned chunks. The values they spread are few and come
// from cache, so the work is all in finding them cheaply.
#include <algorithm>
#include <numeric>

#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/map/spread.h"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kPlaneChunksPerThread = 2;
constexpr int kMaxRepeats = 8;

template <class T>
struct Source {
  const T* values;
  const int64_t* positions;
  int64_t count;    // of the output
  int64_t sources;  // of `values`
  int64_t rows;
  int64_t columns;
  plan::Divider<int64_t> by_columns;
  plan::Divider<int64_t> by_rows;
  Math<T> scale;

  __device__ __forceinline__ T share(T value) const {
    return convert<T>(convert<Math<T>>(value) * scale);
  }
};

// A distance as an int, or -1 if it is negative or too far to matter.
__device__ __forceinline__ int nearby(int64_t distance) {
  return static_cast<uint64_t>(distance) < (1U << 30) ? static_cast<int>(distance) : -1;
}

// For slabs of one column and at least a chunk of rows, where a chunk meets at most two values.
template <class T, bool kPositioned>
__global__ void __launch_bounds__(kThreads) spread_planes_kernel(T* dst, const Source<T> source) {
  constexpr int kSize = Chunk<T>::kSize;
  const int64_t start =
      (int64_t{blockIdx.x} * kThreads * kPlaneChunksPerThread + threadIdx.x) * kSize;
  const T zero = convert<T>(0.0F);
  wait_for_stream();

  Chunk<T> chunks[kPlaneChunksPerThread];
#pragma unroll
  for (int i = 0; i < kPlaneChunksPerThread; ++i) {
    const int64_t first = min(start + i * kThreads * kSize, source.count - 1);
    const int64_t slab = source.by_rows.divide(first);
    const int64_t row = first - slab * source.rows;
    const int64_t next = min(slab + 1, source.sources - 1);
    const int split = min(source.rows - row, int64_t{kSize});
    const T before = source.values[slab];
    const T after = source.values[next];
    if constexpr (kPositioned) {
      const int hit_before = nearby(source.positions[slab] - row);
      const int hit_after = nearby(source.positions[next] + split);
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        chunks[i].values[k] = k == hit_before ? before : (k == hit_after ? after : zero);
      }
    } else {
      const T shares[] = {source.share(before), source.share(after)};
#pragma unroll
      for (int k = 0; k < kSize; ++k) chunks[i].values[k] = k < split ? shares[0] : shares[1];
    }
  }
#pragma unroll
  for (int i = 0; i < kPlaneChunksPerThread; ++i) {
    const int64_t first = start + i * kThreads * kSize;
    chunks[i].store_up_to(dst + first, source.count - first);
  }
}

// A thread's chunks are a whole number of rows apart, so within a slab they meet the same values.
struct Repeats {
  int count;
  int rows_apart;
  int64_t chunks_apart;
  plan::Divider<int64_t> by_chunks_apart;
};

template <class T, bool kPositioned>
__global__ void __launch_bounds__(kThreads)
    spread_rows_kernel(T* dst, const Source<T> source, const Repeats repeats) {
  constexpr int kSize = Chunk<T>::kSize;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t group = repeats.by_chunks_apart.divide(thread);
  int64_t first = (thread + group * (repeats.count - 1) * repeats.chunks_apart) * kSize;
  wait_for_stream();

  for (int left = repeats.count; left > 0 && first < source.count;) {
    const int64_t line = source.by_columns.divide(first);
    const int64_t slab = source.by_rows.divide(line);
    const int64_t slab_end = (slab + 1) * source.rows * source.columns;
    int64_t row = line - slab * source.rows;
    int64_t row_start = slab * source.columns;
    int64_t column = first - line * source.columns;
    Chunk<T> values;
    int rows_to_hit[kSize];
    const auto fetch = [&](int k, int64_t index) {
      values.values[k] = source.values[index];
      if constexpr (kPositioned) rows_to_hit[k] = nearby(source.positions[index] - row);
    };
    if (column + kSize <= source.columns) {
#pragma unroll
      for (int k = 0; k < kSize; ++k) fetch(k, row_start + column + k);
    } else {
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        fetch(k, min(row_start + column, source.sources - 1));
        if (++column < source.columns) continue;
        column = 0;
        if (++row < source.rows) continue;
        row = 0;
        row_start += source.columns;
      }
    }
    if constexpr (!kPositioned) {
#pragma unroll
      for (T& value : values.values) value = source.share(value);
    }

    int rows_passed = 0;
#pragma unroll 1
    do {
      Chunk<T> chunk = values;
      if constexpr (kPositioned) {
#pragma unroll
        for (int k = 0; k < kSize; ++k) {
          if (rows_to_hit[k] != rows_passed) chunk.values[k] = convert<T>(0.0F);
        }
      }
      chunk.store_up_to(dst + first, source.count - first);
      first += repeats.chunks_apart * kSize;
      rows_passed += repeats.rows_apart;
    } while (--left > 0 && first + kSize <= slab_end);
  }
}

template <class T>
void spread_planes(const Spread& problem, const Source<T>& source, const Stream& stream) {
  const int per_block = kThreads * kPlaneChunksPerThread * Chunk<T>::kSize;
  launch("map/spread_planes", problem.shape,
         plan::launch_config(stream.device, plan::Extent{source.count}, {per_block}, {{kThreads}}),
         stream, problem.positions ? spread_planes_kernel<T, true> : spread_planes_kernel<T, false>,
         static_cast<T*>(problem.dst), source);
}

template <class T>
void spread_rows(const Spread& problem, const Source<T>& source, const Stream& stream) {
  constexpr int64_t kSize = Chunk<T>::kSize;
  const int64_t chunks = plan::ceil_div(source.count, kSize);
  const int64_t resident = plan::resident_blocks(stream.device, {{kThreads}}) * kThreads;
  const int count = static_cast<int>(std::clamp<int64_t>(4 * chunks / resident, 1, kMaxRepeats));
  // Whole rows and whole sectors; as far as a block is wide, if that keeps most threads in one
  // slab.
  const int64_t period = std::lcm(source.columns, 2 * kSize) / kSize;
  const int64_t slab_chunks = source.rows * source.columns / kSize;
  const int64_t apart = plan::round_up(
      std::clamp<int64_t>(slab_chunks / (4 * count), plan::kWarpSize, kThreads), period);
  const Repeats repeats{count, static_cast<int>(apart * kSize / source.columns), apart,
                        plan::Divider<int64_t>(apart)};
  const int64_t threads = plan::ceil_div(chunks, apart * count) * apart;
  launch("map/spread_rows", problem.shape,
         plan::launch_config(stream.device, {threads}, {kThreads}, {{kThreads}}), stream,
         problem.positions ? spread_rows_kernel<T, true> : spread_rows_kernel<T, false>,
         static_cast<T*>(problem.dst), source, repeats);
}

}  // namespace

void spread(const Spread& problem, const Stream& stream) {
  const plan::Slabs& shape = problem.shape;
  with_type(problem.type, [&]<class T>(T) {
    const Source<T> source{static_cast<const T*>(problem.values),
                           problem.positions,
                           shape.count(),
                           shape.slabs * shape.columns,
                           shape.rows,
                           shape.columns,
                           plan::Divider<int64_t>(shape.columns),
                           plan::Divider<int64_t>(shape.rows),
                           static_cast<Math<T>>(1.0 / shape.rows)};
    if (shape.columns == 1 && shape.rows >= Chunk<T>::kSize) {
      spread_planes(problem, source, stream);
    } else {
      spread_rows(problem, source, stream);
    }
  });
}

}  // namespace myops::kernels
