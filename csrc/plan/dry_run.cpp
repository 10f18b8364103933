#include "plan/dry_run.h"

#include <utility>

namespace myops::plan {

DryRun::DryRun() : outer_(std::exchange(current(), this)) {}

DryRun::~DryRun() { current() = outer_; }

DryRun*& DryRun::current() {
  thread_local DryRun* run = nullptr;
  return run;
}

}  // namespace myops::plan
