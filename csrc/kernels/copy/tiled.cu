// One block per tile. It stages the aligned chunks that cover the tile's source rows in shared
// memory; then each thread gathers one aligned destination chunk at a time, unit by unit. Global
// accesses are thus 16 bytes wide for any shape and alignment, except at the ends of destination
// rows, which a last pass writes singly. plan/copy_staging.h has the layout.
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/copy/copy.h"
#include "kernels/copy/units.cuh"
#include "plan/copy_staging.h"

namespace myops::kernels {
namespace {

// Gathers a chunk whose i-th unit is `read(i)`.
template <class Dst, class Read>
__device__ __forceinline__ Chunk<Dst> gather(Read read) {
  if constexpr (sizeof(Dst) > 1) {
    Chunk<Dst> chunk;
#pragma unroll
    for (int i = 0; i < Chunk<Dst>::kSize; ++i) chunk.values[i] = read(i);
    return chunk;
  } else {
    const int turn = plan::first_word(threadIdx.x);
    const auto word = [&](int step) {
      const int first = 4 * ((turn + step) & 3);
      return __byte_perm(__byte_perm(read(first), read(first + 1), 0x40),
                         __byte_perm(read(first + 2), read(first + 3), 0x40), 0x5410);
    };
    uint4 words{word(0), word(1), word(2), word(3)};
    if (turn & 1) words = {words.w, words.x, words.y, words.z};
    if (turn & 2) words = {words.z, words.w, words.x, words.y};
    return Chunk<Dst>::from_words(words);
  }
}

template <class Src, class Dst, int kRunAxes>
__global__ void __launch_bounds__(plan::kMaxTileThreads)
    copy_tiled_kernel(const char* src, const char* src_end, char* dst,
                      const __grid_constant__ plan::TiledCopy copy) {
  extern __shared__ __align__(128) char tile[];
  const plan::TileGrid::Tile place = copy.grid.tile(blockIdx.x);
  src += place.origin.src;
  dst += place.origin.dst;
  const int tile_skew = skew_of(src);

#pragma unroll 1
  for (int i = threadIdx.x; i < copy.loads.count; i += blockDim.x) {
    const auto [row, chunk] = copy.loads[i];
    const auto start = copy.src_rows(row);
    const int row_in_tile = tile_skew + start.shared;
    const int offset = chunk * kChunkBytes - (row_in_tile & (kChunkBytes - 1));
    char* const to = tile + copy.swizzle(row_in_tile + offset);
    if (i == threadIdx.x) wait_for_stream();
    const char* const from = src + start.global + offset;
    if (offset >= copy.src_run_bytes) continue;
    if (from + kChunkBytes <= src_end) {
      stage_chunk(to, from);
    } else {
#pragma unroll 1
      for (int byte = 0; from + byte < src_end; ++byte) to[byte] = from[byte];
    }
  }

  struct Item {
    Dst* row;
    int row_in_tile;
    int number;
    RunParts<Dst> parts;
  };
  const auto item_at = [&](const plan::RowItems& items, int i) {
    const auto [row, number] = items[i];
    const auto start = copy.dst_rows(row);
    Dst* const out = reinterpret_cast<Dst*>(dst + start.global);
    return Item{out, tile_skew + start.shared, number, {out, copy.dst_run.units, copy.granule}};
  };
  const auto read = [&](const Item& item, int unit) {
    const int offset = item.row_in_tile + copy.dst_run.offset<kRunAxes>(unit);
    return convert<Dst>(*reinterpret_cast<const Src*>(tile + copy.swizzle(offset)));
  };

  // The first store is located while the loads are in flight.
  Item item = item_at(copy.stores, threadIdx.x);
  wait_for_own_chunks();
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < copy.stores.count;) {
    const int first = item.number * Chunk<Dst>::kSize;
    if (first < item.parts.body) {
      const int unit = item.parts.head + first;
      gather<Dst>([&](int k) { return read(item, unit + k); }).store(item.row + unit);
    }
    i += blockDim.x;
    if (i < copy.stores.count) item = item_at(copy.stores, i);
  }

  const bool heads = place.first || !copy.overlapping;
  const bool tails = place.last || !copy.overlapping;
  if (!heads && !tails) return;
#pragma unroll 1
  for (int i = threadIdx.x; i < copy.edges.count; i += blockDim.x) {
    item = item_at(copy.edges, i);
    const int unit = item.parts.edge(item.number);
    if (item.number < item.parts.head ? heads : tails && unit < copy.dst_run.units) {
      item.row[unit] = read(item, unit);
    }
  }
}

}  // namespace

void copy_tiled(const plan::CopyPlan& plan, const Stream& stream) {
  const plan::TiledCopy copy(plan);
  const auto config =
      plan::launch_config(stream.device, {copy.grid.count()}, {1}, copy.block(plan));
  const char* src_end = plan.src + plan.src_unit;
  for (const plan::Axis& axis : plan.axes) src_end += (axis.size - 1) * axis.src;
  with_units(plan, [&]<class Src, class Dst>(Src, Dst) {
    auto* kernel = copy_tiled_kernel<Src, Dst, plan::kMaxRunAxes>;
    if constexpr (std::is_same_v<Src, Dst>) {
      if (copy.dst_run.axes <= 3) kernel = copy_tiled_kernel<Src, Dst, 3>;
      if (copy.dst_run.axes <= 2) kernel = copy_tiled_kernel<Src, Dst, 2>;
      if (copy.dst_run.axes <= 1) kernel = copy_tiled_kernel<Src, Dst, 1>;
    }
    launch("copy/tiled", plan, config, stream, kernel, plan.src, src_end, plan.dst, copy);
  });
}

}  // namespace myops::kernels
