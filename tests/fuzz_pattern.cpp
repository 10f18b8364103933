// Feeds the pattern parser seeded mutations of real patterns. It must refuse each, or return a
// pattern whose two sides hold every axis once.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>

#include "plan/pattern.h"

namespace {

using myops::plan::Pattern;

bool holds_each_axis_once(const std::vector<Pattern::Dimension>& side, size_t count) {
  std::vector<int> axes;
  for (const auto& dimension : side)
    axes.insert(axes.end(), dimension.axes.begin(), dimension.axes.end());
  std::vector<int> all(count);
  std::ranges::iota(all, 0);
  return std::ranges::is_permutation(axes, all);
}

std::string mutated(std::string text, std::mt19937& random) {
  const std::vector<std::string> pieces = {
      "(", ")", " ", "->", "...", "1", "_", "a", "\xe2\x80\xa6", "\xff", "."};
  for (unsigned edits = random() % 4; edits > 0; --edits) {
    const size_t at = random() % (text.size() + 1);
    const size_t length = random() % 6;
    const auto kind = random() % 200;
    if (kind == 0) {
      text.insert(at, random() % (2 * myops::plan::kMaxPatternBytes), " (a"[length % 3]);
    } else if (kind < 30) {
      text.insert(at, 1, static_cast<char>(random()));
    } else if (kind < 60) {
      text.insert(random() % (text.size() + 1), text.substr(at, length));
    } else {
      text.replace(at, length / 2, kind < 90 ? "" : pieces[random() % pieces.size()]);
    }
  }
  return text;
}

}  // namespace

int main(int /*count*/, char** arguments) try {
  const std::vector<std::string> patterns = {"b c (h p) w -> b h w (p c)",
                                             "... (a 1 b) -> (...) b () a", "a->a", "->"};
  std::mt19937 random(std::stoul(arguments[1]));
  int accepted = 0;
  for (int i = 0; i < 50'000; ++i) {
    const std::string text = mutated(patterns[random() % patterns.size()], random);
    try {
      const auto pattern = myops::plan::parse_pattern(text);
      ++accepted;
      for (const auto* side : {&pattern->input, &pattern->output}) {
        if (!holds_each_axis_once(*side, pattern->names.size()))
          throw std::runtime_error("accepted " + text);
      }
    } catch (const std::invalid_argument&) {
      continue;
    }
  }
  std::printf("%d\n", accepted);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
