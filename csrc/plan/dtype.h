#pragma once

#include <cstdint>

namespace myops::plan {

// The types that kernels compute in. Plain copies know only sizes.
enum class DType : uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

constexpr int size_of(DType type) {
  if (type == DType::kFloat64) return 8;
  return type == DType::kFloat32 ? 4 : 2;
}

constexpr const char* name_of(DType type) {
  constexpr const char* kNames[] = {"float16", "bfloat16", "float32", "float64"};
  return kNames[static_cast<int>(type)];
}

}  // namespace myops::plan
