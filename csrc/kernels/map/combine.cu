// A thread takes a few chunks of the result, a block's width apart. Each operand's loads for all of
// them are issued before any is used.
#include "kernels/common/chunk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/map/combine.h"

namespace myops::kernels {
namespace {

using plan::OperandAccess;
using plan::Operation;

constexpr int kThreads = 128;

template <class T>
using Number = std::conditional_t<std::is_integral_v<T>,
                                  std::conditional_t<sizeof(T) == 8, uint64_t, unsigned>, Math<T>>;

template <class T, int kMostAxes>
class Reader {
 public:
  static constexpr int kSize = Chunk<T>::kSize;

  Reader(const plan::CombineOperand& operand, OperandAccess access)
      : data_(operand.data),
        constant_(std::is_integral_v<T> ? static_cast<Number<T>>(operand.integer)
                                        : static_cast<Number<T>>(operand.real)),
        access_(access),
        is_narrower_(operand.narrower.has_value()),
        is_bfloat16_(operand.narrower == plan::DType::kBFloat16),
        run_(operand.axes.empty() ? plan::Axis{1, 0, 0} : operand.axes[0]),
        by_run_(run_.size),
        locate_(operand.axes) {}

  // The `count` elements from `first` on, as they lie in memory.
  __device__ __forceinline__ uint4 load(int first, int count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_narrower_) return load_as<uint16_t>(first, count);
    }
    return load_as<std::conditional_t<sizeof(T) == 8, uint64_t, Bytes<sizeof(T)>>>(first, count);
  }

  __device__ __forceinline__ void widen(uint4 words, Number<T> (&values)[kSize]) const {
    if (access_ == OperandAccess::kConstant) {
#pragma unroll
      for (Number<T>& value : values) value = constant_;
    } else if constexpr (std::is_integral_v<T>) {
#pragma unroll
      for (int k = 0; k < kSize; ++k) values[k] = Chunk<T>::from_words(words).values[k];
    } else if constexpr (std::is_same_v<T, float>) {
      if (!is_narrower_) return widen_all<T, kSize>(words, values);
      if (is_bfloat16_) return widen_all<__nv_bfloat16, kSize>({words.x, words.y}, values);
      widen_all<__half, kSize>({words.x, words.y}, values);
    } else {
      widen_all<T, kSize>(words, values);
    }
  }

 private:
  template <class Stored>
  __device__ __forceinline__ uint4 load_as(int first, int count) const {
    Chunk<Stored> chunk{};
    if (access_ == OperandAccess::kConstant || count <= 0) return chunk.words();
    const Stored* const data = static_cast<const Stored*>(data_);
    const Stored* const start = data + locate_(first).src;
    if (access_ == OperandAccess::kVector && count >= kSize) {
      const auto packed = *reinterpret_cast<const Bytes<kSize * sizeof(Stored)>*>(start);
      uint4 words{};
      memcpy(&words, &packed, sizeof(packed));
      return words;
    }
    if (access_ == OperandAccess::kRepeat) {
      const Stored value = *start;
#pragma unroll
      for (int k = 0; k < kSize; ++k) chunk.values[k] = value;
    } else if (access_ == OperandAccess::kEach) {
#pragma unroll
      for (int k = 0; k < kSize; ++k)
        chunk.values[k] = data[locate_(first + min(k, count - 1)).src];
    } else {
      const int left = (by_run_.divide(first) + 1) * static_cast<unsigned>(run_.size) - first;
      const Stored* const second = data + locate_(first + min(left, kSize)).src - left * run_.src;
      if (run_.src == 0) {
        const Stored values[] = {*start, *(left < min(count, kSize) ? second : start)};
#pragma unroll
        for (int k = 0; k < kSize; ++k) chunk.values[k] = k < left ? values[0] : values[1];
      } else if (run_.src == 1 && count >= kSize) {
#pragma unroll
        for (int k = 0; k < kSize; ++k) chunk.values[k] = k < left ? start[k] : second[k];
      } else {
#pragma unroll
        for (int k = 0; k < kSize; ++k) {
          if (k < count) chunk.values[k] = (k < left ? start : second)[k * run_.src];
        }
      }
    }
    return chunk.words();
  }

  const void* data_;
  Number<T> constant_;
  OperandAccess access_;
  bool is_narrower_;
  bool is_bfloat16_;
  plan::Axis run_;
  plan::Divider<int> by_run_;
  plan::Indexer<int, kMostAxes> locate_;
};

template <class T, class Value, int kCount>
__device__ __forceinline__ void apply(Operation operation, Value (&x)[kCount],
                                      const Value (&y)[kCount]) {
  const auto each = [&](auto function) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) x[k] = function(x[k], y[k]);
  };
  if (operation == Operation::kAdd) return each([](Value a, Value b) { return a + b; });
  if (operation == Operation::kSubtract) return each([](Value a, Value b) { return a - b; });
  if (operation == Operation::kMultiply) return each([](Value a, Value b) { return a * b; });
  if constexpr (std::is_integral_v<Value>) {
    each([](Value a, Value b) { return a | b; });
  } else {
    if (operation == Operation::kDivide)
      return each([](Value a, Value b) { return quotient<T>(a, b); });
    if (operation == Operation::kNegatedProduct)
      return each([](Value a, Value b) { return -a * b; });
    each([](Value a, Value b) { return -(a / b) / b; });
  }
}

template <class T, int kMostAxes, int kChunks>
__global__ void __launch_bounds__(kThreads)
    combine_kernel(T* result, int count, Operation operation,
                   const __grid_constant__ Reader<T, kMostAxes> x,
                   const __grid_constant__ Reader<T, kMostAxes> y) {
  constexpr int kSize = Chunk<T>::kSize;
  const auto first = [](int i) -> int {
    return ((blockIdx.x * kChunks + i) * kThreads + threadIdx.x) * kSize;
  };
  wait_for_stream();
  uint4 words[kChunks][2];
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    words[i][0] = x.load(first(i), count - first(i));
    words[i][1] = y.load(first(i), count - first(i));
  }
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    Number<T> values[2][kSize];
    x.widen(words[i][0], values[0]);
    y.widen(words[i][1], values[1]);
    apply<T>(operation, values[0], values[1]);
    Chunk<T> chunk;
    if constexpr (std::is_integral_v<T>) {
#pragma unroll
      for (int k = 0; k < kSize; ++k) chunk.values[k] = values[0][k];
    } else {
      chunk = Chunk<T>::from_words(narrow_all<T, kSize>(values[0]));
    }
    chunk.store_up_to(result + first(i), count - first(i));
  }
}

template <class T, int kMostAxes, int kChunks>
void launch_combine(const plan::CombinePlan& plan, const Stream& stream) {
  const plan::CombineProblem& problem = plan.problem;
  const auto config = plan::launch_config(stream.device, {problem.count},
                                          {kThreads * kChunks * Chunk<T>::kSize}, {{kThreads}});
  launch("map/combine", plan, config, stream, combine_kernel<T, kMostAxes, kChunks>,
         static_cast<T*>(problem.result), static_cast<int>(problem.count), problem.operation,
         Reader<T, kMostAxes>(problem.operands[0], plan.accesses[0]),
         Reader<T, kMostAxes>(problem.operands[1], plan.accesses[1]));
}

}  // namespace

void combine(const plan::CombinePlan& plan, const Stream& stream) {
  const plan::CombineProblem& problem = plan.problem;
  const size_t axes = std::max(problem.operands[0].axes.size(), problem.operands[1].axes.size());
  const auto run = [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T> && sizeof(T) < 8) {
      // A small call is over sooner with small arguments and short threads.
      if (axes <= 3 && problem.count * sizeof(T) <= 4 << 20)
        return launch_combine<T, 3, 1>(plan, stream);
    }
    launch_combine<T, plan::kMaxAxes, 2>(plan, stream);
  };
  if (problem.type) return with_type(*problem.type, run);
  if (problem.element_bytes == 8) return run(uint64_t{});
  with_one_of<1, 2, 4>(problem.element_bytes, [&](auto bytes) { run(Bytes<bytes.value>{}); });
}

}  // namespace myops::kernels
