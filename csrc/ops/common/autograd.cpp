#include "ops/common/autograd.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>

#include "ops/common/torch_versions.h"

namespace myops::ops {
namespace {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

Tensors run_backward(Backward backward, Tensors gradients, Saved saved,
                     const std::vector<bool>& needed) {
  const auto defined = [](const Tensor& tensor) { return tensor.defined(); };
  if (std::none_of(gradients.begin(), gradients.end(), defined)) return Tensors(needed.size());
  return backward(std::move(gradients), std::move(saved), needed);
}

class BackwardNode : public autograd::Node {
 public:
  BackwardNode(const char* name, Backward backward, autograd::edge_list&& edges)
      : Node(std::move(edges)), name_(name), backward_(backward) {}

  // Call once the outputs are attached, since they may be among the saved tensors.
  void save(Saved saved, const Tensors& outputs) {
    for (const Tensor& tensor : saved.tensors) {
      const auto is_same = [&](const Tensor& output) { return output.is_same(tensor); };
      tensors_.emplace_back(tensor, std::any_of(outputs.begin(), outputs.end(), is_same));
    }
    sizes_ = std::move(saved.sizes);
    constants_ = std::move(saved.constants);
  }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    release_tensors();
  }

  void will_release_variables() override { is_last_call_ = true; }

  void compiled_args(compiled::CompiledNodeArgs& arguments) const override {
    arguments.collect(name());
    arguments.collect(tensors_, true);
    arguments.collect(sizes_);
    for (const c10::IValue& constant : constants_) arguments.collect(constant, true);
  }

  // Compiled autograd traces a pure function of the gradients and a flat list of arguments.
  Tensors apply_with_saved(const Tensors& gradients, compiled::SwapSavedVariables& swap) override {
    swap.before(tensors_);
    swap.before(sizes_);
    compiled::PackedArgs packed;
    packed.pack(unpack_tensors());
    packed.pack(sizes_);
    packed.pack(needed());
    const auto function = [backward = backward_, constants = constants_](
                              const Tensors& incoming, const std::vector<c10::IValue>& values) {
      compiled::PackedArgs arguments(values);
      const Saved saved{arguments.unpack<Tensors>(), arguments.unpack<std::vector<SymInt>>(),
                        constants};
      return run_backward(backward, incoming, saved, arguments.unpack<std::vector<bool>>());
    };

    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound =
        compiler->bind_function(swap.get_py_compiler(), name(), function,
                                {compiled::IValuePacker<Tensors>::packed_type(),
                                 compiled::IValuePacker<std::vector<SymInt>>::packed_type(),
                                 compiled::IValuePacker<std::vector<bool>>::packed_type()},
                                /*is_custom_function=*/true, /*is_traceable=*/true);
    using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", bound, gradients, packed.vec(),
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    swap.after(tensors_);
    swap.after(sizes_);
    return results;
  }

 protected:
  Tensors apply(Tensors&& gradients) override {
    const std::lock_guard lock(mutex_);
    Saved saved{unpack_tensors(), sizes_, constants_};
    if (is_last_call_) release_tensors();
    return run_backward(backward_, std::move(gradients), std::move(saved), needed());
  }

 private:
  void release_tensors() {
    for (autograd::SavedVariable& tensor : tensors_) tensor.reset_data();
  }

  Tensors unpack_tensors() {
    Tensors tensors;
    for (const autograd::SavedVariable& tensor : tensors_)
      tensors.push_back(tensor.unpack(getptr()));
    return tensors;
  }

  std::vector<bool> needed() const {
    std::vector<bool> flags(num_outputs());
    for (size_t i = 0; i < flags.size(); ++i) flags[i] = task_should_compute_output(i);
    return flags;
  }

  const char* name_;
  Backward backward_;
  std::atomic<bool> is_last_call_ = false;
  std::vector<autograd::SavedVariable> tensors_;
  std::vector<SymInt> sizes_;
  std::vector<c10::IValue> constants_;
};

}  // namespace

bool are_plain_on_gpu(std::initializer_list<Tensor> tensors) {
  const Tensor& first = *tensors.begin();
  return first.is_cuda() && std::ranges::all_of(tensors, [&](const Tensor& x) {
           return !x.defined() || (!at::isTensorSubclassLike(x) && x.device() == first.device() &&
                                   !x.is_neg() && !x._is_zerotensor() && !tangent_of(x).defined());
         });
}

History::History(at::ArrayRef<Tensor> inputs) {
  if (autograd::compute_requires_grad(inputs)) edges_ = autograd::collect_next_edges(inputs);
}

void History::record(const char* name, const Tensors& outputs, Backward backward, Saved saved,
                     c10::function_ref<void()> set_tangents) {
  const auto node = make_node<BackwardNode>(name, backward, std::move(edges_));
  autograd::set_history(outputs, node);
  set_tangents();
  node->save(std::move(saved), outputs);
  announce_node(node);
}

void History::record_in_place(const char* name, const Tensor& changed, Backward backward,
                              Saved saved) {
  const auto node = make_node<BackwardNode>(name, backward, std::move(edges_));
  node->save(std::move(saved), {});
  autograd::rebase_history(changed, node);
  announce_node(changed.is_view() ? changed._base().grad_fn() : changed.grad_fn());
}

}  // namespace myops::ops
