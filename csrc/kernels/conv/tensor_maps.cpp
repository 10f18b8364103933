#include "kernels/conv/tensor_maps.h"

#include <cudaTypedefs.h>

#include <stdexcept>
#include <string>

#include "kernels/common/stream.h"

namespace myops::kernels {
namespace {

// Found at run time, so that the library loads on a machine with no driver.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  check_launch(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
  return reinterpret_cast<Function>(function);
}

CUtensorMap checked(CUresult status, CUtensorMap& map, uint64_t tensor_bytes) {
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("myops: describing a tensor to the GPU failed with driver error " +
                             std::to_string(status));
  }
  // Drivers up to CUDA 13.1 set a bit that is not valid for small tensors. CUTLASS clears it too.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver <= 13010 && tensor_bytes < (128 << 10)) map.opaque[1] &= ~(uint64_t{1} << 21);
  return map;
}

}  // namespace

CUtensorMap pixel_map(const plan::GemmConvPlan& plan, void* x) {
  static const auto encode =
      driver_function<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const plan::BoxWindow& window = plan.window;
  const int dims = plan.spatial_dims;
  cuuint64_t sizes[5] = {static_cast<cuuint64_t>(plan.in_channels)};
  cuuint32_t steps[5] = {1, 1, 1, 1, 1};
  int lower[3] = {};
  int upper[3] = {};
  constexpr int plan::Box::* kAxes[] = {&plan::Box::w, &plan::Box::h, &plan::Box::d};
  for (int i = 0; i < dims; ++i) {
    const auto axis = kAxes[i];
    sizes[i + 1] = window.input.*axis;
    steps[i + 1] = window.stride.*axis;
    lower[i] = -(window.padding.*axis);
    upper[i] = lower[i] + (window.output.*axis - 1) * window.stride.*axis + 1 - window.input.*axis;
  }
  sizes[dims + 1] = window.input.n;
  cuuint64_t pitches[5] = {};
  for (int i = 0; i < dims + 2; ++i) pitches[i] = sizes[i] * (i == 0 ? 2 : pitches[i - 1]);

  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, dims + 2, x, sizes, pitches, lower, upper,
             plan::kGemmChannels, plan::kGemmPixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return checked(status, map, pitches[dims + 1]);
}

CUtensorMap filter_map(const plan::GemmConvPlan& plan, void* weight) {
  static const auto encode =
      driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(plan.in_channels),
                              static_cast<cuuint64_t>(plan.window.filter.count()),
                              static_cast<cuuint64_t>(plan.out_channels)};
  const cuuint64_t pitches[] = {2 * sizes[0], 2 * sizes[0] * sizes[1]};
  const cuuint32_t box[] = {plan::kGemmChannels, 1, static_cast<cuuint32_t>(plan.width)};
  const cuuint32_t steps[] = {1, 1, 1};

  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, weight, sizes, pitches, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return checked(status, map, pitches[1] * sizes[2]);
}

}  // namespace myops::kernels
