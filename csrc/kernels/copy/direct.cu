// Threads take consecutive units of the destination and read each from wherever it lies. That is
// coalesced on both sides when they share long rows, and has the least latency on tiny tensors.
#include "kernels/common/launch.cuh"
#include "kernels/copy/copy.h"
#include "kernels/copy/units.cuh"

namespace myops::kernels {
namespace {

constexpr int kThreads = 256;

template <class Src, class Dst>
__global__ void __launch_bounds__(kThreads)
    copy_direct_kernel(const char* src, char* dst, int64_t count,
                       const __grid_constant__ plan::Indexer<int64_t> locate) {
  const int64_t unit = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const plan::Offsets offsets = locate(unit);
  wait_for_stream();
  if (unit < count) {
    const Src value = *reinterpret_cast<const Src*>(src + offsets.src);
    *reinterpret_cast<Dst*>(dst + offsets.dst) = convert<Dst>(value);
  }
}

}  // namespace

void copy_direct(const plan::CopyPlan& plan, const Stream& stream) {
  const int64_t count = plan::element_count(plan.axes);
  const auto config = plan::launch_config(stream.device, {count}, {kThreads}, {{kThreads}});
  with_units(plan, [&]<class Src, class Dst>(Src, Dst) {
    launch("copy/direct", plan, config, stream, copy_direct_kernel<Src, Dst>, plan.src, plan.dst,
           count, plan::Indexer<int64_t>(plan.axes));
  });
}

}  // namespace myops::kernels
