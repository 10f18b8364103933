#include "plan/box.h"

#include <algorithm>

namespace myops::plan {

Box box(int64_t n, const Spatial& sizes) {
  return {static_cast<int>(n), static_cast<int>(sizes[0]), static_cast<int>(sizes[1]),
          static_cast<int>(sizes[2])};
}

BoxWindow::BoxWindow(const ConvShape& shape)
    : input(box(shape.batch, shape.input)),
      output(box(shape.batch, shape.output)),
      filter(box(1, shape.filter)),
      stride(box(1, shape.stride)),
      padding(box(0, shape.padding)),
      dilation(box(1, shape.dilation)) {}

bool fits_32_bits(const ConvShape& shape) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return shape.batch * std::max(volume(shape.input), volume(shape.output)) < kLimit &&
         std::max(shape.in_channels, shape.out_channels) * volume(shape.filter) < kLimit &&
         std::ranges::max(shape.stride) <= 1024 && std::ranges::max(shape.dilation) <= 32768;
}

}  // namespace myops::plan
