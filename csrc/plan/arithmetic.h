// Integer arithmetic shared by plans and kernels.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define MYOPS_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define MYOPS_HOST_DEVICE inline
#endif

namespace myops::plan {

// The widest access one thread can make. An aligned piece of this size is called a chunk.
inline constexpr int kChunkBytes = 16;
// The smallest piece that a GPU writes to memory without reading it first.
inline constexpr int kSectorBytes = 32;
// One pass over all the banks of shared memory.
inline constexpr int kLineBytes = 128;

template <class T>
MYOPS_HOST_DEVICE constexpr T ceil_div(T count, std::type_identity_t<T> step) {
  return (count + step - 1) / step;
}

template <class T>
MYOPS_HOST_DEVICE constexpr T round_up(T count, std::type_identity_t<T> step) {
  return ceil_div(count, step) * step;
}

// The least multiple of `step` that cuts `size` into as few pieces as `most` does.
constexpr int even_piece(int size, int most, int step) {
  return round_up(static_cast<int>(ceil_div<int64_t>(size, ceil_div<int64_t>(size, most))), step);
}

constexpr int64_t ceil_power_of_two(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

constexpr int64_t floor_power_of_two(int64_t count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count)));
}

// The largest power of two, up to `limit`, that divides every number OR-ed into `bits`.
constexpr int alignment_of(uint64_t bits, int limit = kChunkBytes) {
  return 1 << std::countr_zero(bits | static_cast<uint64_t>(limit));
}

// How many bytes `pointer` lies past the start of its chunk.
MYOPS_HOST_DEVICE int skew_of(const void* pointer) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(pointer) % kChunkBytes);
}

MYOPS_HOST_DEVICE uint32_t multiply_high(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return static_cast<uint32_t>((uint64_t{a} * b) >> 32);
#endif
}

MYOPS_HOST_DEVICE uint64_t multiply_high(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(a) * b) >> 64);
#endif
}

// Division by a fixed number as a multiply, an add and a shift. Exact for every non-negative Index.
template <class Index>
class Divider {
 public:
  Divider() = default;

  explicit Divider(int64_t divisor)
      : shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)))) {
    const __uint128_t excess = (__uint128_t{1} << shift_) - divisor;
    magic_ = static_cast<Unsigned>((excess << (8 * sizeof(Index))) / divisor + 1);
  }

  MYOPS_HOST_DEVICE Index divide(Index count) const {
    const auto value = static_cast<Unsigned>(count);
    return static_cast<Index>((multiply_high(value, magic_) + value) >> shift_);
  }

 private:
  using Unsigned = std::make_unsigned_t<Index>;
  Unsigned magic_ = 0;
  int shift_ = 0;
};

// Division as one multiply, for positions inside a block. Exact while count x divisor < 2^31.
class SmallDivider {
 public:
  SmallDivider() = default;

  explicit SmallDivider(int64_t divisor)
      : magic_(static_cast<uint32_t>(ceil_div(int64_t{1} << 31, divisor))) {}

  MYOPS_HOST_DEVICE int divide(int count) const {
    return static_cast<int>(multiply_high(2 * static_cast<uint32_t>(count), magic_));
  }

 private:
  uint32_t magic_ = 0;
};

}  // namespace myops::plan
