// For any layout, one element at a time. threadIdx.x runs over the reduced axes and threadIdx.y
// over outputs; the plan gives the warp to whichever has the smaller stride. A thread may take
// several outputs, which then share the finding of each element.
#include "kernels/common/launch.cuh"
#include "kernels/reduce/lanes.cuh"

namespace myops::kernels {
namespace {

struct Strided {
  int64_t outputs;
  int64_t length;
  int64_t piece_length;
  Results results;
  plan::Indexer<int64_t> locate_output;
  plan::Indexer<int64_t> locate_element;
  const void* partner;
  bool divides;
  bool alike;
  plan::Indexer<int64_t> locate_partner;
};

template <class Reducer, int kOutputs, class T = typename Reducer::Element>
__global__ void __launch_bounds__(256)
    reduce_strided_kernel(const T* src, const __grid_constant__ Strided strided) {
  constexpr int kBatch = 4;
  const auto output = [](int k) {
    return (int64_t{blockIdx.x} * kOutputs + k) * blockDim.y + threadIdx.y;
  };
  plan::Offsets offsets[kOutputs];
#pragma unroll
  for (int k = 0; k < kOutputs; ++k)
    offsets[k] = strided.locate_output(min(output(k), strided.outputs - 1));
  const int64_t start = blockIdx.y * strided.piece_length;
  const int length = min(strided.piece_length, strided.length - start);
  const auto term = [&](int64_t offset) {
    const auto value = convert<Math<T>>(src[offset]);
    if constexpr (kIsPaired<Reducer>) {
      const auto partner = convert<Math<T>>(static_cast<const T*>(
          strided.partner)[strided.alike ? offset : strided.locate_partner(offset).src]);
      return strided.divides ? value / partner : value * partner;
    }
    return value;
  };
  wait_for_stream();

  Reducer reducers[kOutputs];
#pragma unroll 1
  for (int first = threadIdx.x; first < length; first += kBatch * blockDim.x) {
    const auto position = [&](int i) -> int { return first + i * blockDim.x; };
    int64_t elements[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      elements[i] = strided.locate_element(start + min(position(i), length - 1)).src;
    Math<T> batches[kOutputs][kBatch];
#pragma unroll
    for (int i = 0; i < kBatch * kOutputs; ++i)
      batches[i % kOutputs][i / kOutputs] =
          term(offsets[i % kOutputs].src + elements[i / kOutputs]);
#pragma unroll
    for (int k = 0; k < kOutputs; ++k) {
#pragma unroll
      for (int i = 1; i < kBatch; ++i) {
        if (position(i) >= length) batches[k][i] = Reducer::kIdentity;
      }
      reducers[k].add(batches[k], position);
    }
  }
#pragma unroll
  for (int k = 0; k < kOutputs; ++k) {
    if (k > 0 && blockDim.x > plan::kWarpSize) __syncthreads();
    merge_along_x(reducers[k]);
    if (threadIdx.x == 0 && output(k) < strided.outputs)
      strided.results.put(offsets[k].dst + blockIdx.y, reducers[k]);
  }
}

}  // namespace

void reduce_strided(const plan::ReducePlan& plan, const ReduceBuffers& buffers,
                    const Stream& stream) {
  const Strided strided{plan.outputs,
                        plan.count,
                        plan.piece_length,
                        Results(plan, buffers, plan.parts() > 1),
                        plan::Indexer<int64_t>(plan.outer),
                        plan::Indexer<int64_t>(plan.run),
                        plan.partner.data,
                        plan.op == plan::ReduceOp::kSumOfQuotients,
                        plan.partner.lies_alike(),
                        plan::Indexer<int64_t>(plan.partner.axes)};
  with_reducer<true>(plan, [&]<class Reducer>(Reducer) {
    launch("reduce/strided", plan, plan.launch, stream,
           plan.rows_per_block > plan.launch.block.threads.y
               ? reduce_strided_kernel<Reducer, plan::kStridedOutputs>
               : reduce_strided_kernel<Reducer, 1>,
           static_cast<const typename Reducer::Element*>(plan.src), strided);
  });
}

}  // namespace myops::kernels
