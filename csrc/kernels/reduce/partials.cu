// The second pass. threadIdx.x runs over the partial results of an output, which lie side by side,
// and threadIdx.y over outputs. Positions become 64-bit here.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/reduce/lanes.cuh"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;

struct Partials {
  int64_t outputs;
  int64_t parts;
  int64_t pieces;
  int64_t piece_length;
  int64_t segment_length;
  plan::Divider<int64_t> by_pieces;
  Results results;
};

template <class Reducer>
__global__ void __launch_bounds__(kThreads)
    reduce_partials_kernel(const Reducer* workspace, const Partials partials) {
  const int64_t output = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const int64_t parts = output < partials.outputs ? partials.parts : 0;
  workspace += output * partials.parts;
  wait_for_stream();

  auto total = Reducer{}.moved(int64_t{0});
  for (int64_t first = threadIdx.x; first < parts; first += kLoadsInFlight * blockDim.x) {
    Reducer loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * blockDim.x < parts) loaded[i] = workspace[first + i * blockDim.x];
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int64_t part = first + i * blockDim.x;
      const int64_t segment = partials.by_pieces.divide(part);
      total.merge(loaded[i].moved(segment * partials.segment_length +
                                  (part - segment * partials.pieces) * partials.piece_length));
    }
  }
  merge_along_x(total);
  if (threadIdx.x == 0 && parts > 0) partials.results.put(output, total);
}

}  // namespace

void reduce_partials(const plan::ReducePlan& plan, const ReduceBuffers& buffers,
                     const Stream& stream) {
  const Partials partials{plan.outputs,
                          plan.parts(),
                          plan.pieces,
                          plan.piece_length,
                          plan::element_count(plan.run),
                          plan::Divider<int64_t>(plan.pieces),
                          Results(plan, buffers, false)};
  const int64_t lanes = std::min<int64_t>(
      plan::ceil_power_of_two(plan::ceil_div(plan.parts(), kLoadsInFlight)), kThreads);
  const int64_t rows = kThreads / lanes;
  const auto config = plan::launch_config(stream.device, {plan.outputs}, {rows}, {{lanes, rows}});
  with_reducer(plan, [&]<class Reducer>(Reducer) {
    launch("reduce/partials", plan, config, stream, reduce_partials_kernel<Reducer>,
           static_cast<const Reducer*>(buffers.workspace), partials);
  });
}

}  // namespace myops::kernels
