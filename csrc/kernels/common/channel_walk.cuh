// A thread's part in a plan::ChannelWalk.
#pragma once

#include "kernels/common/chunk.cuh"
#include "plan/channel_walk.h"

namespace myops::kernels {

using plan::ChannelWalk;
using plan::kWalkThreads;

// Calls `visit` with the walk's vector size as a constant.
template <class T, class Visitor>
void with_vector_size(const ChannelWalk& walk, Visitor visit) {
  with_one_of<Chunk<T>::kSize, Chunk<T>::kSize / 2, 1>(walk.vector, visit);
}

template <class T, int kSize>
class Walker {
 public:
  using Vector = Bytes<kSize * sizeof(T)>;

  __device__ __forceinline__ explicit Walker(const ChannelWalk& walk)
      : walk_(walk),
        channel_(walk.channels_last() ? (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kSize
                                      : blockIdx.x),
        items_(channel_ < walk.shape.rows ? walk.items : 0) {}

  // Of element `k` of the thread's vectors. A thread past the last channel repeats that.
  __device__ __forceinline__ int64_t channel(int k) const {
    return min(channel_ + (walk_.channels_last() ? k : 0), walk_.shape.rows - 1);
  }

  // Calls `visit` with the offset of each vector and its values in all the inputs; zeros for a null
  // one. Going `backwards` starts on what the kernel before has left in the cache.
  template <int kLoadsInFlight, int kInputs, class Visitor>
  __device__ __forceinline__ void for_each(const void* const (&inputs)[kInputs], bool backwards,
                                           Visitor visit) const {
    const auto offset_of = [&](int64_t number) {
      const int64_t item = backwards ? items_ - 1 - number : number;
      if (walk_.channels_last()) return item * walk_.shape.rows + channel_;
      const int64_t outer = walk_.by_run.divide(item);
      return (outer * walk_.shape.rows + channel_) * walk_.shape.columns +
             (item - outer * walk_.run) * kSize;
    };
#pragma unroll 1
    for (int64_t first = blockIdx.y * kLoadsInFlight * blockDim.y + threadIdx.y; first < items_;
         first += gridDim.y * kLoadsInFlight * blockDim.y) {
      int64_t offsets[kLoadsInFlight];
      Vector loaded[kLoadsInFlight][kInputs] = {};
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        offsets[i] = offset_of(min(first + i * blockDim.y, items_ - 1));
#pragma unroll
        for (int j = 0; j < kInputs; ++j) {
          if (j == 0 || inputs[j] != nullptr)
            loaded[i][j] =
                *reinterpret_cast<const Vector*>(static_cast<const T*>(inputs[j]) + offsets[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (first + i * blockDim.y >= items_) break;
        Math<T> values[kInputs][kSize];
#pragma unroll
        for (int j = 0; j < kInputs; ++j) widen_all<T, kSize>(loaded[i][j], values[j]);
        visit(offsets[i], values);
      }
    }
  }

  __device__ __forceinline__ static void store(void* tensor, int64_t offset,
                                               const Math<T> (&values)[kSize]) {
    *reinterpret_cast<Vector*>(static_cast<T*>(tensor) + offset) = narrow_all<T, kSize>(values);
  }

  // By the whole block. Calls `put` with the place of each of its partial totals, which are
  // numbered by channel and then by the grid's y, and with the total.
  template <class Value, class Put>
  __device__ __forceinline__ void total(Value (&sums)[kSize], Put put) const {
    __shared__ Value meeting[kSize][kWalkThreads];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (int half = blockDim.y / 2; half > 0; half /= 2) {
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        if (threadIdx.y >= half && threadIdx.y < 2 * half) meeting[k][thread] = sums[k];
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        if (threadIdx.y < half) sums[k] += meeting[k][thread + half * blockDim.x];
      }
    }
    if (threadIdx.y > 0 || items_ == 0) return;
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      if (walk_.channels_last()) put((channel_ + k) * gridDim.y + blockIdx.y, sums[k]);
      if (k > 0) sums[0] += sums[k];
    }
    if (!walk_.channels_last()) put(channel_ * gridDim.y + blockIdx.y, sums[0]);
  }

 private:
  const ChannelWalk& walk_;
  int64_t channel_;
  int64_t items_;
};

}  // namespace myops::kernels
