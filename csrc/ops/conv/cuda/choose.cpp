// Chooses how to run a pass: from the cache, a loaded tuning, by timing, or by the planner's order.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/Sleep.h>
#include <ATen/cudnn/Handle.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <myops/conv_cache.h>

#include <atomic>
#include <iomanip>

#include "kernels/depthwise/depthwise.h"
#include "ops/conv/cuda/pass.h"
#include "plan/cache.h"
#include "plan/conv_cost.h"
#include "plan/dry_run.h"

namespace myops {
namespace ops {
namespace {

using plan::ConvOption;
using plan::ConvProblem;

struct Process {
  plan::Cache<ConvProblem, const Choice> plans{conv_cache::kMaxPlans};
  // The name of the fastest choice, by the GPU's name and the problem's text.
  plan::Cache<std::pair<std::string, std::string>, const std::string> tunings{
      conv_cache::kMaxTunings};
  std::atomic<int64_t> workspace_limit = int64_t{4} << 30;
};

// Never destroyed: at exit, cuDNN and the CUDA context may already be gone.
Process& process() {
  static auto& state = *new Process;
  return state;
}

std::pair<std::string, std::string> tuning_key(const ConvProblem& problem) {
  return {at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(problem.device))->name,
          c10::str(problem)};
}

struct Search {
  size_t count = 1;
  int first_engine = 0;
  bool tuned = false;
  int64_t workspace_limit = process().workspace_limit;
};

// Ways to run an option, in cuDNN's order of preference.
std::vector<Choice> candidates(const ConvProblem& problem, const ConvOption& option,
                               Search search) {
  if (!plan::uses_cudnn(option.route)) return {{option}};
  cudnn::Engines engines(cudnn_problem(problem, option.route), at::native::getCudnnHandle());
  std::vector<Choice> found;
  // A fused graph has many engines that compile, and a bare one only a last resort.
  const bool may_compile = search.tuned && option.route != plan::ConvRoute::kCudnnFused;
  for (int engine = search.first_engine; found.size() < search.count && engines.has(engine);
       ++engine) {
    auto built = engines.build(engine, may_compile);
    if (built && built->workspace_bytes() <= search.workspace_limit)
      found.push_back({option, engine, std::move(built)});
  }
  return found;
}

std::optional<Choice> from_tuning(const ConvProblem& problem,
                                  const std::vector<ConvOption>& options) {
  const auto name = process().tunings.find(tuning_key(problem));
  if (!name) return std::nullopt;
  const size_t slash = std::min(name->find('/'), name->size());
  const int engine = slash < name->size() ? std::stoi(name->substr(slash + 1)) : 0;
  for (const ConvOption& option : options) {
    if (plan::name_of(option.route) != std::string_view(*name).substr(0, slash)) continue;
    for (Choice& choice : candidates(problem, option, {.first_engine = engine, .tuned = true})) {
      choice.tuned = true;
      return choice;
    }
  }
  return std::nullopt;
}

// Each run pays for its own copies. The GPU is held back first, so that the host's pace is not
// timed.
float microseconds(const Pass& pass, const Choice& choice, int runs) {
  constexpr int64_t kCyclesToQueueARun = 150'000;
  at::cuda::CUDAEvent start(cudaEventDefault);
  at::cuda::CUDAEvent stop(cudaEventDefault);
  at::cuda::sleep(runs * kCyclesToQueueARun);
  start.record();
  for (int i = 0; i < runs; ++i) {
    Operand x = pass.x;
    Operand weight = pass.weight;
    Operand y = pass.y;
    execute({pass.kind, pass.shape, x, weight, y, pass.epilogue, pass.stream, pass.gradients,
             pass.whole_batch},
            choice);
  }
  stop.record();
  stop.synchronize();
  return 1000 * start.elapsed_time(stop) / static_cast<float>(runs);
}

std::optional<Choice> by_timing(const Pass& pass, const ConvProblem& problem,
                                const std::vector<ConvOption>& options) {
  const int limit = at::globalContext().benchmarkLimitCuDNN();
  std::optional<Choice> best;
  float least = std::numeric_limits<float>::infinity();
  std::ostringstream timings;
  timings << std::fixed << std::setprecision(1);
  for (const ConvOption& option : options) {
    for (const Choice& choice :
         candidates(problem, option, {.count = limit > 0 ? limit : SIZE_MAX, .tuned = true})) {
      try {
        microseconds(pass, choice, 1);  // loads the kernels
        float time = microseconds(pass, choice, 1);
        if (time < 1.5F * least + 5) time = microseconds(pass, choice, 4);
        timings << (best ? ", " : "") << choice.name() << ' ' << time << " us";
        time *= static_cast<float>(plan::handicap(problem, option.route));
        if (time < least) std::tie(least, best) = std::pair(time, choice);
      } catch (const c10::OutOfMemoryError&) {
        continue;
      }
    }
  }
  if (!best) return std::nullopt;
  best->tuned = true;
  best->timings = timings.str();
  process().tunings.put(tuning_key(problem), std::make_shared<const std::string>(best->name()));
  return best;
}

Choice by_order(const ConvProblem& problem, const std::vector<ConvOption>& options) {
  for (const ConvOption& option : options) {
    for (const Choice& choice : candidates(problem, option, {})) return choice;
  }
  TORCH_CHECK(false, "conv: cuDNN has no engine, within a workspace of ",
              process().workspace_limit.load(), " bytes, for ", problem);
}

}  // namespace

std::string Choice::name() const {
  return cudnn ? c10::str(plan::name_of(option.route), '/', engine)
               : std::string(plan::name_of(option.route));
}

std::shared_ptr<const Choice> choose(const Pass& pass) {
  const ConvProblem problem = pass.problem();
  auto cached = process().plans.find(problem);
  if (cached && cached->tuned) return cached;
  const bool may_time =
      at::globalContext().benchmarkCuDNN() && !plan::DryRun::active() &&
      c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None;
  if (cached && !may_time) return cached;

  const plan::Device& device = pass.stream.device;
  const std::vector<ConvOption> options = plan::conv_options(
      problem, device,
      {kernels::has_tensor_core_conv(device),
       plan::is_depthwise(problem.shape) && kernels::has_tensor_core_depthwise()});
  std::optional<Choice> choice = from_tuning(problem, options);
  if (!choice && may_time) choice = by_timing(pass, problem, options);
  return process().plans.put(
      problem, std::make_shared<const Choice>(choice ? *choice : by_order(problem, options)));
}

std::shared_ptr<const Choice> choose_smaller(const Pass& pass, int64_t bytes) {
  const int64_t limit = std::min(bytes - 1, process().workspace_limit.load());
  for (const Choice& choice :
       candidates(pass.problem(), {plan::ConvRoute::kCudnn}, {.workspace_limit = limit})) {
    return std::make_shared<const Choice>(choice);
  }
  return nullptr;
}

}  // namespace ops

namespace conv_cache {

std::vector<Plan> plans() {
  std::vector<Plan> listed;
  for (const auto& [problem, choice] : ops::process().plans.entries()) {
    listed.push_back({c10::str(problem), choice->name(),
                      choice->cudnn ? choice->cudnn->workspace_bytes() : 0, choice->tuned,
                      choice->timings});
  }
  return listed;
}

void clear() {
  ops::process().plans.clear();
  ops::process().tunings.clear();
}

Tunings tunings(const std::string& gpu) {
  Tunings listed;
  for (const auto& [key, name] : ops::process().tunings.entries()) {
    if (key.first == gpu) listed[key.second] = *name;
  }
  return listed;
}

void add_tunings(const std::string& gpu, const Tunings& tunings) {
  for (const auto& [problem, name] : tunings) {
    ops::process().tunings.put({gpu, problem}, std::make_shared<const std::string>(name));
  }
  ops::process().plans.clear();
}

int64_t workspace_limit() { return ops::process().workspace_limit; }

void set_workspace_limit(int64_t bytes) {
  TORCH_CHECK_VALUE(bytes >= 0, "set_workspace_limit: bytes is ", bytes, ", expected 0 or more");
  ops::process().workspace_limit = bytes;
  ops::process().plans.clear();
}

}  // namespace conv_cache
}  // namespace myops
