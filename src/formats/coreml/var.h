#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "graph/axes.h"

/// The values of an ML Program, free of protobuf.
namespace snugfit::coreml {

constexpr int64_t kUnknownSize = -1;
constexpr int kHighestRank = 5;

/// A named value of a program.
struct Var {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;  ///< may hold kUnknownSize

  int rank() const { return static_cast<int>(shape.size()); }
};

int64_t unknown_sizes(const Shape& shape);
bool may_be_equal(const Shape& a, const Shape& b);

/// What a parameter is bound to. Tensors and strings become `const` ops.
using Operand = std::variant<Var, Tensor, std::string, std::vector<Var>>;
using Parameters = std::vector<std::pair<std::string, Operand>>;

Tensor zeros(DType dtype, const Shape& shape);
Tensor int_scalar(int64_t value);
Tensor bool_scalar(bool value);
Tensor int_vector(const Shape& values);

}  // namespace snugfit::coreml
