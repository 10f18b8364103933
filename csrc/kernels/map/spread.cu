// Both kernels write the flat output in aligned chunks. The values they spread are few and come
// from cache, so the work is all in finding them cheaply. With positions, a thread writes zeros and
// then the rare value that falls in its own chunks.
#include <algorithm>
#include <numeric>

#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/map/spread.h"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kPlaneChunksPerThread = 2;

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
  bool whole_chunks;  // whether the rows of `values` and `positions` are aligned chunks

  __device__ __forceinline__ T share(T value) const {
    return convert<T>(convert<Math<T>>(value) * scale);
  }
};

__device__ __forceinline__ bool within(int64_t index, int count) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(count);
}

// For slabs of one column and at least a chunk of rows, where a chunk meets at most two values.
template <class T, bool kPositioned>
__global__ void __launch_bounds__(kThreads) spread_planes_kernel(T* dst, const Source<T> source) {
  constexpr int kSize = Chunk<T>::kSize;
  const int64_t start =
      (int64_t{blockIdx.x} * kThreads * kPlaneChunksPerThread + threadIdx.x) * kSize;
  struct Job {
    int64_t slab;
    int64_t row;
    int split;  // elements of the chunk that lie in that slab
    T values[2];
    int64_t positions[2];
  } jobs[kPlaneChunksPerThread];
#pragma unroll
  for (int i = 0; i < kPlaneChunksPerThread; ++i) {
    const int64_t first = start + i * kThreads * kSize;
    jobs[i].slab = source.by_rows.divide(first);
    jobs[i].row = first - jobs[i].slab * source.rows;
    jobs[i].split = min(source.rows - jobs[i].row, int64_t{kSize});
  }
  wait_for_stream();
#pragma unroll
  for (Job& job : jobs) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const bool met = job.slab + side < source.sources && (side == 0 || job.split < kSize);
      job.values[side] = met ? source.values[job.slab + side] : T{};
      if constexpr (kPositioned) job.positions[side] = met ? source.positions[job.slab + side] : -1;
    }
  }
#pragma unroll
  for (int i = 0; i < kPlaneChunksPerThread; ++i) {
    const Job& job = jobs[i];
    const int64_t first = start + i * kThreads * kSize;
    Chunk<T> chunk = Chunk<T>::from_words({});
    if constexpr (!kPositioned) {
      const T shares[] = {source.share(job.values[0]), source.share(job.values[1])};
#pragma unroll
      for (int k = 0; k < kSize; ++k) chunk.values[k] = k < job.split ? shares[0] : shares[1];
    }
    chunk.store_up_to(dst + first, source.count - first);
    if constexpr (kPositioned) {
      const int64_t before = job.positions[0] - job.row;
      if (within(before, job.split)) dst[first + before] = job.values[0];
      if (within(job.positions[1], kSize - job.split)) {
        dst[first + job.split + job.positions[1]] = job.values[1];
      }
    }
  }
}

// A thread's chunks are a whole number of rows apart, so within a slab they meet the same values.
struct Repeats {
  int count;
  int rows_apart;
  int64_t chunks_apart;
  plan::SmallDivider by_rows_apart;
  plan::Divider<int64_t> by_chunks_apart;
};

template <class T, bool kPositioned>
__global__ void __launch_bounds__(kThreads)
    spread_rows_kernel(T* dst, const Source<T> source, const Repeats repeats) {
  constexpr int kSize = Chunk<T>::kSize;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t group = repeats.by_chunks_apart.divide(thread);
  const int64_t step = repeats.chunks_apart * kSize;
  int64_t first = thread * kSize + group * (repeats.count - 1) * step;

  for (int left = repeats.count; left > 0 && first < source.count;) {
    const int64_t line = source.by_columns.divide(first);
    const int64_t slab = source.by_rows.divide(line);
    const int64_t slab_end = (slab + 1) * source.rows * source.columns;
    int64_t row = line - slab * source.rows;
    int64_t row_start = slab * source.columns;
    int64_t column = first - line * source.columns;
    if (left == repeats.count) wait_for_stream();

    Chunk<T> values;
    int rows_to_hit[kSize];
    const auto note_hit = [&](int k, int64_t position) {
      rows_to_hit[k] = within(position - row, 1 << 16) ? position - row : 1 << 16;
    };
    if (source.whole_chunks) {
      values = Chunk<T>::load(source.values + row_start + column);
#pragma unroll
      for (int k = 0; k < kSize && kPositioned; k += 2) {
        const auto pair = Chunk<int64_t>::load(source.positions + row_start + column + k);
        note_hit(k, pair.values[0]);
        note_hit(k + 1, pair.values[1]);
      }
    } else {
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        const int64_t index = min(row_start + column, source.sources - 1);
        values.values[k] = source.values[index];
        if constexpr (kPositioned) note_hit(k, source.positions[index]);
        if (++column < source.columns) continue;
        column = 0;
        if (++row < source.rows) continue;
        row = 0;
        row_start += source.columns;
      }
    }

    Chunk<T> chunk = Chunk<T>::from_words({});
#pragma unroll
    for (int k = 0; k < kSize && !kPositioned; ++k)
      chunk.values[k] = source.share(values.values[k]);
    const int64_t start = first;
    int written = 0;
#pragma unroll 1
    do {
      chunk.store_up_to(dst + first, source.count - first);
      first += step;
    } while (++written < left && first + kSize <= slab_end);
    left -= written;

#pragma unroll
    for (int k = 0; k < kSize && kPositioned; ++k) {
      const int turn = repeats.by_rows_apart.divide(rows_to_hit[k]);
      if (turn < written && turn * repeats.rows_apart == rows_to_hit[k] &&
          start + k < source.count) {
        dst[start + turn * step + k] = values.values[k];
      }
    }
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
  // More repeats where finding the values costs more.
  const int most = source.whole_chunks && !problem.positions ? 4 : 8;
  const int count = static_cast<int>(std::clamp<int64_t>(4 * chunks / resident, 1, most));
  // Whole rows and whole sectors; as far as a block is wide, if that keeps most threads in one
  // slab.
  const int64_t period = std::lcm(source.columns, 2 * kSize) / kSize;
  const int64_t slab_chunks = source.rows * source.columns / kSize;
  const int64_t apart = plan::round_up(
      std::clamp<int64_t>(slab_chunks / (4 * count), plan::kWarpSize, kThreads), period);
  const int rows_apart = static_cast<int>(apart * kSize / source.columns);
  const Repeats repeats{count, rows_apart, apart, plan::SmallDivider(rows_apart),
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
                           static_cast<Math<T>>(1.0 / shape.rows),
                           shape.columns % Chunk<T>::kSize == 0 && skew_of(problem.values) == 0 &&
                               skew_of(problem.positions) == 0};
    if (shape.columns == 1 && shape.rows >= Chunk<T>::kSize) {
      spread_planes(problem, source, stream);
    } else {
      spread_rows(problem, source, stream);
    }
  });
}

}  // namespace myops::kernels
