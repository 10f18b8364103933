// ATen and cuDNN pad both sides of a dimension equally. This pads the input by the difference.
#pragma once

#include "ops/conv/conv.h"

namespace myops::ops {

class EvenPadding {
 public:
  EvenPadding(const Tensor& x, const Window& window);

  bool pads() const { return pads_; }
  IntArrayRef padding() const { return padding_; }  // what is left, for both sides

  // An uninitialised tensor of the padded shape, and the part of one that x takes.
  Tensor empty(IntArrayRef order) const;
  Tensor interior(const Tensor& padded) const;

  Tensor padded(IntArrayRef order) const;

 private:
  Tensor x_;
  at::DimVector padding_;
  at::DimVector shape_;
  at::DimVector offsets_;
  bool pads_ = false;
};

}  // namespace myops::ops
