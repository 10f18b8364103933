// The internal copy operators on real and Meta tensors.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/TensorUtils.h>
#include <sys/mman.h>

#include "kernels/host/copy.h"
#include "ops/common/types.h"
#include "ops/copy/copy.h"
#include "plan/dry_run.h"

namespace myops::ops {
namespace {

void copy_on_cpu(plan::CopyProblem problem) {
  constexpr int64_t kMinBytesPerThread = 65536;
  const plan::CopyPlan plan = plan::plan_copy(std::move(problem), plan::kCpuCopyPolicy);
  if (plan::DryRun::takes(plan.tiled() ? "copy/tiled" : "copy/direct", plan)) return;
  const kernels::HostCopy copy(plan);
  at::parallel_for(0, copy.items(), plan::ceil_div(kMinBytesPerThread, copy.bytes_per_item()),
                   [&](int64_t first, int64_t end) { copy.run(first, end); });
}

// Faulting a large new tensor in 4 KiB at a time takes several times as long as filling it. This is
// only advice, which the system may ignore.
void prefer_huge_pages(const Tensor& fresh) {
  constexpr size_t kHugePageBytes = 2 << 20;
  void* start = fresh.mutable_data_ptr();
  size_t bytes = fresh.nbytes();
  if (std::align(kHugePageBytes, kHugePageBytes, start, bytes) != nullptr) {
    madvise(start, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
  }
}

void run_engine(const Tensor& dst, const Tensor& src, plan::Axes axes) {
  plan::CopyProblem problem{std::move(axes), static_cast<int>(src.element_size()), std::nullopt,
                            src.const_data_ptr(), dst.mutable_data_ptr()};
  if (dst.is_cpu()) return copy_on_cpu(std::move(problem));
  if (dst.scalar_type() != src.scalar_type()) {
    problem.conversion = {check_float("copy_", "src", src), check_float("copy_", "dst", dst)};
  }
#ifdef MYOPS_WITH_CUDA
  copy_on_gpu(std::move(problem), dst);
#endif
}

plan::Axes broadcast_axes(const Tensor& dst, const Tensor& src) {
  plan::Axes axes;
  axes.reserve(dst.dim() + 1);
  for (int64_t dim = -1; dim >= -dst.dim(); --dim) {
    const bool broadcasts = dim < -src.dim() || src.size(dim) == 1;
    axes.push_back({dst.size(dim), broadcasts ? 0 : src.stride(dim), dst.stride(dim)});
  }
  return axes;
}

bool is_permutation(IntArrayRef dims, size_t rank) {
  const Order all = contiguous_order(static_cast<int64_t>(rank));
  return std::is_permutation(dims.begin(), dims.end(), all.begin(), all.end());
}

Tensor relayout_meta(const Tensor& x, SymIntArrayRef split, IntArrayRef dims, SymIntArrayRef shape,
                     IntArrayRef order) {
  TORCH_CHECK(is_permutation(dims, split.size()) && is_permutation(order, shape.size()),
              "_relayout: dims ", dims, " and order ", order,
              " must be permutations of the dimensions of split and shape");
  return empty_in_order(x, shape, order);
}

Tensor relayout_kernel(const Tensor& x, SymIntArrayRef split, IntArrayRef dims,
                       SymIntArrayRef shape, IntArrayRef order) {
  Tensor output = relayout_meta(x, split, dims, shape, order);
  if (x.numel() == 0 && output.numel() == 0) return output;
  const at::DimVector sizes(C10_AS_INTARRAYREF_SLOW(split));
  at::DimVector moved;
  for (const int64_t dim : dims) moved.push_back(sizes[dim]);
  const auto strides_as = [](const Tensor& tensor, const at::DimVector& parts) {
    auto strides = at::detail::computeStride(tensor.sizes(), tensor.strides(), parts);
    TORCH_CHECK(strides && c10::multiply_integers(parts) == tensor.numel() &&
                    std::all_of(parts.begin(), parts.end(), [](int64_t size) { return size > 0; }),
                "_relayout: ", IntArrayRef(parts), " does not split ", tensor.sizes());
    return *strides;
  };
  const at::DimVector from = strides_as(x, sizes);
  const at::DimVector to = strides_as(output, moved);
  plan::Axes axes;
  axes.reserve(dims.size() + 1);
  for (size_t i = 0; i < dims.size(); ++i) axes.push_back({moved[i], from[dims[i]], to[i]});
  if (output.is_cpu()) prefer_huge_pages(output);
  run_engine(output, x, std::move(axes));
  return output;
}

// Whether the ranges of addresses that two non-empty tensors span have any in common.
bool may_share_memory(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& x) {
    return reinterpret_cast<uintptr_t>(x.const_data_ptr());
  };
  const auto end = [&](const Tensor& x) {
    return start(x) + at::detail::computeStorageNbytes(x.sizes(), x.strides(), x.element_size());
  };
  return a.device() == b.device() && start(a) < end(b) && start(b) < end(a);
}

void copy_into_kernel(const Tensor& dst, const Tensor& src) {
  TORCH_CHECK(at::is_expandable_to(src.sizes(), dst.sizes()), "copy_: src has shape ", src.sizes(),
              ", expected one that broadcasts to dst's ", dst.sizes());
  if (dst.numel() == 0) return;
  TORCH_CHECK(dst.is_non_overlapping_and_dense() || !plan::writes_overlap(broadcast_axes(dst, src)),
              "copy_: dst has shape ", dst.sizes(), " and strides ", dst.strides(),
              ", so some of its elements share memory; expected each to have its own");
  if (!may_share_memory(dst, src)) return copy_strided(dst, src);

  // Read all of the source before writing any of it.
  const Tensor snapshot = empty_dense_like(src);
  copy_strided(snapshot, src);
  copy_strided(dst, snapshot);
}

void copy_into_meta(const Tensor& dst, const Tensor& src) {
  TORCH_CHECK(dst.is_meta(), "copy_: src is a Meta tensor, which has no data to copy to ",
              dst.device());
}

}  // namespace

void copy_strided(const Tensor& dst, const Tensor& src) {
  if (dst.numel() == 0) return;
  const bool moves = dst.scalar_type() == src.scalar_type();
  const bool converts = dst.is_cuda() && float_type(dst) && float_type(src);
  if ((moves || converts) && dst.device() == src.device() && dst.is_conj() == src.is_conj() &&
      dst.is_neg() == src.is_neg()) {
    run_engine(dst, src, broadcast_axes(dst, src));
  } else if (!plan::DryRun::takes("copy/aten", "between devices, or a rare conversion")) {
    dst.copy_(src);
  }
}

Tensor conform(const Tensor& promised, const Tensor& computed) {
  if (!promised.defined()) return promised;
  if (computed.strides() == promised.strides() && computed.storage_offset() == 0) return computed;
  copy_strided(promised, computed);
  return promised;
}

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define(library,
         "_relayout(Tensor x, SymInt[] split, int[] dims, SymInt[] shape, int[] order) -> Tensor");
  define(library, "_copy_into(Tensor(a!) dst, Tensor src) -> ()");
  implement<relayout_meta>(library, "_relayout", {Key::Meta});
  implement<copy_into_meta>(library, "_copy_into", {Key::Meta});
  implement<relayout_kernel>(library, "_relayout", kDevices);
  implement<copy_into_kernel>(library, "_copy_into", kDevices);
  // torch's handling of lazily conjugated and negated tensors needs the operator to return dst.
  for (const Key key : {Key::Conjugate, Key::Negative}) {
    library.impl("_copy_into", torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

}  // namespace myops::ops
