// For a dense input of short ragged rows, such as 7x7 planes. A block stages many rows in shared
// memory as one stream of aligned chunks. A few threads then reduce each row, a stretch apiece.
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/reduce/lanes.cuh"

namespace myops::kernels {
namespace {

constexpr int kLoadsInFlight = 4;

struct Staged {
  int64_t rows;
  int rows_per_block;
  int length;
  int stretch;
  bool streaming;
  Results results;
  plan::Indexer<int64_t> locate;
};

template <class Reducer, class T = typename Reducer::Element>
__global__ void __launch_bounds__(256)
    reduce_staged_kernel(const T* src, const __grid_constant__ Staged staged) {
  extern __shared__ __align__(16) char storage[];
  const int64_t first_row = int64_t{blockIdx.x} * staged.rows_per_block;
  const int rows = min(int64_t{staged.rows_per_block}, staged.rows - first_row);
  src += first_row * staged.length;
  const int skew = skew_of(src);
  const int bytes = skew + rows * staged.length * int{sizeof(T)};
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int begin = threadIdx.x * staged.stretch;
  const int end = min(begin + staged.stretch, staged.length);
  const ChunkReader reader(staged.streaming);
  wait_for_stream();

  const int threads = blockDim.x * blockDim.y;
  const int whole = bytes / kChunkBytes;
  const uint4* const chunks =
      reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(src) - skew);
  uint4* const staging = reinterpret_cast<uint4*>(storage);
#pragma unroll 1
  for (int first = thread; first < whole; first += kLoadsInFlight * threads) {
    uint4 words[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      words[i] = reader.load(chunks + min(first + i * threads, whole - 1));
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * threads < whole) staging[first + i * threads] = words[i];
    }
  }
  if (thread < bytes % kChunkBytes) {
    storage[whole * kChunkBytes + thread] = reinterpret_cast<const char*>(chunks + whole)[thread];
  }
  __syncthreads();

#pragma unroll 1
  for (int first = 0; first < rows; first += blockDim.y) {
    const int row = first + threadIdx.y;
    const T* const values = reinterpret_cast<const T*>(storage + skew) + row * staged.length;
    Reducer reducer;
    add_each<8>(reducer, begin, row < rows ? end : 0, 1, [&](int i) { return values[i]; });
    merge_in_warp(reducer, blockDim.x);
    if (threadIdx.x == 0 && row < rows)
      staged.results.put(staged.locate(first_row + row).dst, reducer);
  }
}

}  // namespace

void reduce_staged(const plan::ReducePlan& plan, const ReduceBuffers& buffers,
                   const Stream& stream) {
  const int length = static_cast<int>(plan.run[0].size);
  const Staged staged{
      .rows = plan::element_count(plan.outer),
      .rows_per_block = plan.rows_per_block,
      .length = length,
      .stretch = plan::ceil_div(length, plan.lanes) | 1,  // odd, to spread lanes over the banks
      .streaming = plan.streaming,
      .results = Results(plan, buffers, plan.parts() > 1),
      .locate = plan::Indexer<int64_t>(plan.outer),
  };
  with_reducer(plan, [&]<class Reducer>(Reducer) {
    launch("reduce/staged", plan, plan.launch, stream, reduce_staged_kernel<Reducer>,
           static_cast<const typename Reducer::Element*>(plan.src), staged);
  });
}

}  // namespace myops::kernels
