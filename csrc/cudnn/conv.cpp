// The one file that includes cudnn-frontend, whose header takes long to compile. It uses the
// descriptor builders: the Graph class passes float scaling factors to float64 engines.
#include "cudnn/conv.h"

#include <cudnn_frontend.h>

#include <mutex>
#include <sstream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "plan/cache.h"
#include "plan/dry_run.h"

namespace myops::cudnn {
namespace {

namespace fe = cudnn_frontend;
using plan::ConvPass;

enum Uid : uint8_t { kInput = 1, kWeight, kOutput };

cudnnDataType_t data_type(plan::DType type) {
  constexpr cudnnDataType_t kTypes[] = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,
                                        CUDNN_DATA_DOUBLE};
  return kTypes[static_cast<int>(type)];
}

cudnnDataType_t sum_type(plan::DType type) {
  return type == plan::DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// cuDNN has more and faster engines for two dimensions, so a depth that does nothing is left out.
std::vector<int64_t> spatial(const plan::ConvShape& shape, const plan::Spatial& values) {
  const bool flat = shape.input[0] == 1 && shape.filter[0] == 1 && shape.padding[0] == 0;
  return {values.begin() + (flat ? 1 : 0), values.end()};
}

fe::Tensor describe(const Problem& problem, Uid uid, int64_t outer, int64_t channels,
                    const plan::Spatial& extent) {
  std::vector<int64_t> sizes = spatial(problem.shape, extent);
  sizes.insert(sizes.begin(), {outer, channels});
  std::vector<int64_t> strides(sizes.size());
  int64_t span = 1;
  const auto place = [&](size_t dim) { strides[dim] = std::exchange(span, span * sizes[dim]); };
  if (problem.channels_last) place(1);
  for (size_t dim = sizes.size() - 1; dim > 1; --dim) place(dim);
  if (!problem.channels_last) place(1);
  place(0);
  return fe::TensorBuilder()
      .setId(uid)
      .setDim(std::ssize(sizes), sizes.data())
      .setStride(std::ssize(sizes), strides.data())
      .setAlignment(problem.alignment)
      .setDataType(data_type(problem.type))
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
  const fe::Tensor input = describe(problem, kInput, shape.batch, shape.in_channels, shape.input);
  const fe::Tensor weight = describe(problem, kWeight, shape.out_channels,
                                     shape.in_channels / shape.groups, shape.filter);
  const fe::Tensor output =
      describe(problem, kOutput, shape.batch, shape.out_channels, shape.output);
  constexpr cudnnBackendDescriptorType_t kOperations[] = {
      CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
      CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
      CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR};
  std::vector<fe::Operation> operations;
  operations.push_back(fe::OperationBuilder(kOperations[static_cast<int>(problem.pass)])
                           .setxDesc(input)
                           .setwDesc(weight)
                           .setyDesc(output)
                           .setcDesc(window(problem))
                           .build());
  return fe::OperationGraphBuilder().setHandle(handle).setOperationGraph(operations).build();
}

bool is_barred(const Problem& problem, cudnnBackendDescriptor_t engine) {
  const bool exact_floats = problem.type == plan::DType::kFloat32 && !problem.allow_tf32;
  // Winograd and FFT would also carry a NaN to outputs whose window does not hold it.
  return fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS>(engine) ||
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION>(engine) ||
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_WINOGRAD>(engine) ||
         fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_FFT>(engine) ||
         fe::hasBehaviorNote<CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION>(engine) ||
         (problem.deterministic &&
          fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC>(engine)) ||
         (exact_floats && fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_TENSOR_CORE>(engine));
}

[[noreturn]] void fail(const Problem& problem, const char* what, const std::string& reason) {
  std::ostringstream message;
  message << "conv: " << what << " (" << problem << "): " << reason;
  throw std::runtime_error(message.str());
}

struct Plan {
  explicit Plan(fe::ExecutionPlan built) : built(std::move(built)) {}

  fe::ExecutionPlan built;
  std::mutex running;  // cuDNN does not promise that one plan can be executed by two threads
};

std::shared_ptr<Plan> make_plan(const Problem& problem, cudnnHandle_t handle) {
  fe::OperationGraph graph = build_graph(problem, handle);
  std::string reason = "none is offered under torch's flags";
  for (const char* mode : {"heuristics_mode_a", "heuristics_fallback"}) {
    fe::EngineConfigList engines;
    fe::get_heuristics_list({mode}, graph, fe::AllowAll, engines);
    for (const fe::ManagedOpaqueDescriptor& engine : engines) {
      if (is_barred(problem, engine->get_backend_descriptor())) continue;
      try {
        return std::make_shared<Plan>(
            fe::ExecutionPlanBuilder().setHandle(handle).setEngineConfig(engine).build());
      } catch (const fe::cudnnException& error) {
        reason = error.what();
      }
    }
  }
  fail(problem, "cuDNN has no engine for this problem", reason);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Problem& problem) {
  return out << problem.pass << ' ' << plan::name_of(problem.type) << ' ' << problem.shape
             << " channels_last=" << problem.channels_last << " alignment=" << problem.alignment
             << " tf32=" << problem.allow_tf32 << " deterministic=" << problem.deterministic;
}

void convolve(const Problem& problem, const Buffers& buffers, cudnnHandle_t handle,
              const AllocateWorkspace& allocate) {
  if (plan::DryRun::takes("conv/cudnn", problem)) return;
  // Never destroyed: at exit, cuDNN and the CUDA context may already be gone.
  static auto& plans = *new plan::Cache<Problem, Plan>(1024);
  const auto plan = plans.get(problem, [&] { return make_plan(problem, handle); });

  void* pointers[] = {buffers.input, buffers.weight, buffers.output};
  constexpr int64_t kUids[] = {kInput, kWeight, kOutput};
  const fe::VariantPack pack = fe::VariantPackBuilder()
                                   .setWorkspacePointer(allocate(plan->built.getWorkspaceSize()))
                                   .setDataPointers(std::ssize(pointers), pointers)
                                   .setUids(std::ssize(kUids), kUids)
                                   .build();
  const std::lock_guard lock(plan->running);
  const cudnnStatus_t status =
      cudnnBackendExecute(handle, plan->built.get_raw_desc(), pack.get_raw_desc());
  if (status != CUDNN_STATUS_SUCCESS) fail(problem, "cuDNN failed", cudnnGetErrorString(status));
}

}  // namespace myops::cudnn
