#include "plan/box.h"

#include <algorithm>
#include <ostream>

namespace myops::plan {

Box box(int64_t n, const Spatial& sizes) {
  return {static_cast<int>(n), static_cast<int>(sizes[0]), static_cast<int>(sizes[1]),
          static_cast<int>(sizes[2])};
}

std::ostream& operator<<(std::ostream& out, Box size) {
  return out << size.n << 'x' << size.d << 'x' << size.h << 'x' << size.w;
}

PackedBox::PackedBox(Box size) : pixels(size) {
  int bits = 0;
  for (const auto axis : {&Box::w, &Box::h, &Box::d, &Box::n}) {
    shifts.*axis = bits;
    bits += static_cast<int>(std::bit_width(static_cast<unsigned>(size.*axis))) + 1;
    guards |= 1U << (bits - 1);
  }
}

BoxWindow::BoxWindow(const ConvShape& shape)
    : input(box(shape.batch, shape.input)),
      output(box(shape.batch, shape.output)),
      filter(box(1, shape.filter)),
      stride(box(1, shape.stride)),
      padding(box(0, shape.padding)),
      dilation(box(1, shape.dilation)) {}

bool fits_32_bits(const ConvShape& shape) {
  // With room to round a count up to whole blocks.
  constexpr int64_t kMostElements = (int64_t{1} << 31) - (1 << 16);
  const int64_t pixels = shape.batch * std::max(volume(shape.input), volume(shape.output));
  const int64_t elements =
      std::max({shape.batch * shape.in_channels * volume(shape.input),
                shape.batch * shape.out_channels * volume(shape.output),
                shape.in_channels / shape.groups * shape.out_channels * volume(shape.filter)});
  return pixels < int64_t{1} << 30 && elements < kMostElements &&
         std::ranges::max(shape.stride) <= 1024 && std::ranges::max(shape.dilation) <= 32768;
}

}  // namespace myops::plan
