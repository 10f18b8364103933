#pragma once

#include <cstdint>
#include <vector>

#include "plan/copy.h"

namespace myops::kernels {

// The copy engine on the CPU, as independent items of work that any threads may share out.
class HostCopy {
 public:
  // The plan converts nothing, and outlives this object.
  explicit HostCopy(const plan::CopyPlan& plan);

  int64_t items() const;
  int64_t bytes_per_item() const;
  void run(int64_t first, int64_t end) const;

  // A tile is copied as planes, each spanned by the two axes along which the sides are contiguous.
  struct Planes {
    plan::Axis along_dst;
    plan::Axis along_src;
    std::vector<plan::Offsets> origins;
  };

 private:
  void copy_rows(int64_t first, int64_t end) const;

  const plan::CopyPlan& plan_;
  Planes planes_{};
};

}  // namespace myops::kernels
