#include "ops/common/layout.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/cuda/EmptyTensor.h>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace myops::ops {
namespace {

// Guards are slow even for plain numbers.
bool is_known_equal(const SymInt& a, const SymInt& b) {
  if (a.is_heap_allocated() || b.is_heap_allocated()) return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
  return a.as_int_unchecked() == b.as_int_unchecked();
}

bool is_one(const SymInt& size) { return is_known_equal(size, 1); }

Tensor empty_strided(const Tensor& like, SymIntArrayRef sizes, SymIntArrayRef strides,
                     at::ScalarType type) {
  if (like.is_meta()) return at::detail::empty_strided_symint_meta(sizes, strides, type);
#ifdef MYOPS_WITH_CUDA
  // The dispatcher would take a third of the time of allocating.
  if (like.is_cuda() && !at::isTensorSubclassLike(like))
    return at::detail::empty_strided_cuda(C10_AS_INTARRAYREF_SLOW(sizes),
                                          C10_AS_INTARRAYREF_SLOW(strides), type, like.device());
#endif
  return at::empty_strided_symint(sizes, strides, like.options().dtype(type));
}

}  // namespace

Order contiguous_order(int64_t rank) {
  Order order(rank);
  std::ranges::iota(order, 0);
  return order;
}

Order channels_last_order(int64_t rank) {
  Order order = contiguous_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order format_order(int64_t rank, bool channels_last) {
  return channels_last ? channels_last_order(rank) : contiguous_order(rank);
}

Order inverse_of(IntArrayRef permutation) {
  Order inverse(permutation.size());
  for (const auto [place, dim] : std::views::enumerate(permutation)) inverse[dim] = place;
  return inverse;
}

Order checked_dims(const char* op, const char* argument, IntArrayRef dims, int64_t rank) {
  Order checked;
  std::vector<bool> taken(rank);
  for (const int64_t dim : dims) {
    TORCH_CHECK_INDEX(-rank <= dim && dim < rank, op, ": ", argument, " holds ", dim, ", expected ",
                      -rank, " to ", rank - 1);
    checked.push_back(dim < 0 ? dim + rank : dim);
    TORCH_CHECK(!taken[checked.back()], op, ": ", argument, " is ", dims,
                ", which names dimension ", checked.back(), " twice");
    taken[checked.back()] = true;
  }
  return checked;
}

Order order_of(const Tensor& x) {
  Order order = contiguous_order(x.dim());
  const SymIntArrayRef strides = x.sym_strides();
  const auto broadcasts = [&](int64_t dim) {
    return is_known_equal(strides[dim], 0) && !is_one(x.sym_size(dim));
  };
  if (is_dense(x, order) || std::any_of(order.begin(), order.end(), broadcasts)) return order;
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return TORCH_GUARD_OR_FALSE(strides[a].sym_gt(strides[b]));
  });
  return order;
}

bool is_dense(SymIntArrayRef sizes, SymIntArrayRef strides, IntArrayRef order) {
  SymInt span = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (is_one(sizes[*dim])) continue;
    if (!is_known_equal(strides[*dim], span)) return false;
    span *= sizes[*dim];
  }
  return true;
}

bool is_dense(const Tensor& x, IntArrayRef order) {
  return is_dense(x.sym_sizes(), x.sym_strides(), order);
}

bool suggests_channels_last(const Tensor& x) {
  return x.suggest_memory_format() != at::MemoryFormat::Contiguous;
}

bool has_channels_last(const Tensor& x) {
  return x.dim() == 4 || x.dim() == 5 ? suggests_channels_last(x) : order_of(x).back() == 1;
}

bool stands_on_gpu(const Tensor& x) {
  return x.key_set().has_backend(c10::BackendComponent::CUDABit);
}

Tensor empty_in_order(const Tensor& like, SymIntArrayRef sizes, IntArrayRef order,
                      std::optional<at::ScalarType> type) {
  c10::SymDimVector strides(sizes.size());
  SymInt span = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = span;
    if (!is_known_equal(sizes[*dim], 0)) span *= sizes[*dim];
  }
  return empty_strided(like, sizes, strides, type.value_or(like.scalar_type()));
}

Tensor empty_dense_like(const Tensor& like) {
  const Order order = order_of(like);
  return is_dense(like, order)
             ? empty_strided(like, like.sym_sizes(), like.sym_strides(), like.scalar_type())
             : empty_in_order(like, like.sym_sizes(), order);
}

SymInt product(SymIntArrayRef sizes) {
  return std::ranges::fold_left(sizes, SymInt(1), std::multiplies<>());
}

}  // namespace myops::ops
