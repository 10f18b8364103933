// The one adapter between operators and autograd. It builds nodes as torch's generated code does,
// because torch::autograd::Function supports neither forward mode nor torch.func.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <initializer_list>
#include <vector>

#include "ops/common/operator.h"

namespace myops::ops {

using Tensors = std::vector<Tensor>;

// What a backward function keeps from the forward call.
struct Saved {
  Tensors tensors;                     // may hold undefined ones
  std::vector<SymInt> sizes;           // numbers that may change between compiled calls
  std::vector<c10::IValue> constants;  // and ones that may not
};

// Returns a gradient for each input, undefined where none is needed or all are zero. At least one
// of `gradients` is defined. It must be made of differentiable operators. It may hold the last
// reference to a tensor, and can then free that early.
using Backward = Tensors (*)(Tensors gradients, Saved saved, const std::vector<bool>& needed);

// Made before an operator runs, to connect its outputs to its differentiable inputs afterwards.
class History {
 public:
  explicit History(at::ArrayRef<Tensor> inputs);
  History(std::initializer_list<Tensor> inputs) : History(at::ArrayRef<Tensor>(inputs)) {}

  bool wanted() const { return !edges_.empty(); }

  // An operator that saves an output must give it its tangent in `set_tangents`, which runs after
  // the outputs are connected and before they are saved.
  void record(
      const char* name, const Tensors& outputs, Backward backward, Saved saved,
      c10::function_ref<void()> set_tangents = [] {});
  void record_in_place(const char* name, const Tensor& changed, Backward backward, Saved saved);

 private:
  torch::autograd::edge_list edges_;
};

// Calls an operator's kernel from its Autograd kernel. Views that it takes inside are not tracked.
template <class Function, class... Arguments>
decltype(auto) below_autograd(const Function& function, Arguments&&... arguments) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return function(std::forward<Arguments>(arguments)...);
}

// Forward mode. A tensor with no tangent, or an undefined one, gives an undefined tangent.
inline Tensor tangent_of(const Tensor& x) { return x.defined() ? x._fw_grad(0) : Tensor(); }

inline Tensor primal_of(const Tensor& x) { return tangent_of(x).defined() ? x._fw_primal(0) : x; }

inline void set_tangent(const Tensor& x, const Tensor& tangent, bool in_place = false) {
  if (x.defined() && tangent.defined()) x._set_fw_grad(tangent, 0, in_place);
}

// Whether either mode follows any of the tensors.
inline bool is_differentiated(at::ArrayRef<Tensor> tensors) {
  return History(tensors).wanted() ||
         std::ranges::any_of(tensors, [](const Tensor& x) { return tangent_of(x).defined(); });
}

// Whether kernels may take the tensors directly: those that are defined are on one GPU, and no
// compiler, mode, subclass, transform or tangent has to see the call.
bool are_plain_on_gpu(std::initializer_list<Tensor> tensors);

// A sum in which an undefined tensor stands for zero.
inline Tensor plus(const Tensor& a, const Tensor& b) {
  if (!a.defined()) return b;
  return b.defined() ? a.add(b) : a;
}

// The Autograd kernel of an operator that is linear in one tensor: its tangent is the operator
// itself and its gradient is `adjoint`. `save` is called only if a gradient is wanted.
template <class Apply, class Save>
Tensor differentiate_linear(const char* name, const Tensor& x, const Apply& apply, Backward adjoint,
                            const Save& save) {
  History history{x};
  Tensor output = below_autograd(apply, x);
  if (history.wanted()) history.record(name, {output}, adjoint, save());
  if (const Tensor tangent = tangent_of(x); tangent.defined()) set_tangent(output, apply(tangent));
  return output;
}

}  // namespace myops::ops
