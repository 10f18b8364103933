// For any window. A thread takes a vector of channels at one output if those are last, and
// otherwise one column of a few rows, which share the index arithmetic and are loaded together.
#include "kernels/max_window/candidate.cuh"

namespace myops::kernels {
namespace {

template <class T, int kVector, bool kTracks>
__global__ void __launch_bounds__(kWindowThreads)
    any_window_maxima_kernel(const WindowBuffers buffers, const __grid_constant__ WindowPlan plan) {
  using Best = Candidate<T, kVector, kTracks>;
  const plan::Volumes& volumes = plan.volumes;
  const Item item(plan);
  const Taps depths(volumes.depth.rule, plan.by_dilation[0], item.at.d);
  const Taps columns(volumes.width.rule, plan.by_dilation[2], item.at.w);
  const AxisRule& height = volumes.height.rule;
  const int64_t step = volumes.inner * volumes.width.rule.window.dilation;
  const int64_t row_size = volumes.inner * volumes.width.rule.input;
  wait_for_stream();
  prefetch_share(buffers.inputs, plan.input_bytes);
  if (!item.exists) return;

  constexpr int kRows = kVector == 1 ? plan::kScalarRows : 1;
  Taps rows[kRows];
  Best best[kRows];
  int first_row = height.window.taps;
  int end_row = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    rows[i] = Taps(height, plan.by_dilation[1], min(item.at.h + i, height.output - 1));
    const bool empty =
        depths.first >= depths.end || rows[i].first >= rows[i].end || columns.first >= columns.end;
    const int first_tap =
        empty ? 0 : position_in(plan.taps(), {0, depths.first, rows[i].first, columns.first});
    best[i] = Best(lowest<T, kVector>(), [&](int) { return first_tap; });
    first_row = min(first_row, rows[i].first);
    end_row = max(end_row, rows[i].end);
  }
  for (int d = depths.first; d < depths.end; ++d) {
    const T* const plane =
        static_cast<const T*>(buffers.inputs) +
        item.offset<&AxisRule::input>(
            volumes, depths.start + d * volumes.depth.rule.window.dilation, 0, columns.start);
    for (int h = first_row; h < end_row; ++h) {
      const T* starts[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        starts[i] = plane + (rows[i].start + h * height.window.dilation) * row_size;
#pragma unroll(kRows == 1 ? 4 : 2)
      for (int w = columns.first; w < columns.end; ++w) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          typename Best::Unit unit = lowest<T, kVector>();
          if (kRows == 1 || (rows[i].first <= h && h < rows[i].end))
            unit = *reinterpret_cast<const typename Best::Unit*>(starts[i] + w * step);
          best[i].merge(Best(unit), position_in(plan.taps(), {0, d, h, w}));
        }
      }
    }
  }
  int64_t offset = item.offset<&AxisRule::output>(volumes, item.at.d, item.at.h, item.at.w);
#pragma unroll
  for (int i = 0; i < kRows; ++i, offset += volumes.inner * volumes.width.rule.output) {
    if (item.at.h + i < height.output)
      best[i].template store<false>(buffers, plan, item.at + Box{0, 0, i, 0}, offset);
  }
}

}  // namespace

void any_window_maxima(const WindowPlan& plan, const WindowBuffers& buffers, const Stream& stream) {
  with_type(plan.type, [&]<class T>(T) {
    with_one_of<1, Chunk<T>::kSize>(plan.vector, [&](auto vector) {
      launch_items<T>("max_window/any_maxima", plan, buffers, stream,
                      plan.positions == Positions::kNone
                          ? any_window_maxima_kernel<T, vector.value, false>
                          : any_window_maxima_kernel<T, vector.value, true>);
    });
  });
}

}  // namespace myops::kernels
