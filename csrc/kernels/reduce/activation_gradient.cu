// A walk over channels, in which each thread totals what it writes.
#include "kernels/common/activation.cuh"
#include "kernels/common/channel_walk.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/reduce/activation_gradient.h"
#include "kernels/reduce/reducers.cuh"

namespace myops::kernels {
namespace {

constexpr int kRegisters = 64;

template <class T, int kSize>
__global__ void __launch_bounds__(kWalkThreads, 65536 / kRegisters / kWalkThreads)
    activation_gradient_kernel(const ActivationGradient problem,
                               const __grid_constant__ ChannelWalk walk, const Results results) {
  constexpr int kLoadsInFlight = kSize * sizeof(T) == kChunkBytes ? 2 : 4;
  const Walker<T, kSize> walker(walk);
  wait_for_stream();

  decltype(Sum<T>::value) sums[kSize] = {};
  walker.template for_each<kLoadsInFlight>(
      {problem.gradient, problem.saved}, false, [&](int64_t offset, auto& values) {
        differentiate_all<kPrecisionFor<T>>(problem.activation, values[0], values[1],
                                            static_cast<Math<T>>(problem.slope));
        walker.store(problem.result, offset, values[0]);
#pragma unroll
        for (int k = 0; k < kSize; ++k) sums[k] += values[0][k];
      });
  if (problem.sums)
    walker.total(sums, [&](int64_t place, auto sum) { results.put(place, Sum<T>{sum}); });
}

}  // namespace

ActivationGradientPlan plan_activation_gradient(const ActivationGradient& problem,
                                                const plan::Device& device) {
  const ChannelWalk walk = plan::plan_channel_walk(
      problem.shape, problem.type,
      skew_of(problem.gradient) | skew_of(problem.saved) | skew_of(problem.result), kRegisters,
      device);
  return {walk,
          {.strategy = plan::ReduceStrategy::kColumns,
           .type = problem.type,
           .op = plan::ReduceOp::kSum,
           .src = problem.gradient,
           .outputs = problem.shape.rows,
           .count = walk.items,
           .run = {},
           .outer = {},
           .pieces = walk.launch.grid.y}};
}

void activation_gradient(const ActivationGradient& problem, const ActivationGradientPlan& plan,
                         void* workspace, const Stream& stream) {
  const ReduceBuffers buffers{problem.sums, nullptr, workspace};
  const bool in_parts = plan.sums.parts() > 1;
  with_type(problem.type, [&]<class T>(T) {
    with_vector_size<T>(plan.walk, [&](auto size) {
      launch("reduce/activation_gradient", problem.shape, plan.walk.launch, stream,
             activation_gradient_kernel<T, size.value>, problem, plan.walk,
             Results(plan.sums, buffers, in_parts));
    });
  });
  if (problem.sums && in_parts) reduce_partials(plan.sums, buffers, stream);
}

}  // namespace myops::kernels
