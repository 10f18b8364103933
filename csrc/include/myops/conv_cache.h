// The process-wide record of how each convolution is run on the GPU. A CPU-only build lacks it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace myops::conv_cache {

// Past these counts, the least recently used entry is forgotten.
inline constexpr size_t kMaxPlans = 2048;
inline constexpr size_t kMaxTunings = 65536;

struct Plan {
  std::string problem;
  std::string route;        // followed by "/" and the engine's number, for cuDNN
  int64_t workspace_bytes;  // that cuDNN takes
  bool tuned;
  std::string timings;  // of all the candidates, if this process timed them
};

// Most recently used first.
std::vector<Plan> plans();

// Forgets all plans and tunings.
void clear();

// The fastest route for each problem, on GPUs of that name.
using Tunings = std::map<std::string, std::string>;
Tunings tunings(const std::string& gpu);
void add_tunings(const std::string& gpu, const Tunings& tunings);

// The most workspace that one cuDNN call may take. At first 4 GiB.
int64_t workspace_limit();
void set_workspace_limit(int64_t bytes);

}  // namespace myops::conv_cache

#pragma GCC visibility pop
