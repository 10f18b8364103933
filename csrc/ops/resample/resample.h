// _resample: the one linear operator behind resizing, average pooling and their gradients.
#pragma once

#include "ops/common/names.h"
#include "ops/common/volumes.h"

namespace myops::ops {

struct Resample {
  Tensor x;
  SymIntArrayRef sizes;  // of the result's spatial dimensions
  bool channels_last;    // the result's format
  plan::Filter filter;
  plan::Coordinates coordinates = plan::Coordinates::kHalfPixel;
  at::ArrayRef<double> scale_factors = {};  // empty if the sizes decide them
  IntArrayRef window = kNoWindow;
  bool counts_padding = false;
  int64_t divisor = 0;  // 0 for the count of a window
  bool transposed = false;
};

// Through the dispatcher.
Tensor call(const Resample& resample);

// Checks the arguments and allocates the result.
Tensor resample_meta(const Resample& resample);

// The kernel of a device, given its engine. That takes dense tensors which `volumes` describes.
using ResampleEngine = void (*)(const plan::Volumes& volumes, const Tensor& source,
                                const Tensor& target);
Tensor resample_with(ResampleEngine engine, const Resample& resample);

template <Tensor (*kKernel)(const Resample&)>
Tensor resample_kernel(const Tensor& x, SymIntArrayRef sizes, bool channels_last,
                       std::string_view filter, std::string_view coordinates,
                       at::ArrayRef<double> scale_factors, IntArrayRef window, bool counts_padding,
                       int64_t divisor, bool transposed) {
  return kKernel(
      {x, sizes, channels_last,
       named<plan::Filter>("_resample", "filter", filter, plan::kFilterNames),
       named<plan::Coordinates>("_resample", "coordinates", coordinates, plan::kCoordinateNames),
       scale_factors, window, counts_padding, divisor, transposed});
}

}  // namespace myops::ops
