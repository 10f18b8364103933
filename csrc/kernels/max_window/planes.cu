// For the commonest windows, on planes whose rows are not aligned. A block takes whole rows of
// items, so that what it reads and what it writes are both runs, which go by way of shared memory.
// An item is a word of neighbouring outputs in each row of a strip. Taps in the padding read the
// nearest input instead, and take its number, which changes no maximum.
#include "kernels/common/runs.cuh"
#include "kernels/max_window/candidate.cuh"

namespace myops::kernels {
namespace {

// `inputs` and `outputs` are those of the item's plane.
template <class T, int kNumber, bool kTracks>
__device__ __forceinline__ void walk_strip(const WindowPlan& plan, Box at, const T* inputs,
                                           T* outputs, uint8_t* positions) {
  static constexpr plan::WindowShape kShape = plan::kWindowShapes[kNumber];
  constexpr int kVector = kWordValues<T>;
  constexpr int kLoads = (kVector - 1) * kShape.stride + kShape.width;
  constexpr int kKept = kShape.height - kShape.row_stride();
  using Best = Candidate<T, kVector, kTracks>;
  const AxisRule &height = plan.volumes.height.rule, &width = plan.volumes.width.rule;
  const int top = at.h * kShape.row_stride() - height.window.padding;
  const int left = at.w * kShape.stride - width.window.padding;
  int columns[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) columns[i] = min(max(left + i, 0), width.input - 1);

  // Its taps are numbered from the strip's first row.
  const auto maximum_of = [&](int row) {
    row = min(max(top + row, 0), height.input - 1);
    unsigned loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      loaded[i] = reinterpret_cast<const Bytes<sizeof(T)>*>(inputs)[row * width.input + columns[i]];
    const auto at_tap = [&](int tap) {
      return Best(kVector == 1 ? loaded[tap]
                               : __byte_perm(loaded[tap],
                                             loaded[tap + (kVector - 1) * kShape.stride], 0x5410),
                  [&](int k) {
                    return max(columns[tap + k * kShape.stride] - left - k * kShape.stride, 0);
                  });
    };
    Best best = at_tap(0);
#pragma unroll
    for (int tap = 1; tap < kShape.width; ++tap) best.merge(at_tap(tap));
    return best.renumbered((row - top) * kShape.width);
  };
  Best rows[kShape.height];
#pragma unroll
  for (int i = 0; i < kKept; ++i) rows[i] = maximum_of(i);
  const int count = min(plan.rows, height.output - at.h);
  int offset = at.h * width.output + at.w;
#pragma unroll 2
  for (int row = 0; row < count; ++row, offset += width.output) {
#pragma unroll
    for (int i = kKept; i < kShape.height; ++i) rows[i] = maximum_of(row * kShape.row_stride() + i);
    Best best = rows[0];
#pragma unroll
    for (int i = 1; i < kShape.height; ++i) best.merge(rows[i]);
    best.renumbered(-row * kShape.row_stride() * kShape.width)
        .store_each(outputs + offset, positions + offset, kTracks, width.output - at.w);
#pragma unroll
    for (int i = 0; i < kKept; ++i) rows[i] = rows[i + kShape.row_stride()];
  }
}

template <class T, int kNumber, bool kTracks>
__global__ void __launch_bounds__(kWindowThreads)
    window_planes_kernel(const WindowBuffers buffers, const __grid_constant__ WindowPlan plan) {
  extern __shared__ __align__(16) char storage[];
  const AxisRule &height = plan.volumes.height.rule, &width = plan.volumes.width.rule;
  const int first_item = blockIdx.x * plan.block_items;
  const int items = min(plan.block_items, plan.items.size.count() - first_item);
  const auto item_at = [&](int i) {
    return plan.items(first_item + i) * Box{1, 1, plan.rows, plan.columns};
  };
  const Box first = item_at(0);
  const Box last = item_at(items - 1);
  const int end_row = min(last.h + plan.rows, height.output);
  const auto top_of = [&](int row) { return row * height.window.stride - height.window.padding; };
  const int first_input = max(top_of(first.h), 0);
  const int end_input = min(top_of(end_row - 1) + height.window.taps, height.input);
  const int64_t first_output = (int64_t{first.n} * height.output + first.h) * width.output;
  const T* const inputs = static_cast<const T*>(buffers.inputs) +
                          (int64_t{first.n} * height.input + first_input) * width.input;
  T* const outputs = static_cast<T*>(buffers.outputs) + first_output;
  uint8_t* const positions = static_cast<uint8_t*>(buffers.positions) + first_output;
  char* const of_outputs = storage + plan.staged_input_bytes;
  char* const of_positions = of_outputs + plan.staged_output_bytes;
  wait_for_stream();
  stage_run(storage, inputs,
            ((last.n - first.n) * height.input + end_input - first_input) * width.input);
  wait_for_own_chunks();
  __syncthreads();

#pragma unroll 1
  for (int i = threadIdx.x; i < items; i += blockDim.x) {
    const Box at = item_at(i);
    const int plane = ((at.n - first.n) * height.output - first.h) * width.output;
    walk_strip<T, kNumber, kTracks>(
        plan, at,
        run_in(storage, inputs) + ((at.n - first.n) * height.input - first_input) * width.input,
        run_in(of_outputs, outputs) + plane, run_in(of_positions, positions) + plane);
  }
  __syncthreads();
  const int length = ((last.n - first.n) * height.output + end_row - first.h) * width.output;
  store_run(outputs, of_outputs, length);
  if constexpr (kTracks) store_run(positions, of_positions, length);
}

}  // namespace

void window_planes(const WindowPlan& plan, const WindowBuffers& buffers, const Stream& stream) {
  with_window_shape(plan, [&]<class T>(T, auto number) {
    launch_items<T>("max_window/planes", plan, buffers, stream,
                    plan.positions == Positions::kNone
                        ? window_planes_kernel<T, number.value, false>
                        : window_planes_kernel<T, number.value, true>);
  });
}

}  // namespace myops::kernels
