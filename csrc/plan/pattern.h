// The einops pattern language, as far as rearranging goes.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace myops::plan {

inline constexpr size_t kMaxPatternBytes = 4096;

struct Pattern {
  // The axes that make up one dimension, outermost first. A unit dimension has none.
  struct Dimension {
    std::vector<int> axes;
    bool grouped;  // whether it was written in parentheses
  };

  std::vector<std::string> names;  // of the axes, numbered in the order of the input side
  int ellipsis = -1;               // the axis that stands for any number of dimensions, if any
  std::vector<Dimension> input;
  std::vector<Dimension> output;
};

// Parses each text once. Throws std::invalid_argument with a message that points at the fault.
std::shared_ptr<const Pattern> parse_pattern(std::string_view text);

}  // namespace myops::plan
