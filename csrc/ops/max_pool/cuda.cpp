// Windowed max pooling on the GPU.
#include "ops/common/cuda.h"

#include "kernels/max_window/max_window.h"
#include "ops/common/types.h"
#include "ops/copy/copy.h"
#include "ops/max_pool/max_pool.h"

namespace myops::ops {
namespace {

// The three tensors, dense in one format. Whichever is a result already is.
class Windows {
 public:
  Windows(const Tensor& inputs, const Tensor& outputs, const Tensor& positions, IntArrayRef window,
          bool channels_last)
      : device_(inputs) {
    uint64_t skews = 0;
    for (const auto& [tensor, kept] :
         {std::pair(inputs, &inputs_), {outputs, &outputs_}, {positions, &positions_}}) {
      if (!tensor.defined()) continue;
      *kept = in_order(tensor, format_order(tensor.dim(), channels_last));
      skews |= plan::skew_of(kept->const_data_ptr()) / kept->element_size();
    }
    const auto rule_of = [&](int64_t dim, int input, int output) {
      return pool_rule("max_pool", window, dim, input, output);
    };
    const auto kind = positions.defined() && positions.dtype() == at::kByte
                          ? plan::Positions::kTaps
                          : plan::Positions::kIndices;
    problem = {volumes_of(inputs, outputs, channels_last, rule_of),
               check_float("max_pool", "x", inputs),
               positions.defined() ? kind : plan::Positions::kNone, plan::alignment_of(skews)};
  }

  kernels::WindowBuffers buffers() const {
    return {pointer(inputs_), pointer(outputs_), pointer(positions_)};
  }
  const kernels::Stream& stream() const { return device_.stream(); }

  plan::WindowProblem problem = {};

 private:
  OnDevice device_;
  Tensor inputs_;
  Tensor outputs_;
  Tensor positions_;
};

std::tuple<Tensor, Tensor> maxima(const Tensor& x, SymIntArrayRef sizes, IntArrayRef window,
                                  bool channels_last, int64_t wanted) {
  auto results = window_maxima_meta(x, sizes, window, channels_last, wanted);
  const auto& [values, positions] = results;
  if (values.numel() == 0) return results;
  const Windows windows(x, values, positions.dim() > 1 ? positions : Tensor(), window,
                        channels_last);
  kernels::window_maxima(plan::plan_window_maxima(windows.problem), windows.buffers(),
                         windows.stream());
  return results;
}

Tensor pick(const Tensor& x, const Tensor& positions, IntArrayRef window) {
  Tensor values = window_pick_meta(x, positions, window);
  if (values.numel() == 0) return values;
  const Windows windows(x, values, positions, window, has_channels_last(positions));
  kernels::window_pick(plan::plan_window_pick(windows.problem), windows.buffers(),
                       windows.stream());
  return values;
}

Tensor unpool(const Tensor& values, const Tensor& positions, SymIntArrayRef sizes,
              IntArrayRef window, bool channels_last) {
  Tensor result = window_unpool_meta(values, positions, sizes, window, channels_last);
  if (result.numel() == 0 || values.numel() == 0) return result.zero_();
  const Windows windows(result, values, positions, window, channels_last);
  const plan::WindowPlan gather = plan::plan_window_unpool(windows.problem);
  if (const auto scatter = gather.shape < 0
                               ? plan::plan_window_scatter(windows.problem, windows.stream().device)
                               : std::nullopt) {
    kernels::window_scatter(*scatter, windows.buffers(), windows.stream());
  } else {
    kernels::window_unpool(gather, windows.buffers(), windows.stream());
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(myops, CUDA, library) {
  library.impl("_window_maxima", TORCH_FN(maxima));
  library.impl("_window_pick", TORCH_FN(pick));
  library.impl("_window_unpool", TORCH_FN(unpool));
}

}  // namespace myops::ops
