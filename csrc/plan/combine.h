// The map engine's plan for arithmetic on two operands. A thread writes one chunk of a dense
// result, and each operand is read in whichever way its own strides allow.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "plan/axes.h"
#include "plan/dtype.h"

namespace myops::plan {

// The last two have no names, since only the GPU's entry points use them.
enum class Operation : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kNegatedProduct,
  kEither,
  kNegatedOverSquare
};

inline constexpr std::array<std::string_view, 5> kOperationNames = {"add", "subtract", "multiply",
                                                                    "divide", "negated_product"};

enum class OperandAccess : uint8_t {
  kConstant,
  kVector,   // a chunk's elements are consecutive and aligned
  kRepeat,   // they are all one
  kTwoRuns,  // they are evenly spaced, but for one break
  kEach,
};

struct CombineOperand {
  const void* data = nullptr;  // or else the operand is a constant
  double real = 0;
  int64_t integer = 0;
  std::optional<DType> narrower = {};  // its type, if that is 16 bits and the result float32
  Axes axes = {};                      // those of the result in its order, with strides in `src`
};

// The result has fewer than 2^31 elements, and is aligned.
struct CombineProblem {
  Operation operation;
  std::optional<DType> type;  // or else an integer, which wraps round
  int element_bytes;
  std::array<CombineOperand, 2> operands;
  int64_t count;
  void* result;
};

struct CombinePlan {
  CombineProblem problem;  // with merged axes
  std::array<OperandAccess, 2> accesses;
};

CombinePlan plan_combine(CombineProblem problem);

std::ostream& operator<<(std::ostream& out, const CombinePlan& plan);

}  // namespace myops::plan
