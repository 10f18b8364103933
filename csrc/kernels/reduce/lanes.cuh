// Reducing across the threads that share a run, always in the same order.
#pragma once

#include <cstring>

#include "kernels/common/chunk.cuh"
#include "kernels/reduce/reducers.cuh"

namespace myops::kernels {

// Merges each aligned group of `lanes` threads, a power of two up to 32, into its first thread.
template <class Reducer>
__device__ __forceinline__ void merge_in_warp(Reducer& reducer, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    int words[sizeof(Reducer) / sizeof(int)];
    memcpy(words, &reducer, sizeof(Reducer));
#pragma unroll
    for (int& word : words) word = __shfl_xor_sync(~0U, word, distance);
    Reducer other;
    memcpy(&other, words, sizeof(Reducer));
    reducer.merge(other);
  }
}

// Merges along threadIdx.x, whose extent is a power of two, into the threads where it is 0.
template <class Reducer>
__device__ __forceinline__ void merge_along_x(Reducer& reducer) {
  using plan::kWarpSize;
  merge_in_warp(reducer, min(blockDim.x, kWarpSize));
  if (blockDim.x <= kWarpSize) return;

  __shared__ __align__(16) char storage[kWarpSize * sizeof(Reducer)];
  const int warps = blockDim.x / kWarpSize;
  Reducer* const row = reinterpret_cast<Reducer*>(storage) + threadIdx.y * warps;
  if (threadIdx.x % kWarpSize == 0) row[threadIdx.x / kWarpSize] = reducer;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  reducer = row[threadIdx.x & (warps - 1)];
  merge_in_warp(reducer, warps);
}

// Adds `read(i)` for i = first, first + step, ... below `end`, a batch at a time.
template <int kBatch, class Reducer, class Read>
__device__ __forceinline__ void add_each(Reducer& reducer, int first, int end, int step,
                                         Read read) {
  using Value = Math<typename Reducer::Element>;
  const auto add_batch = [&](bool whole) {
    Value batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int position = first + i * step;
      batch[i] = whole || position < end ? convert<Value>(read(position)) : Reducer::kIdentity;
    }
    reducer.add(batch, [&](int i) { return first + i * step; });
  };
#pragma unroll 1
  for (; first + (kBatch - 1) * step < end; first += kBatch * step) add_batch(true);
  if (first < end) add_batch(false);
}

// How many elements after its value a partner lies.
inline int64_t partner_distance(const plan::ReducePlan& plan) {
  return (reinterpret_cast<intptr_t>(plan.partner.data) - reinterpret_cast<intptr_t>(plan.src)) /
         size_of(plan.type);
}

// A value, times its partner if the reducer has them.
template <class Reducer, class T>
__device__ __forceinline__ Math<T> term_at(const T* value, int64_t distance) {
  if constexpr (kIsPaired<Reducer>)
    return convert<Math<T>>(*value) * convert<Math<T>>(value[distance]);
  return convert<Math<T>>(*value);
}

// The same for a chunk.
template <class Reducer, class T = typename Reducer::Element>
struct Terms {
  __device__ __forceinline__ void load(const ChunkReader& reader, const T* chunk,
                                       int64_t distance) {
    words = reader.load(chunk);
    if constexpr (kIsPaired<Reducer>) partners = reader.load(chunk + distance);
  }

  __device__ __forceinline__ Math<T> operator[](int k) const {
    if constexpr (kIsPaired<Reducer>) return widen<T>(words, k) * widen<T>(partners, k);
    return widen<T>(words, k);
  }

  uint4 words;
  uint4 partners;
};

// Writes the plan's scaled copy of the input.
class Scaler {
 public:
  explicit Scaler(const plan::ReducePlan& plan)
      : scaled_(plan.partner.scaled), src_(plan.src), by_parts_(plan.parts()) {}

  template <class Reducer>
  __device__ __forceinline__ bool runs_with() const {
    return kIsPaired<Reducer> && scaled_.data != nullptr;
  }

  // `slot` numbers partial results.
  template <class T>
  __device__ __forceinline__ T factor(int64_t slot) const {
    return static_cast<const T*>(scaled_.factors)[by_parts_.divide(slot)];
  }

  template <class T>
  __device__ __forceinline__ void put(const T* value, T factor) const {
    const auto x = convert<Math<T>>(*value);
    const auto y = convert<Math<T>>(factor);
    *target(value) = convert<T>(scaled_.divides ? x / y : x * y);
  }

  template <class T>
  __device__ __forceinline__ void put(const T* chunk, uint4 words, uint4 factors) const {
    constexpr int kSize = Chunk<T>::kSize;
    Math<T> values[kSize];
    if (scaled_.divides) {
#pragma unroll
      for (int k = 0; k < kSize; ++k)
        values[k] = quotient<T>(widen<T>(words, k), widen<T>(factors, k));
    } else {
#pragma unroll
      for (int k = 0; k < kSize; ++k) values[k] = widen<T>(words, k) * widen<T>(factors, k);
    }
    *reinterpret_cast<uint4*>(target(chunk)) = narrow_all<T, kSize>(values);
  }

 private:
  template <class T>
  __device__ __forceinline__ T* target(const T* source) const {
    return static_cast<T*>(scaled_.data) + (source - static_cast<const T*>(src_));
  }

  plan::Scaled scaled_;
  const void* src_;
  plan::Divider<int64_t> by_parts_;
};

// A chunk that changes no result, to stand in for one past the end.
template <class Reducer>
__device__ __forceinline__ uint4 identity_words() {
  using T = typename Reducer::Element;
  T values[sizeof(uint4) / sizeof(T)];
#pragma unroll
  for (T& value : values) value = convert<T>(Reducer::kIdentity);
  uint4 words;
  memcpy(&words, values, sizeof(words));
  return words;
}

}  // namespace myops::kernels
