// For the commonest windows. A thread takes a vector of outputs in each of a few rows: channels of
// one pixel if those are last, and otherwise neighbouring columns. It finds the maximum across the
// window in each input row once, and hands that to every output whose window has the row.
#include "kernels/max_window/candidate.cuh"

namespace myops::kernels {
namespace {

// `kUnit` is how many columns of a plane one access reads, or 0 for channels last.
template <class T, int kNumber, int kUnit, int kVector, int kPixels>
class InputRow {
 public:
  static constexpr plan::WindowShape kShape = plan::kWindowShapes[kNumber];
  using Vector = Bytes<kVector * sizeof(T)>;

  __device__ __forceinline__ void load(const T* row, int left, int width, unsigned inner,
                                       bool exists) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const int column = kUnit == 0 ? i : i * kUnit - kSkew;
      units_[i] = lowest<T, kUnitSize>();
      if (exists && static_cast<unsigned>(left + column) < width)
        units_[i] = *reinterpret_cast<const Unit*>(kUnit == 0 ? row + i * inner : row + column);
    }
  }

  __device__ __forceinline__ Vector at_tap(int tap) const {
    if constexpr (kUnit == 0) {
      return units_[tap];
    } else {
      unsigned words[kUnits][(sizeof(Unit) + 3) / 4] = {};
      unsigned picked[sizeof(Vector) / 4];
#pragma unroll
      for (int i = 0; i < kUnits; ++i) memcpy(words[i], &units_[i], sizeof(units_[i]));
      const auto column = [&](int k) { return kSkew + k * kShape.stride + tap; };
      const auto word = [&](int k) {
        return words[column(k) / kUnit][column(k) % kUnit / kWordValues<T>];
      };
      const auto bytes = [&](int k) { return column(k) % kUnit % 2 == 0 ? 0x10 : 0x32; };
#pragma unroll
      for (int k = 0; k < kVector; k += kWordValues<T>)
        picked[k / kWordValues<T>] =
            sizeof(T) == 4
                ? word(k)
                : __byte_perm(word(k), word(k + 1), bytes(k) | (bytes(k + 1) + 0x44) << 8);
      Vector vector;
      memcpy(&vector, picked, sizeof(vector));
      return vector;
    }
  }

 private:
  static constexpr int kUnitSize = kUnit == 0 ? kVector : kUnit;
  static constexpr int kSkew =
      kUnit == 0 ? 0 : plan::round_up(kShape.padding, kUnitSize) - kShape.padding;
  static constexpr int kUnits =
      kUnit == 0 ? kShape.width + kPixels - 1
                 : plan::ceil_div(kSkew + (kVector - 1) * kShape.stride + kShape.width, kUnitSize);
  using Unit = Bytes<kUnitSize * sizeof(T)>;

  std::conditional_t<sizeof(Unit) < 4, unsigned, Unit> units_[kUnits];
};

template <class T, int kNumber, int kUnit, int kVector, bool kTracks>
__device__ __forceinline__ void find_maxima(const WindowBuffers& buffers, const WindowPlan& plan,
                                            const Item& item) {
  constexpr int kPixels = kUnit == 0 ? plan::kWindowShapes[kNumber].output_pixels(kTracks) : 1;
  using Row = InputRow<T, kNumber, kUnit, kVector, kPixels>;
  using Best = Candidate<T, kVector, kTracks>;
  constexpr plan::WindowShape kShape = Row::kShape;
  constexpr int kRows = kShape.output_rows(kUnit > 0);
  constexpr int kInputRows = (kRows - 1) * kShape.row_stride() + kShape.height;
  const plan::Volumes& volumes = plan.volumes;
  const AxisRule& width = volumes.width.rule;

  const Taps depths(volumes.depth.rule, plan.by_dilation[0], item.at.d);
  const int top = item.at.h * kShape.row_stride() - volumes.height.rule.window.padding;
  const int left = item.at.w * kShape.stride - width.window.padding;
  const unsigned inner = kUnit > 0 ? 1 : volumes.inner;
  const auto first_column = [&](int k) {
    return max(-left - (kUnit > 0 ? k * kShape.stride : 0), 0);
  };

  Best best[kRows][kPixels];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int first_row = depths.first * kShape.height + max(-top - row * kShape.row_stride(), 0);
#pragma unroll
    for (Best& each : best[row])
      each = Best(lowest<T, kVector>(),
                  [&](int k) { return first_row * kShape.width + first_column(k); });
  }
#pragma unroll 1
  for (int depth = depths.first; depth < depths.end; ++depth) {
    const T* inputs =
        static_cast<const T*>(buffers.inputs) +
        item.offset<&AxisRule::input>(
            volumes, depths.start + depth * volumes.depth.rule.window.dilation, top, left);
#pragma unroll
    for (int i = 0; i < kInputRows; ++i, inputs += inner * width.input) {
      Row loaded;
      if constexpr (kUnit != 1) keep_in_registers(inputs);
      loaded.load(inputs, left, width.input, inner,
                  static_cast<unsigned>(top + i) < volumes.height.rule.input);
      // Two pixels share all their taps but one.
      Best of_row[kPixels];
      of_row[0] = Best(loaded.at_tap(kPixels - 1), first_column);
#pragma unroll
      for (int tap = kPixels; tap < kShape.width; ++tap)
        of_row[0].merge(Best(loaded.at_tap(tap)), tap);
      if constexpr (kPixels == 2) {
        of_row[1] = of_row[0];
        of_row[0].merge(Best(loaded.at_tap(0)));
        of_row[1].merge(Best(loaded.at_tap(kShape.width)));
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int tap = i - row * kShape.row_stride();
#pragma unroll
        for (int pixel = 0; pixel < kPixels; ++pixel)
          if (0 <= tap && tap < kShape.height)
            best[row][pixel].merge(of_row[pixel], (depth * kShape.height + tap) * kShape.width);
      }
    }
  }
  int64_t offset = item.offset<&AxisRule::output>(volumes, item.at.d, item.at.h, item.at.w);
#pragma unroll
  for (int row = 0; row < kRows; ++row, offset += inner * width.output) {
    if (item.at.h + row >= volumes.height.rule.output) return;
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      if (pixel == 0 || item.at.w + pixel < width.output)
        best[row][pixel].template store<(kUnit > 0)>(buffers, plan, item.at + Box{0, 0, row, pixel},
                                                     offset + pixel * inner);
    }
  }
}

template <class T, int kNumber, int kUnit, int kVector, bool kTracks>
__global__ void __launch_bounds__(kWindowThreads)
    window_maxima_kernel(WindowBuffers buffers, const __grid_constant__ WindowPlan plan) {
  const Item item(plan);
  wait_for_stream();
  prefetch_share(buffers.inputs, plan.input_bytes);
  if (item.exists) find_maxima<T, kNumber, kUnit, kVector, kTracks>(buffers, plan, item);
}

}  // namespace

void window_maxima(const WindowPlan& plan, const WindowBuffers& buffers, const Stream& stream) {
  if (plan.shape < 0) return any_window_maxima(plan, buffers, stream);
  if (plan.by_planes) return window_planes(plan, buffers, stream);
  with_window_shape(plan, [&]<class T>(T, auto number) {
    const auto run = [&]<int kUnit, int kVector>() {
      launch_items<T>("max_window/maxima", plan, buffers, stream,
                      plan.positions == Positions::kNone
                          ? window_maxima_kernel<T, number.value, kUnit, kVector, false>
                          : window_maxima_kernel<T, number.value, kUnit, kVector, true>);
    };
    if (plan.column_unit > 0) {
      with_one_of<plan::kPlaneColumns, 1>(plan.column_unit, [&](auto unit) {
        run.template operator()<unit.value, plan::kPlaneColumns>();
      });
    } else if constexpr (number.value < plan::kPixelShapes) {
      with_one_of<Chunk<T>::kSize, kWordValues<T>>(
          plan.vector, [&](auto vector) { run.template operator()<0, vector.value>(); });
    }
  });
}

}  // namespace myops::kernels
