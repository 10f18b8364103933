// What the kernels whose threads take items share.
#pragma once

#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/prefetch.cuh"
#include "kernels/max_window/max_window.h"

namespace myops::kernels {

using plan::AxisRule;
using plan::Box;
using plan::kWindowThreads;
using plan::Positions;
using plan::Span;
using plan::WindowPlan;

struct Item {
  __device__ __forceinline__ explicit Item(const WindowPlan& plan, int thread = threadIdx.x) {
    const int number = blockIdx.x * plan.block_items + thread;
    const int pixel = plan.by_vectors.divide(number);
    channel = (number - pixel * plan.vectors) * plan.vector;
    at = plan.items(pixel) * Box{1, 1, plan.rows, plan.columns};
    exists = at.n < plan.items.size.n && thread < plan.block_items;
  }

  // In a tensor of the rules' input or output sizes. The position may lie outside it.
  template <int AxisRule::* kSize>
  __device__ __forceinline__ int64_t offset(const plan::Volumes& volumes, int d, int h,
                                            int w) const {
    const int64_t plane = int64_t{at.n} * volumes.depth.rule.*kSize + d;
    return ((plane * volumes.height.rule.*kSize + h) * volumes.width.rule.*kSize + w) *
               volumes.inner +
           channel;
  }

  Box at;
  int channel;
  bool exists;
};

// The taps of a window that lie inside the input.
struct Taps {
  Taps() = default;

  __device__ __forceinline__ Taps(const AxisRule& rule, plan::Divider<int> by_dilation,
                                  int output) {
    const Span window = rule.window_of(output);
    const int dilation = rule.window.dilation;
    start = window.first;
    first = by_dilation.divide(max(-start, 0) + dilation - 1);
    end = min(window.count, by_dilation.divide(rule.input - start + dilation - 1));
  }

  int start;  // the position of tap 0
  int first;
  int end;
};

// The positions of a vector of outputs.
template <int kVector>
class TapBytes {
 public:
  TapBytes() = default;

  __device__ __forceinline__ explicit TapBytes(const uint8_t* positions) {
    const auto bytes = *reinterpret_cast<const Bytes<kVector>*>(positions);
    memcpy(words_, &bytes, kVector);
  }

  __device__ __forceinline__ bool is(int k, unsigned tap) const {
    return kVector == 1 ? words_[0] == tap
                        : ((words_[k / 4] ^ tap * 0x01010101) & 0xffU << k % 4 * 8) == 0;
  }

 private:
  unsigned words_[(kVector + 3) / 4] = {};
};

// The input at a tap of the window of an output.
__device__ __forceinline__ Box tap_position(const WindowPlan& plan, Box output, int tap) {
  const Box in_window = plan.by_taps(tap);
  const auto along = [](const plan::AxisMap& map, int position, int step) {
    return map.rule.window_of(position).first + step * map.rule.window.dilation;
  };
  return {0, along(plan.volumes.depth, output.d, in_window.d),
          along(plan.volumes.height, output.h, in_window.h),
          along(plan.volumes.width, output.w, in_window.w)};
}

__device__ __forceinline__ int64_t flat_index(const WindowPlan& plan, Box at) {
  return at.d * plan.index_pitch[0] + at.h * plan.index_pitch[1] + at.w;
}

// Calls `visit` with a value of the plan's type, and the number of its shape.
template <class Visitor>
void with_window_shape(const WindowPlan& plan, Visitor visit) {
  with_type(plan.type, [&]<class T>(T type) {
    if constexpr (sizeof(T) < 8)
      with_constant<std::size(plan::kWindowShapes)>(plan.shape,
                                                    [&](auto number) { visit(type, number); });
  });
}

// In as many launches as keep the items' numbers in 32 bits.
template <class T>
void launch_items(const char* strategy, WindowPlan plan, WindowBuffers buffers,
                  const Stream& stream, void (*kernel)(WindowBuffers, WindowPlan)) {
  const int64_t position_bytes =
      plan.positions == Positions::kIndices ? 8 : int{plan.positions == Positions::kTaps};
  int& samples = plan.items.size.n;
  for (int64_t left = plan.volumes.outer; left > 0; left -= samples) {
    samples = static_cast<int>(std::min<int64_t>(samples, left));
    plan.input_bytes = samples * plan.volumes.source_size() * sizeof(T);
    plan.output_bytes = samples * plan.volumes.target_size() * sizeof(T);
    const int64_t items = int64_t{plan.items.size.count()} * plan.vectors;
    launch(
        strategy, plan,
        plan::launch_config(
            stream.device, {items}, {plan.block_items},
            {{plan::round_up(plan.threads > 0 ? plan.threads : plan.block_items, plan::kWarpSize)},
             plan.shared_bytes}),
        stream, kernel, buffers, plan);
    buffers = {static_cast<T*>(buffers.inputs) + samples * plan.volumes.source_size(),
               static_cast<T*>(buffers.outputs) + samples * plan.volumes.target_size(),
               static_cast<char*>(buffers.positions) +
                   samples * plan.volumes.target_size() * position_bytes};
  }
}

}  // namespace myops::kernels
