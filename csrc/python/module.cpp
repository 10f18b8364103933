// torch_ops._C: the operators without the cost of torch.ops' argument parsing, explain, and the
// convolution cache.
#include <ATen/core/LegacyTypeDispatch.h>
#include <myops/conv_cache.h>
#include <myops/myops.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include <variant>
#include <vector>

#include "ops/layers/layers.h"
#include "plan/dry_run.h"

namespace {

namespace py = pybind11;
using at::IntArrayRef;
using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

Tensor rearrange(const Tensor& x, std::string_view pattern, const std::vector<std::string>& axes,
                 const std::vector<c10::SymInt>& sizes) {
  return myops::rearrange(x, pattern, axes, sizes);
}

Tensor conv(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, IntArrayRef stride,
            const std::variant<std::vector<int64_t>, std::string>& padding, IntArrayRef dilation,
            int64_t groups, std::string_view activation, const OptionalTensor& residual) {
  const auto with = [&](auto amount) {
    return myops::conv(x, weight, bias, stride, amount, dilation, groups, activation, residual);
  };
  if (const auto* name = std::get_if<std::string>(&padding)) return with(std::string_view(*name));
  return with(IntArrayRef(std::get<0>(padding)));
}

template <auto kInterpolate, class Coordinates>
Tensor with_optional_lists(const Tensor& x, const std::optional<myops::Sizes>& size,
                           const std::optional<std::vector<double>>& scale_factor,
                           std::string_view mode, Coordinates coordinates,
                           std::optional<bool> recompute_scale_factor, bool antialias) {
  return kInterpolate(x, size.value_or(myops::Sizes()),
                      scale_factor.value_or(std::vector<double>()), mode, coordinates,
                      recompute_scale_factor, antialias);
}

using PythonOperand = std::variant<Tensor, bool, int64_t, double>;

template <auto kOperator>
Tensor of_operands(const PythonOperand& x, const PythonOperand& y) {
  const auto converted = [](const auto& operand) { return myops::TensorOrNumber(operand); };
  return kOperator(std::visit(converted, x), std::visit(converted, y));
}

// torch's own conversion of a list refuses numpy's integers.
template <class T>
using FromPython =
    std::conditional_t<std::is_same_v<T, IntArrayRef>, const std::vector<int64_t>&, T>;

template <class Result, class... Arguments>
auto from_python(Result (&function)(Arguments...)) {
  return
      [&function](FromPython<Arguments>... arguments) -> Result { return function(arguments...); };
}

// Calls `function` without running any of our kernels, and lists those it would have run.
py::list dry_run(const py::function& function) {
  const myops::plan::DryRun run;
  const at::AutoDispatchBelowADInplaceOrView untracked;
  function();
  const auto extent = [](const myops::plan::Extent& e) { return py::make_tuple(e.x, e.y, e.z); };
  py::list steps;
  for (const auto& [strategy, plan, launch] : run.steps()) {
    steps.append(launch ? py::tuple(py::make_tuple(strategy, plan, extent(launch->grid),
                                                   extent(launch->block.threads),
                                                   launch->block.shared_bytes))
                        : py::tuple(py::make_tuple(strategy, plan)));
  }
  return steps;
}

#ifdef MYOPS_WITH_CUDA
void define_conv_cache(py::module_ module) {
  namespace cache = myops::conv_cache;
  module.def("plans", [] {
    py::list plans;
    for (const cache::Plan& plan : cache::plans()) {
      plans.append(
          py::make_tuple(plan.problem, plan.route, plan.workspace_bytes, plan.tuned, plan.timings));
    }
    return plans;
  });
  module.def("clear", cache::clear);
  module.def("tunings", cache::tunings);
  module.def("add_tunings", cache::add_tunings);
  module.def("workspace_limit", cache::workspace_limit);
  module.def("set_workspace_limit", torch::wrap_pybind_function(cache::set_workspace_limit));
}
#endif

}  // namespace

PYBIND11_MODULE(_C, module) {
  const auto define = [&](const char* name, auto& function, auto... argument_names) {
    module.def(name, torch::wrap_pybind_function_no_gil(from_python(function)),
               py::arg(argument_names)...);
  };
  define("permute", myops::permute, "x", "dims");
  define("rearrange", rearrange, "x", "pattern", "axes", "sizes");
  define("copy_", myops::copy_, "dst", "src");
  define("contiguous", myops::contiguous, "x", "memory_format");
  define("global_avg_pool", myops::global_avg_pool, "x", "keepdim");
  define("global_max_pool", myops::global_max_pool, "x", "keepdim");
  define("conv", conv, "x", "weight", "bias", "stride", "padding", "dilation", "groups",
         "activation", "residual");
  define("conv_raw", myops::conv_raw, "x", "weight", "bias", "stride", "padding_before",
         "padding_after", "dilation", "groups", "activation", "slope", "residual");
  define("conv_transpose", myops::conv_transpose, "x", "weight", "bias", "stride", "padding",
         "output_padding", "groups", "dilation", "activation");
  define("avg_pool", myops::avg_pool, "x", "kernel_size", "stride", "padding", "ceil_mode",
         "count_include_pad", "divisor_override");
  define("max_pool", myops::max_pool, "x", "kernel_size", "stride", "padding", "dilation",
         "ceil_mode");
  define("adaptive_avg_pool", myops::adaptive_avg_pool, "x", "output_size");
  define("adaptive_max_pool", myops::adaptive_max_pool, "x", "output_size");
  define("interpolate", with_optional_lists<myops::interpolate, std::optional<bool>>, "x", "size",
         "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias");
  define("interpolate_raw", with_optional_lists<myops::interpolate_raw, std::string_view>, "x",
         "size", "scale_factor", "mode", "coordinates", "recompute_scale_factor", "antialias");
  define("add", of_operands<myops::add>, "x", "y");
  define("add_raw", myops::add_raw, "x", "y", "axis");
  define("subtract", of_operands<myops::subtract>, "x", "y");
  define("subtract_raw", myops::subtract_raw, "x", "y", "axis");
  define("multiply", of_operands<myops::multiply>, "x", "y");
  define("multiply_raw", myops::multiply_raw, "x", "y", "axis");
  define("divide", of_operands<myops::divide>, "x", "y");
  define("divide_raw", myops::divide_raw, "x", "y", "axis");
  define("sum", myops::sum, "x", "dim", "keepdim", "dtype");
  define("sum_raw", myops::sum_raw, "x", "dim", "keepdim", "reduce_all", "dtype");
  define("mean", myops::mean, "x", "dim", "keepdim", "dtype");
  define("mean_raw", myops::mean_raw, "x", "dim", "keepdim", "reduce_all", "dtype");
  define("_conv_layer", myops::ops::conv_layer);
  define("_linear_layer", myops::ops::linear_layer);
  define("_batch_norm_layer", myops::ops::batch_norm_layer);
  define("_layer_norm", myops::ops::layer_norm);
  define("_fold_norms", myops::ops::fold_norms);
  module.def("dry_run", dry_run);
#ifdef MYOPS_WITH_CUDA
  define_conv_cache(module.def_submodule("conv_cache"));
#endif
}
