#include <numbers>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

int64_t count_random_ops(const Graph& graph) {
  int64_t count = 0;
  for_each_node(graph.main, [&](const Node& node) { count += node.op.starts_with("Random"); });
  return count;
}

/// A number that differs for each random op, and for each step of the loops around it.
Value draw_number(Lowerer& lowerer) {
  const Value op = lowerer.builder.scalar(static_cast<double>(lowerer.lowered_random_ops++), false);
  if (lowerer.loop_steps.empty()) return op;
  Value turn = lowerer.loop_steps.front();
  for (const Value& step : std::span(lowerer.loop_steps).subspan(1)) {
    const Value sum = turn + step;  // Cantor's pairing
    turn = sum * (sum + 1) / 2 + step;
  }
  return turn * static_cast<double>(count_random_ops(lowerer.graph)) + op;
}

/// MNN has two generators, one for any seed and one for none, and starts them afresh in each op.
/// Added modulo 1, their streams give another uniform stream for each shift of one against the
/// other. `count` is a vector of one size.
Value uniform_numbers(Value count, Value shift) {
  const auto stream = [](Value length, int seed) {
    const Table parameters = Table().integer(random_field::Seed, seed);
    return length.builder->add(op::kRandomUniform, {length}, true, parameters);
  };
  const Value end = count + shift;
  const Value sum = stream(count, 0) + slice(stream(end, 1), unsqueeze(shift, {0}), end, {0});
  return sum - unary(Unary::Floor, sum);
}

/// By the Box-Muller transform.
Value normal_numbers(Value count, Value shift) {
  const Value end = count + count;
  const Value both = uniform_numbers(end, shift);
  const Value first = slice(both, count.builder->integers({0}), count, {0});
  const Value radius = unary(Unary::Sqrt, unary(Unary::Abs, unary(Unary::Log, 1 - first) * 2));
  return radius * unary(Unary::Cos, slice(both, count, end, {0}) * (2 * std::numbers::pi));
}

}  // namespace

void lower_random(const Site& site) {
  if (site.output_type().dtype == DType::Float64) fail("MNN draws no float64 numbers");
  const bool is_normal = site.node.op.starts_with("RandomNormal");
  const Value shape =
      site.has(0) ? shape_of(site.in(0)) : site.builder.integers(site.node.get("shape", Shape()));
  const Value count = product(shape);
  const Value shift = draw_number(site.lowerer);
  const Value noise = reshape_exactly(
      is_normal ? normal_numbers(count, shift) : uniform_numbers(count, shift), shape);
  site.builder.producer(noise).name_suffix = is_normal ? kNormalNoise : kUniformNoise;
  const float offset = site.node.get(is_normal ? "mean" : "low", 0.0F);
  const float spread =
      is_normal ? site.node.get("scale", 1.0F) : site.node.get("high", 1.0F) - offset;
  site.out(noise * spread + offset);
  site.lowerer.warnings.insert("it draws random numbers, and MNN draws the same ones on every run");
}

}  // namespace snugfit::mnn
