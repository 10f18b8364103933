// Strided index spaces: how they are simplified, and how a flat index becomes two offsets.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <span>
#include <stdexcept>
#include <vector>

#include "plan/arithmetic.h"

namespace myops::plan {

// One dimension, with its stride in the memory that is read and in the memory that is written.
struct Axis {
  int64_t size;
  int64_t src;
  int64_t dst;
};

// Plans keep the innermost axis first.
using Axes = std::vector<Axis>;

int64_t element_count(std::span<const Axis> axes);

// Orders axes by one of their strides, smallest first.
void sort_axes(Axes& axes, int64_t Axis::* stride);

// Drops axes of size 1 and joins neighbours that both sides step through as one.
void merge_axes(Axes& axes);

// Whether two different indices give the same `dst` offset. Exact.
bool writes_overlap(Axes axes);

std::ostream& operator<<(std::ostream& out, const Axes& axes);

struct Offsets {
  int64_t src;
  int64_t dst;
};

// Merged axes have at least two elements each, so this is past any memory that exists.
inline constexpr int kMaxAxes = 40;

// Turns a flat index into offsets. With q the index divided by the sizes of all earlier axes, each
// axis adds q times a correction to the previous stride, so no remainder is ever computed.
// With room for only a few axes, it is a smaller argument and its loop is unrolled.
template <class Index, int kMostAxes = kMaxAxes>
class Indexer {
 public:
  Indexer() = default;

  explicit Indexer(std::span<const Axis> axes) : rank_(static_cast<int>(axes.size())) {
    if (rank_ > kMostAxes) throw std::length_error("myops: a tensor has over 2^40 elements");
    Axis previous{1, 0, 0};
    for (int i = 0; i < rank_; ++i) {
      terms_[i] = {Divider<Index>(previous.size), axes[i].src - previous.size * previous.src,
                   axes[i].dst - previous.size * previous.dst};
      previous = axes[i];
    }
  }

  MYOPS_HOST_DEVICE Offsets operator()(Index index) const {
    Offsets offsets{index * terms_[0].src, index * terms_[0].dst};
#ifdef __CUDA_ARCH__
#pragma unroll(kMostAxes < kMaxAxes ? kMostAxes : 1)
#endif
    for (int i = 1; i < kMostAxes && i < rank_; ++i) {
      index = terms_[i].previous_size.divide(index);
      offsets.src += index * terms_[i].src;
      offsets.dst += index * terms_[i].dst;
    }
    return offsets;
  }

 private:
  struct Term {
    Divider<Index> previous_size;
    int64_t src;
    int64_t dst;
  };
  int rank_ = 0;
  Term terms_[kMostAxes] = {};
};

}  // namespace myops::plan
