// rearrange: fits a parsed pattern to a tensor's sizes, and moves data only if it must.
#include <myops/myops.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "ops/copy/copy.h"
#include "plan/pattern.h"

namespace myops {
namespace ops {
namespace {

using plan::Pattern;
using Names = std::optional<at::ArrayRef<std::string>>;
using Sizes = std::vector<std::optional<SymInt>>;  // by axis

constexpr Operator<"myops::rearrange",
                   Tensor(const Tensor&, std::string_view, Names, at::OptionalSymIntArrayRef)>
    dispatch_rearrange;

Sizes given_sizes(const Pattern& pattern, std::string_view text, at::ArrayRef<std::string> axes,
                  SymIntArrayRef sizes) {
  TORCH_CHECK(axes.size() == sizes.size(), "rearrange: sizes has ", sizes.size(),
              " entries, expected ", axes.size(), ", one for each of axes");
  Sizes given(pattern.names.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto found = std::find(pattern.names.begin(), pattern.names.end(), axes[i]);
    const auto axis = found - pattern.names.begin();
    TORCH_CHECK(found != pattern.names.end() && axis != pattern.ellipsis,
                "rearrange: a size is given for axis '", axes[i], "', which is not in '", text,
                "'");
    TORCH_CHECK(!given[axis], "rearrange: two sizes are given for axis '", axes[i], "'");
    TORCH_SYM_CHECK(sizes[i].sym_ge(0), "rearrange: axis '", axes[i], "' is given size ", sizes[i],
                    ", expected 0 or more");
    given[axis] = sizes[i];
  }
  return given;
}

// A dimension as it was written, with the sizes that were given.
std::string spell(const Pattern& pattern, const Pattern::Dimension& dimension, const Sizes& given) {
  const bool bracketed = dimension.grouped || dimension.axes.empty();
  std::ostringstream text;
  text << (bracketed ? "(" : "");
  for (const char* gap = ""; const int axis : dimension.axes) {
    text << std::exchange(gap, " ") << pattern.names[axis];
    if (const auto& size = given[axis]) text << '=' << *size;
  }
  text << (bracketed ? ")" : "");
  return text.str();
}

// Appends the sizes of the axes that dimension `dim` of x splits into.
void split_dimension(const Pattern& pattern, const Pattern::Dimension& dimension,
                     const Sizes& given, int64_t dim, const SymInt& size,
                     c10::SymDimVector& split) {
  SymInt known = 1;
  int unknown = 0;
  for (const int axis : dimension.axes) {
    if (const auto& length = given[axis]) {
      const auto factor = length->maybe_as_int();
      const auto so_far = known.maybe_as_int();
      int64_t joined = 0;
      TORCH_CHECK(!factor || !so_far || !c10::mul_overflows(*factor, *so_far, &joined),
                  "rearrange: the sizes in '", spell(pattern, dimension, given), "' overflow");
      known *= *length;
    } else {
      ++unknown;
    }
  }
  const auto subject = [&] {
    return c10::str("rearrange: '", spell(pattern, dimension, given), "' stands for dimension ",
                    dim, " of x, which has size ", size);
  };
  TORCH_CHECK(unknown <= 1, subject(), "; give the sizes of all but one of its axes");
  if (unknown == 0) {
    TORCH_SYM_CHECK(size.sym_eq(known), subject(), ", expected ", known);
  } else {
    TORCH_SYM_CHECK(known.sym_gt(0), subject(), "; no size can be inferred beside a size of 0");
    TORCH_SYM_CHECK((size % known).sym_eq(0), subject(), ", expected a multiple of ", known);
  }
  for (const int axis : dimension.axes) {
    const auto& length = given[axis];
    split.push_back(length ? *length : size / known);
  }
}

Tensor rearrange(const Tensor& x, std::string_view text, Names axes,
                 at::OptionalSymIntArrayRef sizes) {
  const auto parsed = plan::parse_pattern(text);
  const Pattern& pattern = *parsed;
  const Sizes given = given_sizes(pattern, text, axes.value_or(at::ArrayRef<std::string>()),
                                  sizes.has_value() ? *sizes : SymIntArrayRef());
  const bool has_ellipsis = pattern.ellipsis >= 0;
  const int64_t named = std::ssize(pattern.input) - (has_ellipsis ? 1 : 0);
  const int64_t elided = x.dim() - named;
  TORCH_CHECK(has_ellipsis ? elided >= 0 : elided == 0, "rearrange: x has shape ", x.sym_sizes(),
              ", but '", text, "' expects ", has_ellipsis ? "at least " : "", named, " dimensions");

  // Split the input into one dimension for each axis, and for each that the ellipsis stands for.
  c10::SymDimVector split;
  c10::SymDimVector strides;
  for (int64_t dim = 0; const Pattern::Dimension& dimension : pattern.input) {
    const bool is_ellipsis = !dimension.axes.empty() && dimension.axes[0] == pattern.ellipsis;
    for (const int64_t end = dim + (is_ellipsis ? elided : 1); dim < end; ++dim) {
      if (is_ellipsis) {
        split.push_back(x.sym_size(dim));
      } else {
        split_dimension(pattern, dimension, given, dim, x.sym_size(dim), split);
      }
      while (strides.size() < split.size()) {
        strides.push_back(x.sym_stride(dim) *
                          product(SymIntArrayRef(split).slice(strides.size() + 1)));
      }
    }
  }

  // Reorder those, and join them into the output's dimensions.
  Order dims;
  c10::SymDimVector shape;
  for (const Pattern::Dimension& dimension : pattern.output) {
    c10::SymDimVector members;
    for (const int axis : dimension.axes) {
      const int64_t first = has_ellipsis && axis > pattern.ellipsis ? axis + elided - 1 : axis;
      for (int64_t i = 0; i < (axis == pattern.ellipsis ? elided : 1); ++i) {
        dims.push_back(first + i);
        members.push_back(split[first + i]);
      }
    }
    if (dimension.grouped || dimension.axes.empty()) members = {product(members)};
    shape.append(members);
  }

  if (is_dense(split, strides, dims)) return x.view_symint(split).permute(dims).view_symint(shape);
  return relayout(x, split, dims, shape, contiguous_order(std::ssize(shape)));
}

// The tracer's general kernel cannot record a list of strings.
Tensor trace_rearrange(const Tensor& x, std::string_view text, Names axes,
                       at::OptionalSymIntArrayRef sizes) {
  namespace tracer = torch::jit::tracer;
  torch::jit::Node* node = nullptr;
  if (const auto& state = tracer::getTracingState()) {
    node = state->createNode(c10::Symbol::fromQualString("myops::rearrange"), 0);
    tracer::recordSourceLocation(node);
    tracer::addInputs(node, "x", x);
    tracer::addInputs(node, "pattern", text);
    node->addInput(state->graph->insertConstant(axes ? c10::IValue(*axes) : c10::IValue()));
    tracer::addInputs(node, "sizes", sizes);
    state->insertNode(node);
  }
  const Tensor output = [&] {
    const at::tracer::impl::NoTracerDispatchMode guard;
    return dispatch_rearrange(x, text, axes, sizes);
  }();
  if (node != nullptr) tracer::addOutput(node, output);
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_composite<rearrange>(
      library,
      "rearrange(Tensor(a) x, str pattern, str[]? axes=None, SymInt[]? sizes=None) -> Tensor(a)");
  library.impl("rearrange", torch::dispatch(c10::DispatchKey::Tracer, TORCH_FN(trace_rearrange)));
}

}  // namespace ops

at::Tensor rearrange(const at::Tensor& x, std::string_view pattern, at::ArrayRef<std::string> axes,
                     c10::SymIntArrayRef sizes) {
  return ops::dispatch_rearrange(x, pattern, axes, sizes);
}

}  // namespace myops
