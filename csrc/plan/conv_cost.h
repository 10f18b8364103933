// Estimates of how long each route takes, for choosing one without timing any.
#pragma once

#include "plan/conv_route.h"

namespace myops::plan {

// In microseconds on an H100, and good to about a third. Other GPUs choose only among the routes
// through cuDNN, whose order depends on little but the copies that they need.
double estimated_time(const ConvProblem& problem, const ConvOption& option);

}  // namespace myops::plan
