#include "plan/pattern.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <stdexcept>

#include "plan/cache.h"

namespace myops::plan {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kEllipsisCharacter = "\u2026";

bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_space(char c) { return is_ascii(c) && std::isspace(c) != 0; }
bool is_name_part(char c) { return !is_ascii(c) || c == '_' || std::isalnum(c) != 0; }

std::string quote(std::string_view name) { return std::string(1, '\'').append(name).append("'"); }

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Pattern parse() {
    side(pattern_.input);
    if (!take("->")) fail(at_, "expected '->' between the input and output sides");
    on_output_ = true;
    used_.resize(pattern_.names.size());
    side(pattern_.output);
    if (at_ < text_.size()) fail(at_, "expected only one '->'");
    for (size_t axis = 0; axis < used_.size(); ++axis) {
      if (!used_[axis]) {
        fail(places_[axis], "axis '" + pattern_.names[axis] + "' is missing from the output side");
      }
    }
    return pattern_;
  }

 private:
  [[noreturn]] void fail(size_t place, const std::string& reason) const {
    std::string line(text_);
    std::replace_if(line.begin(), line.end(), is_space, ' ');
    const std::string_view before = text_.substr(0, place);
    const auto characters =
        std::count_if(before.begin(), before.end(), [](char c) { return (c & 0xC0) != 0x80; });
    throw std::invalid_argument("rearrange: bad pattern: " + reason + "\n  " + line + "\n  " +
                                std::string(characters, ' ') + "^");
  }

  bool sees(std::string_view token) const { return text_.substr(at_).starts_with(token); }

  bool take(std::string_view token) {
    const bool found = sees(token);
    if (found) at_ += token.size();
    return found;
  }

  void side(std::vector<Pattern::Dimension>& dimensions) {
    std::optional<size_t> open;
    while (at_ < text_.size() && !sees("->")) {
      const size_t place = at_;
      if (is_space(text_[at_])) {
        ++at_;
      } else if (take("(")) {
        if (open) fail(place, "groups cannot be nested");
        open = place;
        dimensions.push_back({{}, true});
      } else if (take(")")) {
        if (!open) fail(place, "')' closes no group");
        open.reset();
      } else {
        if (!open) dimensions.push_back({{}, false});
        const std::string_view name = word();
        if (name == kEllipsis && open && !on_output_) {
          fail(place, "'...' cannot be inside a group on the input side");
        }
        if (name != "1") dimensions.back().axes.push_back(axis(name, place));
      }
    }
    if (open) fail(*open, "'(' is never closed");
  }

  std::string_view word() {
    if (take(kEllipsis) || take(kEllipsisCharacter)) return kEllipsis;
    const size_t start = at_;
    while (at_ < text_.size() && is_name_part(text_[at_]) && !sees(kEllipsisCharacter)) ++at_;
    const std::string_view name = text_.substr(start, at_ - start);
    if (name.empty()) fail(start, "expected an axis name, '...', '1' or a parenthesis");
    const std::string quoted = quote(name);
    if (name != "1" && std::all_of(name.begin(), name.end(), is_digit)) {
      fail(start, "axis " + quoted + " has no name; name it and pass its size");
    }
    if (name != "1" && (is_digit(name[0]) || name.starts_with('_') || name.ends_with('_'))) {
      fail(start, "axis " + quoted + " must start with a letter and not end with '_'");
    }
    return name;
  }

  int axis(std::string_view name, size_t place) {
    std::vector<std::string>& names = pattern_.names;
    const size_t axis = std::find(names.begin(), names.end(), name) - names.begin();
    const std::string subject = "axis " + quote(name);
    if (on_output_) {
      if (axis == names.size()) fail(place, subject + " is missing from the input side");
      if (used_[axis]) fail(place, subject + " appears twice on the output side");
      used_[axis] = true;
    } else {
      if (axis < names.size()) fail(place, subject + " appears twice on the input side");
      if (name == kEllipsis) pattern_.ellipsis = static_cast<int>(axis);
      names.emplace_back(name);
      places_.push_back(place);
    }
    return static_cast<int>(axis);
  }

  std::string_view text_;
  size_t at_ = 0;
  bool on_output_ = false;
  std::vector<size_t> places_;  // where the input side names each axis
  std::vector<bool> used_;      // whether the output side has named it
  Pattern pattern_;
};

}  // namespace

std::shared_ptr<const Pattern> parse_pattern(std::string_view text) {
  if (text.size() > kMaxPatternBytes) {
    throw std::invalid_argument("rearrange: pattern has " + std::to_string(text.size()) +
                                " bytes, expected at most " + std::to_string(kMaxPatternBytes));
  }
  // Never destroyed, because other threads may still be calling while the process exits.
  static auto& parsed = *new Cache<std::string, const Pattern>(1024);
  if (auto pattern = parsed.find(text)) return pattern;
  return parsed.put(std::string(text), std::make_shared<const Pattern>(Parser(text).parse()));
}

}  // namespace myops::plan
