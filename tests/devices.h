// What the planners know of a GPU of each generation.
#pragma once

#include <array>

#include "plan/launch.h"

namespace myops::plan {

inline constexpr Extent kMaxGrid{2147483647, 65535, 65535};
inline constexpr Device kT4{75, 40, 1024, 16, 65536, 65536, 65536, 1024, 4 << 20, kMaxGrid};
inline constexpr Device kA100{80, 108, 2048, 32, 65536, 167936, 166912, 1024, 40 << 20, kMaxGrid};
inline constexpr Device kA10{86, 72, 1536, 16, 65536, 102400, 101376, 1024, 6 << 20, kMaxGrid};
inline constexpr Device kH100{90, 132, 2048, 32, 65536, 233472, 232448, 1024, 50 << 20, kMaxGrid};
inline constexpr std::array kDevices{kT4, kA100, kA10, kH100};

}  // namespace myops::plan
