#include "plan/axes.h"

#include <algorithm>
#include <ostream>

namespace myops::plan {

int64_t element_count(std::span<const Axis> axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

void sort_axes(Axes& axes, int64_t Axis::* stride) {
  std::sort(axes.begin(), axes.end(),
            [stride](const Axis& a, const Axis& b) { return a.*stride < b.*stride; });
}

void merge_axes(Axes& axes) {
  size_t kept = 0;
  for (const Axis axis : axes) {
    if (axis.size == 1) continue;
    Axis& inner = axes[kept == 0 ? 0 : kept - 1];
    if (kept > 0 && axis.src == inner.size * inner.src && axis.dst == inner.size * inner.dst) {
      inner.size *= axis.size;
    } else {
      axes[kept++] = axis;
    }
  }
  axes.resize(kept);
}

bool writes_overlap(Axes axes) {
  if (element_count(axes) == 0) return false;
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  sort_axes(axes, &Axis::dst);

  // An axis that steps over everything inside it causes no overlap. Only the axes up to the last
  // one that does not are in doubt.
  size_t doubtful = 0;
  int64_t doubtful_span = 0;
  int64_t span = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].dst == 0) return true;
    const bool interleaves = axes[i].dst < span;
    span += (axes[i].size - 1) * axes[i].dst;
    if (interleaves) {
      doubtful = i + 1;
      doubtful_span = span;
    }
  }
  if (doubtful == 0) return false;

  axes.resize(doubtful);
  const int64_t count = element_count(axes);
  if (count > doubtful_span) return true;
  const Indexer<int64_t> locate(axes);
  std::vector<bool> written(doubtful_span);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t offset = locate(i).dst;
    if (written[offset]) return true;
    written[offset] = true;
  }
  return false;
}

std::ostream& operator<<(std::ostream& out, const Axes& axes) {
  out << '[';
  for (const Axis& axis : axes) {
    out << (&axis == axes.data() ? "" : ", ") << axis.size << ':' << axis.src << "->" << axis.dst;
  }
  return out << ']';
}

}  // namespace myops::plan
