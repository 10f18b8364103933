#include "ops/resample/resample.h"

#include <ATen/ATen.h>

#include "ops/common/types.h"
#include "ops/copy/copy.h"
#include "plan/cache.h"

namespace myops::ops {
namespace {

using plan::AxisRule;
using plan::Filter;

// Rounding visits every weight, which takes longer than resizing a small image.
AxisRule with_rounded_weights(AxisRule rule) {
  static plan::Cache<std::tuple<int, int, Filter, plan::Coordinates, double>, const AxisRule> cache(
      256);
  const std::tuple key(rule.input, rule.output, rule.filter, rule.coordinates, rule.ratio);
  if (const auto found = cache.find(key)) return *found;
  rule.round_weights();
  return *cache.put(key, std::make_shared<const AxisRule>(rule));
}

AxisRule rule_of(const Resample& resample, int64_t dim, int input, int output) {
  if (resample.filter > Filter::kAdaptive) {
    const double factor = resample.scale_factors.empty() ? 0 : resample.scale_factors[dim];
    TORCH_CHECK(resample.scale_factors.empty() || std::floor(input * factor) == output,
                "_resample: a scale factor is ", factor, ", expected one that takes size ", input,
                " to ", output);
    return AxisRule::resizing(input, output, resample.filter, resample.coordinates, factor);
  }
  AxisRule rule = pool_rule("_resample", resample.window, dim, input, output);
  TORCH_CHECK(rule.window.dilation == 1, "_resample: window is ", resample.window,
              ", expected no dilation");
  rule.counts_padding = resample.counts_padding;
  if (resample.divisor != 0) rule.divisor = dim == 0 ? static_cast<double>(resample.divisor) : 1;
  return rule;
}

// A cubic overshoots, and torch clamps an 8-bit image after its columns, before it takes the rows.
void resize_image(ResampleEngine engine, plan::Volumes volumes, const Tensor& source,
                  const Tensor& target) {
  for (AxisRule* rule : {&volumes.height.rule, &volumes.width.rule})
    *rule =
        rule->input == rule->output ? AxisRule::identity(rule->input) : with_rounded_weights(*rule);
  const AxisRule rows = volumes.height.rule;
  const AxisRule columns = volumes.width.rule;
  if (rows.is_identity() || columns.is_identity()) return engine(volumes, source, target);
  const Tensor between = at::empty({target.numel() / rows.output * rows.input}, target.options());
  volumes.height.rule = AxisRule::identity(rows.input);
  engine(volumes, source, between);
  volumes.height.rule = rows;
  volumes.width.rule = AxisRule::identity(columns.output);
  engine(volumes, between, target);
}

}  // namespace

Tensor call(const Resample& resample) {
  return Operator<"myops::_resample", decltype(resample_kernel<resample_meta>)>{}(
      resample.x, resample.sizes, resample.channels_last,
      plan::kFilterNames[static_cast<size_t>(resample.filter)],
      plan::kCoordinateNames[static_cast<size_t>(resample.coordinates)], resample.scale_factors,
      resample.window, resample.counts_padding, resample.divisor, resample.transposed);
}

Tensor resample_meta(const Resample& resample) {
  const Tensor& x = resample.x;
  if (x.scalar_type() != at::kByte || resample.transposed) check_float("_resample", "x", x);
  TORCH_CHECK(
      resample.scale_factors.empty() || resample.scale_factors.size() == resample.sizes.size(),
      "_resample: scale_factors is ", resample.scale_factors,
      ", expected none or one for each size");
  return empty_in_order(x, with_sizes("_resample", x, resample.sizes),
                        format_order(x.dim(), resample.channels_last));
}

Tensor resample_with(ResampleEngine engine, const Resample& resample) {
  Tensor result = resample_meta(resample);
  if (result.numel() == 0 || resample.x.numel() == 0) return result.zero_();
  // If the formats differ, the smaller tensor is the one that is copied.
  const bool channels_last =
      resample.x.numel() > result.numel() ? has_channels_last(resample.x) : resample.channels_last;
  const Order order = format_order(result.dim(), channels_last);
  const Tensor source = in_order(resample.x, order);
  const Tensor target =
      is_dense(result, order) ? result : empty_in_order(result, result.sym_sizes(), order);
  plan::Volumes volumes = volumes_of(
      resample.transposed ? target : source, resample.transposed ? source : target, channels_last,
      [&](int64_t dim, int input, int output) { return rule_of(resample, dim, input, output); });
  volumes.depth.transposed = volumes.height.transposed = volumes.width.transposed =
      resample.transposed;
  const bool cubic =
      resample.filter == Filter::kCubic || resample.filter == Filter::kCubicAntialias;
  if (volumes.is_identity()) {
    copy_strided(target, source);
  } else if (cubic && source.scalar_type() == at::kByte && source.dim() == 4) {
    resize_image(engine, volumes, source, target);
  } else {
    engine(volumes, source, target);
  }
  if (!target.is_same(result)) copy_strided(result, target);
  return result;
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define(library,
         "_resample(Tensor x, SymInt[] sizes, bool channels_last, str filter, str coordinates, "
         "float[] scale_factors, "
         "int[] window, bool counts_padding, int divisor, bool transposed) -> Tensor");
  implement<resample_kernel<resample_meta>>(library, "_resample", {Key::Meta});
}

}  // namespace myops::ops
