// permute, contiguous and copy_, in terms of the two internal operators.
#include <ATen/ExpandUtils.h>
#include <myops/myops.h>

#include "ops/copy/copy.h"

namespace myops {
namespace ops {

Tensor in_order(const Tensor& x, IntArrayRef order) {
  if (is_dense(x, order)) return x;
  return relayout(x, x.sym_sizes(), contiguous_order(x.dim()), x.sym_sizes(), order);
}

namespace {

Tensor permute(const Tensor& x, IntArrayRef dims) {
  const int64_t rank = x.dim();
  TORCH_CHECK(std::ssize(dims) == rank, "permute: dims is ", dims, ", expected ", rank,
              " entries, one for each dimension of x");
  const Order sources = checked_dims("permute", "dims", dims, rank);
  c10::SymDimVector shape;
  for (const int64_t source : sources) shape.push_back(x.sym_size(source));
  return relayout(x, x.sym_sizes(), sources, shape, contiguous_order(rank));
}

Tensor contiguous(const Tensor& x, at::MemoryFormat memory_format) {
  TORCH_CHECK(memory_format != at::MemoryFormat::Preserve,
              "contiguous: memory_format is preserve_format, expected contiguous_format, "
              "channels_last or channels_last_3d");
  if (memory_format == at::MemoryFormat::Contiguous) {
    return TORCH_GUARD_OR_FALSE(x.sym_numel().sym_eq(0)) ? x
                                                         : in_order(x, contiguous_order(x.dim()));
  }
  const int64_t rank = memory_format == at::MemoryFormat::ChannelsLast ? 4 : 5;
  TORCH_CHECK(x.dim() == rank, "contiguous: x has ", x.dim(), " dimensions, expected ", rank,
              " for memory_format ", memory_format);
  return in_order(x, channels_last_order(rank));
}

const Tensor& copy_(const Tensor& dst, const Tensor& src) {
  TORCH_CHECK(at::is_expandable_to(src.sym_sizes(), dst.sym_sizes()), "copy_: src has shape ",
              src.sym_sizes(), ", expected one that broadcasts to dst's ", dst.sym_sizes());
  copy_into(dst, src);
  return dst;  // NOLINT(bugprone-return-const-ref-from-parameter): as all in-place operators do
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(myops, library) {
  define_composite<permute>(library, "permute(Tensor x, int[1] dims) -> Tensor");
  define_composite<contiguous>(
      library,
      "contiguous(Tensor(a) x, MemoryFormat memory_format=contiguous_format) -> Tensor(a)");
  define_composite<copy_>(library, "copy_(Tensor(a!) dst, Tensor src) -> Tensor(a!)");
}

}  // namespace ops

at::Tensor permute(const at::Tensor& x, at::IntArrayRef dims) {
  return ops::Operator<"myops::permute", decltype(permute)>{}(x, dims);
}

at::Tensor contiguous(const at::Tensor& x, at::MemoryFormat memory_format) {
  return ops::Operator<"myops::contiguous", decltype(contiguous)>{}(x, memory_format);
}

const at::Tensor& copy_(const at::Tensor& dst, const at::Tensor& src) {
  return ops::Operator<"myops::copy_", decltype(copy_)>{}(dst, src);
}

}  // namespace myops
