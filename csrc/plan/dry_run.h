// What torch_ops.explain stands on: while a DryRun lives, its thread lists kernels and runs none.
#pragma once

#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "plan/launch.h"

namespace myops::plan {

struct Step {
  std::string strategy;
  std::string plan;
  std::optional<LaunchConfig> launch;  // empty on the CPU and inside cuDNN
};

class __attribute__((visibility("default"))) DryRun {
 public:
  DryRun();
  ~DryRun();
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  // Records a step if this thread is in a dry run, in which case the caller must not run it.
  template <class Plan>
  static bool takes(const char* strategy, const Plan& plan,
                    const std::optional<LaunchConfig>& launch = std::nullopt) {
    DryRun* run = current();
    if (run == nullptr) return false;
    std::ostringstream text;
    text << plan;
    run->steps_.push_back({strategy, text.str(), launch});
    return true;
  }

  static bool active() { return current() != nullptr; }

  const std::vector<Step>& steps() const { return steps_; }

 private:
  static DryRun*& current();

  std::vector<Step> steps_;
  DryRun* outer_;
};

}  // namespace myops::plan
