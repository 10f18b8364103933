// Declaring operators and calling them through the dispatcher.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>

namespace myops::ops {

using at::IntArrayRef;
using at::Tensor;
using c10::SymInt;
using c10::SymIntArrayRef;
using OptionalTensor = std::optional<Tensor>;

template <size_t kSize>
struct Literal {
  // NOLINTNEXTLINE(google-explicit-constructor): written as a string in template arguments
  constexpr Literal(const char (&source)[kSize]) { std::copy_n(source, kSize, text); }
  char text[kSize] = {};
};

// A callable that stands for a registered operator.
template <Literal kName, class Signature, Literal kOverload = "">
struct Operator;

template <Literal kName, class Result, class... Arguments, Literal kOverload>
struct Operator<kName, Result(Arguments...), kOverload> {
  Result operator()(Arguments... arguments) const {
    static const auto handle = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow(kName.text, kOverload.text)
                                   .template typed<Result(Arguments...)>();
    return handle.call(std::forward<Arguments>(arguments)...);
  }
};

inline void define(torch::Library& library, const char* schema) {
  library.def(schema, {at::Tag::pt2_compliant_tag});
}

using Key = c10::DispatchKey;

#ifdef MYOPS_WITH_CUDA
inline constexpr bool kWithCuda = true;
inline constexpr std::initializer_list<Key> kDevices = {Key::CPU, Key::CUDA};
#else
inline constexpr bool kWithCuda = false;
inline constexpr std::initializer_list<Key> kDevices = {Key::CPU};
#endif

// The CUDA kernel of every operator in a build for the CPU.
void refuse_gpu(const c10::OperatorHandle& op, torch::jit::Stack* stack);

template <auto kFunction>
void implement(torch::Library& library, const char* name, std::initializer_list<Key> keys) {
  for (const Key key : keys) {
    library.impl(name, torch::dispatch(key, TORCH_FN(kFunction)));
    if (!kWithCuda && key == Key::Meta)
      library.impl(name, torch::dispatch(Key::CUDA,
                                         torch::CppFunction::makeFromBoxedFunction<refuse_gpu>()));
  }
}

// Defines an API operator: one that only fills in the arguments of others, and so takes its shape
// function, gradients and vmap rule from them.
template <auto kFunction>
void define_composite(torch::Library& library, const char* schema) {
  define(library, schema);
  const std::string name(schema, std::string_view(schema).find('('));
  implement<kFunction>(library, name.c_str(),
                       {Key::CompositeImplicitAutograd, Key::FuncTorchBatched});
}

// Entry `dim` of a list that has one entry, or one for each spatial dimension.
template <class T>
const T& along(at::ArrayRef<T> values, int64_t dim) {
  return values[values.size() == 1 ? 0 : dim];
}

template <class T>
std::optional<at::ArrayRef<T>> unless_empty(at::ArrayRef<T> values) {
  return values.empty() ? std::nullopt : std::optional(values);
}

inline Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }

inline OptionalTensor if_defined(const Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

}  // namespace myops::ops
