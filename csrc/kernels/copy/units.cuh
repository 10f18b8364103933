#pragma once

#include <cstdint>

#include "kernels/common/types.cuh"
#include "plan/copy.h"

namespace myops::kernels {

// Calls `visit` with a value of the type a copy reads and one of the type it writes.
template <class Visitor>
void with_units(const plan::CopyPlan& plan, Visitor visit) {
  if (plan.conversion) {
    return with_type(plan.conversion->from, [&](auto from) {
      with_type(plan.conversion->to, [&](auto to) {
        if constexpr (!std::is_same_v<decltype(from), decltype(to)>) visit(from, to);
      });
    });
  }
  switch (plan.dst_unit) {
    case 1:
      return visit(uint8_t{}, uint8_t{});
    case 2:
      return visit(uint16_t{}, uint16_t{});
    case 4:
      return visit(uint32_t{}, uint32_t{});
    case 8:
      return visit(uint2{}, uint2{});
    default:
      return visit(uint4{}, uint4{});
  }
}

}  // namespace myops::kernels
