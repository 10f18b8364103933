// One launch serves many layers, each with its own range of blocks. A thread writes eight
// neighbouring elements of a new weight, and the first threads of a layer its biases too.
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/normalize/channels.cuh"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kElements = 8;
constexpr int kMostFolds = 24;  // that fit in a kernel's arguments

struct Folds {
  struct Entry {
    Fold fold;
    int first_block;
    plan::Divider<int> by_filter;
    plan::Divider<int> by_inputs;
  };

  int count = 0;
  Entry entries[kMostFolds];
};

template <class From, class To>
__global__ void __launch_bounds__(kThreads) fold_kernel(const __grid_constant__ Folds folds) {
  int number = 0;
  while (number + 1 < folds.count && folds.entries[number + 1].first_block <= blockIdx.x) ++number;
  const auto& [fold, first_block, by_filter, by_inputs] = folds.entries[number];
  const int thread = (blockIdx.x - first_block) * kThreads + threadIdx.x;
  const int filter = fold.inputs * fold.taps;
  const int count = fold.outputs * filter;
  const int first = thread * kElements;
  const From* const weight = static_cast<const From*>(fold.weight);
  To* const new_weight = static_cast<To*>(fold.new_weight);
  wait_for_stream();

  if (thread < fold.outputs) {
    const ChannelState state = state_of(fold.norm, thread);
    static_cast<To*>(fold.new_bias)[thread] =
        convert<To>(fmaf(read(fold.bias, thread, 0) - state.mean, state.factor, state.shift));
  }
  if (first >= count) return;
  const auto source_of = [&](int element, int output) {
    const int in_filter = element - output * filter;
    const int tap = by_inputs.divide(in_filter);
    return fold.transposes ? output * filter + (in_filter - tap * fold.inputs) * fold.taps + tap
                           : element;
  };
  const bool in_vectors = (fold.transposes ? fold.inputs : filter) % kElements == 0;
  float values[kElements];
  if (!in_vectors) {
#pragma unroll
    for (int k = 0; k < kElements; ++k) {
      const int element = min(first + k, count - 1);
      const int output = by_filter.divide(element);
      values[k] =
          convert<float>(weight[source_of(element, output)]) * state_of(fold.norm, output).factor;
    }
  } else {
    const int output = by_filter.divide(first);
    const From* const source = weight + source_of(first, output);
    if (fold.transposes) {
#pragma unroll
      for (int k = 0; k < kElements; ++k) values[k] = convert<float>(source[k * fold.taps]);
    } else {
#pragma unroll
      for (int k = 0; k < kElements; k += Chunk<From>::kSize)
        widen_all<From, Chunk<From>::kSize>(Chunk<From>::load(source + k).words(), values + k);
    }
    const float factor = state_of(fold.norm, output).factor;
#pragma unroll
    for (float& value : values) value *= factor;
  }
#pragma unroll
  for (int k = 0; k < kElements; k += Chunk<To>::kSize) {
    Chunk<To>::from_words(narrow_all<To, Chunk<To>::kSize>(values + k))
        .store_up_to(new_weight + first + k, count - first - k);
  }
}

}  // namespace

void fold_norms(std::span<const Fold> folds, plan::DType type, plan::DType new_type,
                const Stream& stream) {
  while (!folds.empty()) {
    Folds some;
    int blocks = 0;
    for (; some.count < kMostFolds && !folds.empty(); folds = folds.subspan(1)) {
      const Fold& fold = folds.front();
      const int filter = fold.inputs * fold.taps;
      some.entries[some.count++] = {fold, blocks, plan::Divider<int>(filter),
                                    plan::Divider<int>(fold.inputs)};
      blocks += plan::ceil_div(fold.outputs * std::max(filter, kElements), kThreads * kElements);
    }
    const auto config = plan::launch_config(stream.device, {blocks}, {1}, {{kThreads}});
    with_type_up_to_float(type, [&]<class From>(From) {
      with_type_up_to_float(new_type, [&]<class To>(To) {
        launch("normalize/fold", some.count, config, stream, fold_kernel<From, To>, some);
      });
    });
  }
}

}  // namespace myops::kernels
