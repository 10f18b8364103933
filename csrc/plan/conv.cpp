#include "plan/conv.h"

#include <ostream>

namespace myops::plan {

bool ConvShape::padded_evenly() const {
  for (size_t i = 0; i < input.size(); ++i) {
    const int64_t room = input[i] + 2 * padding[i] - dilation[i] * (filter[i] - 1) - 1;
    if (room < 0 || room / stride[i] + 1 != output[i]) return false;
  }
  return true;
}

std::ostream& operator<<(std::ostream& out, const ConvShape& shape) {
  out << "batch=" << shape.batch << " channels=" << shape.in_channels << "->" << shape.out_channels
      << " groups=" << shape.groups;
  const auto print = [&](const char* name, const Spatial& sizes) {
    out << ' ' << name << '=' << sizes[0] << 'x' << sizes[1] << 'x' << sizes[2];
  };
  print("input", shape.input);
  print("filter", shape.filter);
  print("output", shape.output);
  print("stride", shape.stride);
  print("padding", shape.padding);
  print("dilation", shape.dilation);
  return out;
}

std::ostream& operator<<(std::ostream& out, ConvPass pass) {
  constexpr const char* kNames[] = {"forward", "input_gradient", "weight_gradient"};
  return out << kNames[static_cast<int>(pass)];
}

}  // namespace myops::plan
