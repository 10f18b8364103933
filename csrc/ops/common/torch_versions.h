// Everything that differs between the supported versions of torch.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <utility>

namespace myops::ops {

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
template <class T>
using NodePointer = std::shared_ptr<T>;

template <class T, class... Arguments>
NodePointer<T> make_node(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), torch::autograd::deleteNode};
}
#else
template <class T>
using NodePointer = c10::intrusive_ptr<T>;

template <class T, class... Arguments>
NodePointer<T> make_node(Arguments&&... arguments) {
  return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
}
#endif

// Tells torch.autograd.graph.node_creation_hook, where it exists, that a node is complete.
inline void announce_node([[maybe_unused]] const NodePointer<torch::autograd::Node>& node) {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

}  // namespace myops::ops
