#include <algorithm>
#include <cmath>

#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

std::string last_axes_swapped(Lifter& to, std::string_view key) {
  Shape order = axes_between(0, to.var(key).rank());
  std::swap(order.at(order.size() - 2), order.back());
  return to.transpose(to.in(key), order);
}

}  // namespace

std::string lift_linear(Lifter& to) {
  const Var& x = to.var("x");
  const Shape& weight = to.var("weight").shape;
  if (!is_float(x.dtype)) {
    const std::string product = to.add("MatMul", {x.name, last_axes_swapped(to, "weight")});
    return to.has("bias") ? to.add("Add", {product, to.in("bias")}) : product;
  }
  // Gemm takes the weight as it is stored, and adds the bias before it rounds.
  std::vector<std::string> inputs{
      x.rank() == 2 ? to.in("x") : to.add("Reshape", {to.in("x"), to.integers({-1, weight.at(1)})}),
      to.in("weight")};
  if (to.has("bias")) inputs.push_back(to.in("bias"));
  std::string rows = to.add("Gemm", inputs, {{"transB", int64_t{1}}});
  if (x.rank() == 2) return rows;
  return to.reshape(rows,
                    unknown_sizes(to.result().shape) == 0
                        ? to.integers(to.result().shape)
                        : to.concat({to.sizes_of(x.name, 0, -1), to.integers({weight.at(0)})}, 0));
}

std::string lift_matmul(Lifter& to) {
  return to.add("MatMul",
                {to.integer("transpose_x", 0) != 0 ? last_axes_swapped(to, "x") : to.in("x"),
                 to.integer("transpose_y", 0) != 0 ? last_axes_swapped(to, "y") : to.in("y")});
}

std::string lift_einsum(Lifter& to) {
  // MIL has one equation, whatever its letters, and broadcasts its leading axis and its heads.
  const std::vector<Var>& values = to.all("values");
  const bool batched = values.at(0).rank() == 4;
  const Shape swap = batched ? Shape{0, 2, 1, 3} : Shape{1, 0, 2};
  return to.transpose(to.add("MatMul", {to.transpose(to.working(values.at(0)), swap),
                                        to.transpose(to.working(values.at(1)), swap)}),
                      swap);
}

std::string lift_attention(Lifter& to) {
  const std::string query = to.in("query");
  const std::string width = to.cast(to.sizes_of(query, -1, to.var("query").rank()), DType::Float32);
  std::string scores = to.add(
      "Div", {to.add("MatMul", {query, last_axes_swapped(to, "key")}), to.add("Sqrt", {width})});
  if (to.has("attn_mask"))
    scores = to.var("attn_mask").dtype == DType::Bool
                 ? to.add("Where", {to.in("attn_mask"), scores, to.number(-INFINITY)})
                 : to.add("Add", {scores, to.in("attn_mask")});
  return to.add("MatMul", {to.add("Softmax", {scores}), to.in("value")});
}

}  // namespace snugfit::coreml
