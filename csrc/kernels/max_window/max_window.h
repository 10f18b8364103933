// Max pooling and its derivatives. `inputs` have the pool's input sizes, and `outputs` and
// `positions` its output sizes.
#pragma once

#include "kernels/common/stream.h"
#include "plan/max_window.h"

namespace myops::kernels {

struct WindowBuffers {
  void* inputs;
  void* outputs;
  void* positions;
};

// Writes the outputs, and the positions if the plan has them.
void window_maxima(const plan::WindowPlan& plan, const WindowBuffers& buffers,
                   const Stream& stream);

// Writes the outputs, from the inputs at the positions.
void window_pick(const plan::WindowPlan& plan, const WindowBuffers& buffers, const Stream& stream);

// These write each input as the sum of the outputs whose position it is.
void window_unpool(const plan::WindowPlan& plan, const WindowBuffers& buffers,
                   const Stream& stream);
void window_scatter(const plan::ScatterPlan& plan, const WindowBuffers& buffers,
                    const Stream& stream);

// The strategy for maxima that go by way of shared memory.
void window_planes(const plan::WindowPlan& plan, const WindowBuffers& buffers,
                   const Stream& stream);

// The strategies for windows that have no kernel of their own.
void any_window_maxima(const plan::WindowPlan& plan, const WindowBuffers& buffers,
                       const Stream& stream);
void any_window_unpool(const plan::WindowPlan& plan, const WindowBuffers& buffers,
                       const Stream& stream);

}  // namespace myops::kernels
