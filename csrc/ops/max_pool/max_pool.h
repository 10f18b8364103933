// The internal operators of windowed max pooling. Windows are as ops/common/volumes.h lists them,
// and positions as plan/max_window.h describes them.
#pragma once

#include <tuple>

#include "ops/common/volumes.h"
#include "plan/max_window.h"

namespace myops::ops {

// The maxima, and their positions if the plan::Positions in `wanted` asks for any. Taps are given
// only on a GPU and where they fit in a byte, and indices in their place otherwise.
using WindowMaxima = std::tuple<Tensor, Tensor>(const Tensor& x, SymIntArrayRef sizes,
                                                IntArrayRef window, bool channels_last,
                                                int64_t wanted);
inline constexpr Operator<"myops::_window_maxima", WindowMaxima> window_maxima;

// The values of `x` at the positions, and its adjoint.
using WindowPick = Tensor(const Tensor& x, const Tensor& positions, IntArrayRef window);
inline constexpr Operator<"myops::_window_pick", WindowPick> window_pick;
using WindowUnpool = Tensor(const Tensor& values, const Tensor& positions, SymIntArrayRef sizes,
                            IntArrayRef window, bool channels_last);
inline constexpr Operator<"myops::_window_unpool", WindowUnpool> window_unpool;

// Each checks its arguments and allocates the results.
WindowMaxima window_maxima_meta;
WindowPick window_pick_meta;
WindowUnpool window_unpool_meta;

// An empty vector, since AOTInductor takes no undefined result.
Tensor no_positions(const Tensor& x);

}  // namespace myops::ops
