// Follows the direct convolution kernel's shared-memory addressing on the host, for seeded layers.
// Large batches get tiles that no test small enough for a float64 reference does.
#include <algorithm>
#include <iostream>
#include <random>
#include <set>
#include <vector>

#include "devices.h"
#include "plan/conv_direct.h"

namespace myops::plan {
namespace {

bool halo_is_sound(const Halo& halo) {
  std::set<int> places;
  const int pixels = halo.box.pixels.size.count();
  for (int i = 0; i < pixels; ++i) places.insert(halo.offset(halo.box.pixels(i)));
  return std::ssize(places) == pixels && *places.rbegin() < halo.octet_pitch;
}

bool reads_its_window(const DirectTiling& tiling, Box pixel, int address) {
  for (int number = 0; number < tiling.octets; ++number) {
    const Octet octet(tiling, number);
    const Box input = pixel * tiling.window.stride + octet.tap * tiling.window.dilation;
    const int wanted = tiling.halo.offset(input) + octet.channel / kOctet * tiling.halo.octet_pitch;
    if (!contains(tiling.halo.box.pixels.size, input) || address + octet.offset(tiling) != wanted)
      return false;
  }
  return true;
}

// Null if there is none.
const char* fault_in(const DirectConvPlan& plan) {
  const DirectTiling& tiling = plan.tiling;
  const Box tile = tiling.tile.pixels.size;
  if (!halo_is_sound(tiling.halo)) return "inputs overlap in the halo";
  int reach = 0;
  for (int number = 0; number < tiling.octets; ++number)
    reach = std::max(reach, Octet(tiling, number).offset(tiling) + kChunkBytes);

  std::vector<int> visits(tile.count());
  for (int product = 0; product < 2 * plan.products.passes; ++product) {
    // The kernel's table has the place of the tile's first pixel for any that is outside it.
    const Box first = plan.products.pixel(tile, product, 0);
    const int start = contains(tile, first) ? tiling.halo.offset(first * tiling.window.stride) : 0;
    for (int row = 0; row < 64; ++row) {
      const int address = start + row / 8 * plan.products.group_bytes() + row % 8 * kChunkBytes;
      if (address + reach > plan.halo_bytes) return "a row reads past the halo";
      const Box pixel = plan.products.pixel(tile, product, row);
      const Box leader = plan.products.pixel(tile, product, row / 8 * 8);
      if (plan.access == OutputAccess::kPlaneChunks &&
          (contains(tile, pixel) != contains(tile, leader) ||
           (contains(tile, pixel) && pixel.w % 8 != row % 8))) {
        return "a chunk of the output is not eight pixels in a row";
      }
      if (!contains(tile, pixel)) continue;
      if (!reads_its_window(tiling, pixel, address)) return "a pixel reads another's window";
      ++visits[pixel.n * tile.d * tile.h * tile.w + position_in(tile, pixel)];
    }
  }
  return std::ranges::count(visits, 1) == tile.count() ? nullptr : "a pixel is missed or repeated";
}

ConvShape random_layer(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  ConvShape shape{};
  shape.batch = pick({1, 3, 32, 100, 256});
  shape.groups = pick({1, 1, 1, 16});
  shape.in_channels = shape.groups * pick({1, 3, 4, 8, 16, 24, 32, 64});
  shape.out_channels = shape.groups * pick({1, 4, 16, 48, 64});
  const int64_t rank = pick({1, 2, 2, 2, 3});
  const int64_t most = std::array{3000, 90, 24}[rank - 1];
  for (int dim = 0; dim < 3; ++dim) {
    const bool used = dim >= 3 - rank;
    shape.filter[dim] = used ? pick({1, 2, 3, 3, 3, 5, 7}) : 1;
    shape.stride[dim] = used ? pick({1, 1, 1, 2, 2, 3, 4}) : 1;
    shape.dilation[dim] = used ? pick({1, 1, 1, 2}) : 1;
    shape.output[dim] = used ? 1 + static_cast<int64_t>(random() % most) : 1;
    shape.input[dim] = (shape.output[dim] - 1) * shape.stride[dim] +
                       (shape.filter[dim] - 1) * shape.dilation[dim] + 1;
  }
  return shape;
}

int check_layers(int count) {
  std::mt19937 random(count);
  int planned = 0;
  int faults = 0;
  for (int i = 0; i < count; ++i) {
    const bool input_packed = random() % 2 == 0;
    const bool output_packed = random() % 2 == 0;
    const auto plan =
        plan_direct_conv(random_layer(random), {input_packed, input_packed, output_packed}, kH100);
    if (!plan) continue;
    ++planned;
    if (const char* fault = fault_in(*plan)) {
      ++faults;
      std::cout << fault << ": " << plan->tiling << '\n';
    }
  }
  std::cout << planned << " planned, " << faults << " faults\n";
  return faults == 0 && 2 * planned > count ? 0 : 1;
}

}  // namespace
}  // namespace myops::plan

int main() { return myops::plan::check_layers(6000); }
