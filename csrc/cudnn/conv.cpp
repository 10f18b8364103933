// The one file that includes cudnn-frontend, whose header takes long to compile. It uses the
// descriptor builders: the Graph class passes float scaling factors to float64 engines.
#include "cudnn/conv.h"

#include <cudnn_frontend.h>

#include <mutex>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "plan/arithmetic.h"

namespace myops::cudnn {
namespace {

namespace fe = cudnn_frontend;
using Problem = plan::ConvProblem;

enum Uid : uint8_t { kX = 1, kWeight, kY, kBias, kResidual, kFirstVirtual };

cudnnDataType_t data_type(plan::DType type) {
  constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,
                                        CUDNN_DATA_DOUBLE};
  return kTypes[std::to_underlying(type)];
}

cudnnDataType_t sum_type(plan::DType type) {
  return type == plan::DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// cuDNN has more and faster engines for two dimensions, so a depth that does nothing is left out.
std::vector<int64_t> spatial(const plan::ConvShape& shape, const plan::Spatial& values) {
  const bool flat = shape.input[0] == 1 && shape.filter[0] == 1 && shape.padding[0] == 0;
  return {values.begin() + (flat ? 1 : 0), values.end()};
}

fe::Tensor describe(const Problem& problem, int64_t uid, int64_t outer, int64_t channels,
                    const plan::Spatial& extent) {
  std::vector<int64_t> sizes = spatial(problem.shape, extent);
  sizes.insert(sizes.begin(), {outer, channels});
  std::vector<int64_t> strides(sizes.size());
  int64_t span = 1;
  const auto place = [&](size_t dim) { strides[dim] = std::exchange(span, span * sizes[dim]); };
  if (problem.x_channels_last) place(1);
  for (size_t dim = sizes.size() - 1; dim > 1; --dim) place(dim);
  if (!problem.x_channels_last) place(1);
  place(0);
  return fe::TensorBuilder()
      .setId(uid)
      .setDim(std::ssize(sizes), sizes.data())
      .setStride(std::ssize(sizes), strides.data())
      .setAlignment(plan::kChunkBytes)
      .setVirtual(uid >= kFirstVirtual)
      .setDataType(uid >= kFirstVirtual ? sum_type(problem.type) : data_type(problem.type))
      .build();
}

fe::ConvDesc window(const Problem& problem) {
  const plan::ConvShape& shape = problem.shape;
  const std::vector<int64_t> padding = spatial(shape, shape.padding);
  const int64_t dims = std::ssize(padding);
  return fe::ConvDescBuilder()
      .setComputeType(sum_type(problem.type))
      .setMathMode(CUDNN_CROSS_CORRELATION)
      .setSpatialDimCount(dims)
      .setSpatialStride(dims, spatial(shape, shape.stride).data())
      .setPrePadding(dims, padding.data())
      .setPostPadding(dims, padding.data())
      .setDilation(dims, spatial(shape, shape.dilation).data())
      .build();
}

fe::OperationGraph build_graph(const Problem& problem, cudnnHandle_t handle) {
  const plan::ConvShape& shape = problem.shape;
  const auto like_y = [&](int64_t uid) {
    return describe(problem, uid, shape.batch, shape.out_channels, shape.output);
  };
  // Each operation writes a virtual tensor for the next one, and the last writes y.
  const bool rectifies = problem.activation == plan::Activation::kRelu;
  int64_t left = int64_t{problem.has_residual} + int64_t{problem.has_bias} + int64_t{rectifies};
  const auto result = [&] { return like_y(left == 0 ? int64_t{kY} : kFirstVirtual + left); };

  constexpr cudnnBackendDescriptorType_t kOperations[] = {
      CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
      CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
      CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR};
  std::vector<fe::Operation> operations;
  operations.push_back(
      fe::OperationBuilder(kOperations[static_cast<int>(problem.pass)])
          .setxDesc(describe(problem, kX, shape.batch, shape.in_channels, shape.input))
          .setwDesc(describe(problem, kWeight, shape.out_channels, shape.in_channels / shape.groups,
                             shape.filter))
          .setyDesc(result())
          .setcDesc(window(problem))
          .build());
  const auto append = [&](cudnnPointwiseMode_t mode, const fe::Tensor* operand) {
    fe::OperationBuilder builder(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    builder.setxDesc(result());
    --left;
    if (operand != nullptr) builder.setbDesc(*operand);
    operations.push_back(builder.setyDesc(result())
                             .setpwDesc(fe::PointWiseDescBuilder()
                                            .setMode(mode)
                                            .setMode(CUDNN_PROPAGATE_NAN)
                                            .setComputeType(sum_type(problem.type))
                                            .build())
                             .build());
  };
  if (problem.has_residual) {
    const fe::Tensor residual = like_y(kResidual);
    append(CUDNN_POINTWISE_ADD, &residual);
  }
  if (problem.has_bias) {
    const fe::Tensor bias = describe(problem, kBias, 1, shape.out_channels, {1, 1, 1});
    append(CUDNN_POINTWISE_ADD, &bias);
  }
  if (rectifies) append(CUDNN_POINTWISE_RELU_FWD, nullptr);
  return fe::OperationGraphBuilder().setHandle(handle).setOperationGraph(operations).build();
}

bool is_barred(const Problem& problem, cudnnBackendDescriptor_t engine, bool may_compile) {
  // Winograd and FFT would also carry a NaN to outputs whose window does not hold it.
  return fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS>(engine) ||
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION>(engine) ||
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_WINOGRAD>(engine) ||
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_FFT>(engine) ||
         (!may_compile && fe::hasBehaviorNote<CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION>(engine)) ||
         (problem.deterministic &&
          fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC>(engine)) ||
         (problem.wants_exact_floats() &&
          fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_TENSOR_CORE>(engine));
}

class BuiltPlan : public Plan {
 public:
  BuiltPlan(const Problem& problem, fe::ExecutionPlan plan)
      : problem_(problem), plan_(std::move(plan)) {}

  int64_t workspace_bytes() const override { return plan_.getWorkspaceSize(); }

  void run(const Buffers& buffers, cudnnHandle_t handle) const override {
    void* pointers[5] = {buffers.x, buffers.weight, buffers.y};
    int64_t uids[5] = {kX, kWeight, kY};
    int count = 3;
    const auto add = [&](Uid uid, void* pointer) {
      uids[count] = uid;
      pointers[count++] = pointer;
    };
    if (problem_.has_bias) add(kBias, buffers.bias);
    if (problem_.has_residual) add(kResidual, buffers.residual);
    const fe::VariantPack pack = fe::VariantPackBuilder()
                                     .setWorkspacePointer(buffers.workspace)
                                     .setDataPointers(count, pointers)
                                     .setUids(count, uids)
                                     .build();
    const std::lock_guard lock(running_);
    const cudnnStatus_t status =
        cudnnBackendExecute(handle, plan_.get_raw_desc(), pack.get_raw_desc());
    if (status == CUDNN_STATUS_SUCCESS) return;
    std::ostringstream message;
    message << "conv: cuDNN failed with " << cudnnGetErrorString(status) << " on " << problem_;
    throw std::runtime_error(message.str());
  }

 private:
  Problem problem_;
  fe::ExecutionPlan plan_;
  mutable std::mutex running_;  // cuDNN does not promise that two threads can execute one plan
};

}  // namespace

struct Engines::State {
  Problem problem;
  cudnnHandle_t handle;
  std::optional<fe::OperationGraph> graph = {};
  std::vector<const char*> lists_left = {};
  fe::EngineConfigList engines = {};
};

Engines::Engines(const Problem& problem, cudnnHandle_t handle)
    : state_(new State{problem, handle}) {
  try {
    state_->graph = build_graph(problem, handle);
    state_->lists_left = {"heuristics_fallback", "heuristics_mode_a"};
  } catch (const fe::cudnnException&) {
    state_->lists_left.clear();  // a graph that cuDNN refuses has no engines
  }
}

Engines::~Engines() = default;

bool Engines::has(int engine) {
  State& state = *state_;
  for (; engine >= std::ssize(state.engines) && state.graph && !state.lists_left.empty();
       state.lists_left.pop_back()) {
    fe::get_heuristics_list({state.lists_left.back()}, *state.graph, fe::AllowAll, state.engines);
  }
  return engine < std::ssize(state.engines);
}

std::shared_ptr<const Plan> Engines::build(int engine, bool may_compile) {
  if (!has(engine)) return nullptr;
  const fe::ManagedOpaqueDescriptor& config = state_->engines[engine];
  if (is_barred(state_->problem, config->get_backend_descriptor(), may_compile)) return nullptr;
  try {
    return std::make_shared<BuiltPlan>(
        state_->problem,
        fe::ExecutionPlanBuilder().setHandle(state_->handle).setEngineConfig(config).build());
  } catch (const fe::cudnnException&) {
    return nullptr;
  }
}

}  // namespace myops::cudnn
