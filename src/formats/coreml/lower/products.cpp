#include <algorithm>

#include "base/strided.h"
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"
#include "graph/layers.h"

namespace snugfit::coreml {
namespace {

/// A weight of [inputs, outputs] as `linear` takes it. Exporters store a tied embedding a second
/// time in that order, and then the look-up table serves both.
Var transposed_weight(Lowerer& to, const std::string& name) {
  const Tensor weight = permuted(*to.graph.constant(name), {1, 0});
  for (const auto& [other, table] : to.tables)
    if (table.shape() == weight.shape() && find_equal_tensors({table, weight})[1] == 0)
      return to.value(other);
  return to.weight(name, "transposed", weight);
}

/// The second input as [outputs, inputs], if it is a constant matrix.
std::optional<Var> linear_weight(Lowerer& to, bool is_transposed) {
  if (const Tensor* weight = to.fixed(1)) {
    if (weight->rank() != 2 || !is_float(weight->dtype())) return std::nullopt;
    return is_transposed ? to.in(1) : transposed_weight(to, to.node().input(1));
  }
  std::optional<Var> source = to.untransposed(to.in(1));
  const bool suits = !is_transposed && source && source->rank() == 2 && is_float(source->dtype) &&
                     to.known(*source) != nullptr;
  return suits ? source : std::nullopt;
}

/// None if the layer has no bias, or one that would give the sum more axes than `rank`.
std::optional<Bias> linear_bias(Lowerer& to, const Var& weight, int rank) {
  std::optional<Bias> bias = find_bias(to.node(), weight.shape[0], to.graph, to.index);
  return bias && bias->values.rank() <= rank ? bias : std::nullopt;
}

Var as_vector(Lowerer& to, const Bias& bias) {
  if (bias.values.rank() == 1) return to.value(bias.name);
  return to.weight(bias.name, "vector", bias.values.reshaped({bias.values.count()}));
}

Var matmul(Lowerer& to, Var x, Var y, bool transpose_x, bool transpose_y) {
  if (x.shape.empty() || y.shape.empty() || x.dtype != y.dtype) fail("its inputs do not multiply");
  const auto take_in = [&](Var& operand, bool& transposed) {
    if (const std::optional<Var> source = to.untransposed(operand)) {
      operand = *source;
      transposed = !transposed;
    }
  };
  take_in(x, transpose_x);
  take_in(y, transpose_y);
  const auto batch = [](const Var& var) {
    return Shape(var.shape.begin(), var.shape.end() - std::min(2, var.rank()));
  };
  Shape shape = broadcast(batch(x), batch(y));
  if (x.rank() > 1) shape.push_back(x.shape[x.rank() - (transpose_x ? 1 : 2)]);
  if (y.rank() > 1) shape.push_back(y.shape[y.rank() - (transpose_y ? 2 : 1)]);
  return to.op("matmul",
               {{"x", x},
                {"y", y},
                {"transpose_x", bool_scalar(transpose_x)},
                {"transpose_y", bool_scalar(transpose_y)}},
               x.dtype, shape);
}

}  // namespace

Var lower_mat_mul(Lowerer& to) {
  to.refuse_wrapping();
  const Var x = to.in(0);
  const std::optional<Var> weight = linear_weight(to, false);
  if (!weight) return matmul(to, x, to.in(1), false, false);
  const std::optional<Bias> bias = linear_bias(to, *weight, x.rank());
  if (!bias) return to.linear(x, *weight, std::nullopt);
  Var sum = to.linear(x, *weight, as_vector(to, *bias));
  to.define(bias->sum, sum);
  return sum;
}

Var lower_gemm(Lowerer& to) {
  const Node& node = to.node();
  const float alpha = node.get("alpha", 1.0F);
  const float beta = node.get("beta", 1.0F);
  const bool transpose_a = node.integer("transA", 0) != 0;
  const bool transpose_b = node.integer("transB", 0) != 0;
  const Var a = to.in(0);
  if (a.rank() != 2) fail("its first input is no matrix");
  Var product;
  if (const std::optional<Var> weight = linear_weight(to, transpose_b)) {
    std::optional<Var> bias;
    if (const auto found = linear_bias(to, *weight, 2)) bias = as_vector(to, *found);
    product = to.linear(transpose_a ? to.transpose(a, {1, 0}) : a, *weight, bias);
    if (bias) return product;
  } else {
    product = matmul(to, a, to.in(1), transpose_a, transpose_b);
  }
  if (alpha != 1) product = to.binary("mul", product, alpha);
  if (!to.has(2) || beta == 0) return product;
  return to.binary("add", product, beta == 1 ? to.in(2) : to.binary("mul", to.in(2), beta));
}

}  // namespace snugfit::coreml
