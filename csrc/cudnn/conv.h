// Convolution on cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include <memory>

#include "plan/conv.h"

namespace myops::cudnn {

// The forward pass's tensors, or their gradients. The pass says which one is written.
struct Buffers {
  void* x;
  void* weight;
  void* y;
  void* bias;
  void* residual;
  void* workspace;
};

// One engine, ready to run. Any thread may use it.
class Plan {
 public:
  virtual ~Plan() = default;

  virtual int64_t workspace_bytes() const = 0;
  virtual void run(const Buffers& buffers, cudnnHandle_t handle) const = 0;
};

// The engines for a problem that is padded evenly, with all its tensors aligned to chunks and in
// x's format. Its bias, residual and activation are part of the graph. Engines are numbered in the
// order of cuDNN's heuristics, followed by its fallback list.
class Engines {
 public:
  Engines(const plan::ConvProblem& problem, cudnnHandle_t handle);
  ~Engines();
  Engines(const Engines&) = delete;
  Engines& operator=(const Engines&) = delete;

  bool has(int engine);

  // Null if the engine breaks the problem's flags or the accuracy contract, or cannot be built.
  // Some engines compile their kernel, which takes about half a second.
  std::shared_ptr<const Plan> build(int engine, bool may_compile);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace myops::cudnn
