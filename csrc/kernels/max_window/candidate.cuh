// The largest value so far, for each element of a vector, and if `kTracks` the number of its tap.
// As in torch, the first of equal values wins, and the last NaN.
#pragma once

#include "kernels/max_window/items.cuh"

namespace myops::kernels {

// Minus infinity.
template <class T, int kCount>
__device__ __forceinline__ Bytes<kCount * sizeof(T)> lowest() {
  constexpr unsigned kHalf = std::is_same_v<T, __half> ? 0xfc00 : 0xff80;
  constexpr unsigned kUpper =
      sizeof(T) == 8 ? 0xfff00000 : (sizeof(T) == 4 ? 0xff800000 : kHalf * 0x10001);
  constexpr unsigned kLower = sizeof(T) == 8 ? 0 : kUpper;
  const unsigned words[] = {kLower, kUpper, kLower, kUpper};
  Bytes<kCount * sizeof(T)> packed;
  memcpy(&packed, words, sizeof(packed));
  return packed;
}

template <class T, int kVector, bool kTracks>
class Candidate {
 public:
  using Unit = Bytes<kVector * sizeof(T)>;

  Candidate() = default;

  __device__ __forceinline__ explicit Candidate(Unit unit)
      : Candidate(unit, [](int) { return 0; }) {}

  template <class TapOf>
  __device__ __forceinline__ Candidate(Unit unit, TapOf tap_of) {
    memcpy(words_, &unit, sizeof(unit));
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      taps_[i] = kPairs ? tap_of(2 * i) + (tap_of(2 * i + 1) << 16) : tap_of(i);
  }

  // `later` numbers its taps from `first_tap`.
  __device__ __forceinline__ void merge(const Candidate& later, unsigned first_tap = 0) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const Word value = later.words_[i];
      const unsigned taps = later.taps_[i] + first_tap * kEach;
      if constexpr (!kTracks) {
        words_[i] = larger(words_[i], value);
      } else if constexpr (kPairs) {
        const unsigned wins = __hgt2_mask(value, words_[i]) | __hneu2_mask(value, value);
        words_[i] = larger(words_[i], value);
        taps_[i] = (taps & wins) | (taps_[i] & ~wins);
      } else {
        const bool wins = (value > words_[i]) | is_nan(value);
        words_[i] = wins ? value : words_[i];
        taps_[i] = wins ? taps : taps_[i];
      }
    }
  }

  __device__ __forceinline__ Candidate renumbered(int first_tap) const {
    Candidate moved = *this;
#pragma unroll
    for (unsigned& taps : moved.taps_) taps += first_tap * kEach;
    return moved;
  }

  // As many elements as there is `room` for, which is at least one.
  __device__ __forceinline__ void store_each(T* values, uint8_t* bytes, bool with_taps,
                                             int room) const {
    T each[kVector];
    memcpy(each, words_, sizeof(each));
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      if (k == 0 || k < room) values[k] = each[k];
      if ((k == 0 || k < room) && with_taps) bytes[k] = tap(k);
    }
  }

  // To `output` and, if `kColumns`, the columns after it.
  template <bool kColumns>
  __device__ __forceinline__ void store(const WindowBuffers& buffers, const WindowPlan& plan,
                                        Box output, int64_t offset) const {
    T* const values = static_cast<T*>(buffers.outputs) + offset;
    uint8_t* const bytes = static_cast<uint8_t*>(buffers.positions) + offset;
    const bool in_bytes = kTracks && plan.positions == Positions::kTaps;
    const int width = plan.volumes.width.rule.output;
    const int count = kColumns ? min(kVector, width - output.w) : kVector;
    if (!kColumns || width % kVector == 0) {
      Unit unit;
      memcpy(&unit, words_, sizeof(unit));
      *reinterpret_cast<Unit*>(values) = unit;
      if (in_bytes) *reinterpret_cast<Bytes<kVector>*>(bytes) = tap_bytes();
    } else {
      store_each(values, bytes, in_bytes, count);
    }
#pragma unroll 1
    for (int k = 0; k < (kTracks && !in_bytes ? count : 0); ++k) {
      unsigned own = 0;
#pragma unroll
      for (int i = 0; i < kVector; ++i) own = i == k ? tap(i) : own;
      static_cast<int64_t*>(buffers.positions)[offset + k] =
          flat_index(plan, tap_position(plan, output + Box{0, 0, 0, kColumns ? k : 0}, own));
    }
  }

 private:
  __device__ __forceinline__ unsigned tap(int k) const {
    return kPairs ? taps_[k / 2] >> k % 2 * 16 & 0xffff : taps_[k];
  }

  __device__ __forceinline__ Bytes<kVector> tap_bytes() const {
    unsigned words[(kVector + 3) / 4] = {};
#pragma unroll
    for (int k = 0; k < kVector; k += kPairs ? 4 : 1)
      words[k / 4] += kPairs ? __byte_perm(taps_[k / 2], taps_[(k / 2 + 1) % kWords], 0x6420)
                             : taps_[k] << 8 * k;
    Bytes<kVector> bytes;
    memcpy(&bytes, words, kVector);
    return bytes;
  }

  static constexpr bool kPairs = sizeof(T) == 2 && kVector > 1;
  static constexpr int kWords = kPairs ? kVector / 2 : kVector;
  static constexpr unsigned kEach = kPairs ? 0x10001 : 1;
  using Word =
      std::conditional_t<!kPairs, T,
                         std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>>;

  __device__ __forceinline__ static bool is_nan(T value) {
    if constexpr (sizeof(T) == 2) {
      return __hisnan(value);
    } else {
      return isnan(value);
    }
  }

  __device__ __forceinline__ static Word larger(Word a, Word b) {
    if constexpr (kPairs) {
      return __hmax2_nan(a, b);
    } else if constexpr (sizeof(T) == 2) {
      return __hmax_nan(a, b);
    } else {
      return max_or_nan(a, b);
    }
  }

  Word words_[kWords];
  unsigned taps_[kWords];
};

}  // namespace myops::kernels
