// For the commonest windows. A thread takes a patch of inputs, and visits each output whose window
// meets it. The patch starts where windows do, so which tap lies on which input is fixed.
#include "kernels/common/runs.cuh"
#include "kernels/max_window/items.cuh"

namespace myops::kernels {
namespace {

// Reads queue behind this kernel's many writes, so they are asked for about a wave early.
constexpr int kBlocksAhead = 300;

template <class T, int kNumber, bool kPlanar, int kVector = 1, bool kRagged = false>
__global__ void __launch_bounds__(kWindowThreads)
    window_unpool_kernel(const WindowBuffers buffers, const __grid_constant__ WindowPlan plan) {
  constexpr plan::WindowShape kShape = plan::kWindowShapes[kNumber];
  constexpr int kRows = kShape.input_rows(kPlanar);
  constexpr int kColumns = kShape.input_columns(kPlanar);
  // Planes keep their columns aligned, and so start their patches that far into a window.
  constexpr int kSkew = kPlanar ? kShape.padding : 0;
  constexpr int kRowsBefore = (kShape.height - 1) / kShape.row_stride();
  constexpr int kColumnsBefore = (kShape.width - 1 - kSkew) / kShape.stride;
  const plan::Volumes& volumes = plan.volumes;
  const AxisRule &depth = volumes.depth.rule, &height = volumes.height.rule,
                 &width = volumes.width.rule;
  const Item item(plan);
  const Span depths = depth.windows_over(item.at.d);
  const int first_row = static_cast<unsigned>(item.at.h) / kShape.row_stride() - kRowsBefore;
  const int first_column = static_cast<unsigned>(item.at.w) / kShape.stride - kColumnsBefore;
  const unsigned inner = kPlanar ? 1 : volumes.inner;
  wait_for_stream();
  prefetch_share(buffers.outputs, plan.output_bytes, kBlocksAhead);
  prefetch_share(buffers.positions, plan.output_bytes / sizeof(T), kBlocksAhead);
  if (!kRagged && !item.exists) return;

  float sums[kRows][kColumns * kVector] = {};
#pragma unroll 1
  for (int d = depths.first; d < depths.end() && item.exists; ++d) {
    const int first_tap = (item.at.d - depth.window_of(d).first) * kShape.height * kShape.width;
    const int64_t offset = item.offset<&AxisRule::output>(volumes, d, first_row, first_column);
    const T* outputs = static_cast<const T*>(buffers.outputs) + offset;
    const uint8_t* positions = static_cast<const uint8_t*>(buffers.positions) + offset;
#pragma unroll
    for (int h = 0; h < kRowsBefore + kRows / kShape.row_stride();
         ++h, outputs += inner * width.output, positions += inner * width.output) {
      keep_in_registers(outputs);
      keep_in_registers(positions);
#pragma unroll
      for (int w = 0; w <= kColumnsBefore + (kSkew + kColumns - 1) / kShape.stride; ++w) {
        Bytes<kVector * sizeof(T)> packed{};
        TapBytes<kVector> found;
        if (static_cast<unsigned>(first_row + h) < height.output &&
            static_cast<unsigned>(first_column + w) < width.output) {
          packed = *reinterpret_cast<const decltype(packed)*>(outputs + w * inner);
          found = TapBytes<kVector>(positions + w * inner);
        }
        float values[kVector];
        widen_all<T, kVector>(packed, values);
#pragma unroll
        for (int tap = 0; tap < kShape.height * kShape.width; ++tap) {
          const int row = (h - kRowsBefore) * kShape.row_stride() + tap / kShape.width;
          const int column = (w - kColumnsBefore) * kShape.stride + tap % kShape.width - kSkew;
#pragma unroll
          for (int k = 0; k < kVector; ++k) {
            if (0 <= row && row < kRows && 0 <= column && column < kColumns &&
                found.is(k, first_tap + tap))
              sums[row][column * kVector + k] += values[k];
          }
        }
      }
    }
  }
  constexpr int kUnit = kPlanar ? kColumns : kVector;
  const int top = item.at.h - height.window.padding;
  const int left = item.at.w + kSkew - width.window.padding;
  if constexpr (kRagged) {
    extern __shared__ __align__(16) char storage[];
    const auto row_start = [&](const Item& of, int row) {
      return of.offset<&AxisRule::input>(
          volumes, of.at.d, min(max(of.at.h + row - height.window.padding, 0), height.input), 0);
    };
    const Item last(plan,
                    min(plan.block_items,
                        plan.items.size.count() - static_cast<int>(blockIdx.x) * plan.block_items) -
                        1);
    const int64_t first = row_start(Item(plan, 0), 0);
    T* const run = static_cast<T*>(buffers.inputs) + first;
    T* staged =
        run_in(storage, run) +
        static_cast<int>(item.offset<&AxisRule::input>(volumes, item.at.d, top, left) - first);
#pragma unroll
    for (int row = 0; row < kRows; ++row, staged += width.input) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        if (item.exists && static_cast<unsigned>(top + row) < height.input &&
            left + i < width.input)
          staged[i] = convert<T>(sums[row][i]);
      }
    }
    __syncthreads();
    return store_run(run, storage, row_start(last, kRows) - first);
  }
  T* inputs = static_cast<T*>(buffers.inputs) +
              item.offset<&AxisRule::input>(volumes, item.at.d, top, left);
#pragma unroll
  for (int row = 0; row < kRows; ++row, inputs += inner * width.input) {
    keep_in_registers(inputs);
#pragma unroll
    for (int i = 0; i < kColumns * kVector / kUnit; ++i) {
      const auto packed = narrow_all<T, kUnit>(sums[row] + i * kUnit);
      if (static_cast<unsigned>(top + row) < height.input &&
          static_cast<unsigned>(left + i) < width.input)
        *reinterpret_cast<Bytes<kUnit * sizeof(T)>*>(inputs + i * inner) = packed;
    }
  }
}

}  // namespace

void window_unpool(const WindowPlan& plan, const WindowBuffers& buffers, const Stream& stream) {
  if (plan.shape < 0) return any_window_unpool(plan, buffers, stream);
  with_window_shape(plan, [&]<class T>(T, auto number) {
    auto kernel = window_unpool_kernel<T, number.value, true>;
    if (plan.shared_bytes > 0) kernel = window_unpool_kernel<T, number.value, true, 1, true>;
    if constexpr (number.value < plan::kPixelShapes) {
      with_one_of<Chunk<T>::kSize, kWordValues<T>>(plan.vector, [&](auto vector) {
        if (plan.column_unit == 0)
          kernel = window_unpool_kernel<T, number.value, false, vector.value>;
      });
    }
    launch_items<T>("max_window/unpool", plan, buffers, stream, kernel);
  });
}

}  // namespace myops::kernels
