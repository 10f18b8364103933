// What resizing and windowed pooling share: tensors as volumes, and the windows of pools.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/common/layout.h"
#include "plan/resample.h"

namespace myops::ops {

// The internal operators take a pool's window as one list: the taps, stride, padding and dilation
// of each spatial dimension in turn. An empty list, or kNoWindow, stands for the windows of
// adaptive pooling.
inline constexpr int64_t kWindowEntries = 4;

// AOTInductor would lose an empty list.
inline constexpr std::array<int64_t, 1> kNoWindow = {0};
inline bool is_window(IntArrayRef window) { return window.size() > 1; }

plan::AxisRule pool_rule(const char* op, IntArrayRef window, int64_t dim, int input, int output);

// `x` with other spatial sizes, which this checks.
c10::SymDimVector with_sizes(const char* op, const Tensor& x, SymIntArrayRef sizes);

// For dense tensors in one format, neither of them empty.
plan::Volumes volumes_of(
    const Tensor& input, const Tensor& output, bool channels_last,
    c10::function_ref<plan::AxisRule(int64_t dim, int input, int output)> rule_of);

// Checks that a list has one entry or one for each spatial dimension of `x`.
void check_entries(const char* op, const char* name, size_t entries, const Tensor& x);

// Checks that `x` has a batch, channels and 1 to 3 spatial dimensions that are not empty.
void check_volumes(const char* op, const Tensor& x);

}  // namespace myops::ops
