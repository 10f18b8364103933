// A dense tensor seen as [slabs][rows][columns]. Per-channel operators need no other description:
// NCHW is N x C slabs of one column, and NHWC is N slabs of C columns.
#pragma once

#include <cstdint>
#include <ostream>

namespace myops::plan {

struct Slabs {
  int64_t slabs;
  int64_t rows;
  int64_t columns;

  int64_t count() const { return slabs * rows * columns; }
};

inline std::ostream& operator<<(std::ostream& out, const Slabs& shape) {
  return out << "slabs=" << shape.slabs << " rows=" << shape.rows << " columns=" << shape.columns;
}

}  // namespace myops::plan
