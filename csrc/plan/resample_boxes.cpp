#include <algorithm>

#include "plan/resample.h"

namespace myops::plan {
namespace {

// The weight that every tap of the axis has, or 0.
double common_weight(const AxisRule& rule) {
  if (rule.filter == Filter::kNearest) return 1;
  const auto is_whole = [&](int position) {
    return rule.divisor_of(position, rule.inputs_of(position)) ==
           static_cast<float>(rule.window.taps);
  };
  const bool alike = rule.filter == Filter::kWindow &&
                     (rule.divisor != 0 || (is_whole(0) && is_whole(rule.output - 1)));
  return alike ? rule.normaliser(0, rule.inputs_of(0)) : 0;
}

}  // namespace

std::optional<ResamplePlan> plan_boxes(const ResampleProblem& problem, const Device& device) {
  const Volumes& volumes = problem.volumes;
  const int element = element_bytes(problem.type);
  ResamplePlan plan{volumes, problem.type, ResampleStrategy::kBoxes};
  double weight = 1;
  double taps = 1;
  for (const AxisMap* map : {&volumes.depth, &volumes.height, &volumes.width}) {
    if (map->rule.filter > Filter::kNearest) return std::nullopt;
    weight *= common_weight(map->rule);
    taps *= map->most_sources(1);
  }
  if (element == 8 || (weight == 0 && volumes.width.transposed)) return std::nullopt;

  // The kernel loops over any taps past these, so a typical count will do.
  const auto along = [](const AxisMap& map) {
    const bool is_nearest_adjoint = map.rule.filter == Filter::kNearest && map.transposed;
    return is_nearest_adjoint ? ceil_div(map.sources(), map.targets()) : map.most_sources(1);
  };
  plan.taps = {1, along(volumes.depth), along(volumes.height), along(volumes.width)};
  plan.box_kernel = plan.taps.w % 3 == 0 ? 3 : (plan.taps.h > 1 ? 2 : int{plan.taps.w > 1});
  const int vector = resample_vector(element);
  const bool in_vectors = volumes.inner % vector == 0 && problem.alignment >= vector * element;
  if (taps > (in_vectors ? 64 : 27)) return std::nullopt;
  const Box loads = box_loads(plan.box_kernel, in_vectors);
  const int samples = loads.n;
  const auto groups = ceil_div<int64_t>(volumes.outer, samples);
  plan.source_unit = plan.target_unit = in_vectors ? vector : 1;
  plan.source_size = volumes.source_size();
  plan.target_size = volumes.target_size();
  const int64_t items = groups * (plan.target_size / plan.source_unit);
  if (std::max({items, samples * plan.source_size, samples * plan.target_size}) > kMaxAxisSize)
    return std::nullopt;

  // Stores and loads, as the bytes that memory moves in their time, against the bytes to move and
  // what building tables costs. The factors are fitted to timings of both.
  const double each =
      1.0 * plan.taps.d * round_up(plan.taps.h, loads.h) * round_up(plan.taps.w, loads.w);
  const double work =
      static_cast<double>(items * samples) * (in_vectors ? 8 + 5 * each : 4 + 3.5 * each);
  const auto bytes =
      static_cast<double>(volumes.outer * (plan.source_size + plan.target_size) * element);
  if (work > bytes + (in_vectors ? 2e6 : 9e6)) return std::nullopt;

  plan.prefetched_bytes = problem.bytes_to_prefetch();
  plan.keeps_depth = volumes.depth.rule.is_identity();
  plan.box_weight = static_cast<float>(weight);
  plan.source_lanes = static_cast<int>(volumes.inner / plan.source_unit);
  plan.by_source_lanes = Divider<int>(plan.source_lanes);
  plan.regions = BoxIndexer<Divider<int>>({static_cast<int>(groups), volumes.depth.targets(),
                                           volumes.height.targets(), volumes.width.targets()});
  plan.row_pitch = volumes.width.sources() * volumes.inner;
  plan.plane_pitch = plan.row_pitch * volumes.height.sources();
  plan.launch = launch_config(device, {items}, {kResampleThreads}, {{kResampleThreads}});
  return plan;
}

}  // namespace myops::plan
