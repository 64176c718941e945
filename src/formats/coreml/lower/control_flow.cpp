#include <algorithm>
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"
#include "graph/loop.h"

namespace snugfit::coreml {
namespace {

std::vector<Var> lower_body(Lowerer& to, const Body& body) {
  to.lower_nodes(body);
  std::vector<Var> results;
  for (const std::string& name : body.outputs) results.push_back(to.value(name));
  return results;
}

/// The most that is known of a value that may be either.
Var common_type(Var a, const Var& b) {
  if (a.dtype != b.dtype || a.rank() != b.rank())
    fail("a value that it carries changes its type or rank");
  for (int axis = 0; axis < a.rank(); ++axis)
    if (a.shape[axis] != b.shape[axis]) a.shape[axis] = kUnknownSize;
  return a;
}

Var define_outputs(Lowerer& to, const Node& node, std::span<const Var> results) {
  if (results.empty() || results.size() < node.outputs.size())
    fail("its bodies do not give its outputs");
  for (size_t i = 1; i < node.outputs.size(); ++i) to.define(node.outputs[i], results[i]);
  return results[0];
}

/// MIL's `cond` needs branches of one shape. So where their fixed sizes differ, each result is
/// reshaped to its own sizes, in a way that depends on the condition and is opaque until it runs.
Var with_flexible_sizes(Lowerer& to, const Var& x, const Var& condition) {
  if (std::ranges::count(x.shape, 0) > 0) fail("only one of its branches gives an empty tensor");
  const Var nothing = to.binary("mul", to.as_number(condition), 0);
  return to.op("reshape", {{"x", x}, {"shape", to.binary("add", to.sizes_of(x), nothing)}}, x.dtype,
               Shape(x.shape.size(), kUnknownSize));
}

/// Zeros, of which each step overwrites one row.
Var empty_stack(Lowerer& to, const LoopView& loop, size_t index, const std::optional<Var>& rows) {
  const std::optional<DType> dtype =
      to.graph.type_of(loop.body.outputs[1 + loop.carried + index]).dtype;
  if (!rows || !dtype || !loop.stacked[index])
    fail("a stacked output needs a trip count, and a type that is known");
  std::vector<Var> sizes{to.expand_dims(*rows, {0})};
  Shape shape{to.known(*rows) != nullptr ? std::max<int64_t>(to_integers(*to.known(*rows))[0], 0)
                                         : kUnknownSize};
  for (const auto& [known, input, axis] : *loop.stacked[index]) {
    if (known < 0 && !input) fail("the sizes of a stacked output are not known before it runs");
    sizes.push_back(input ? to.sizes_of(to.in(*input), axis, axis + 1)
                          : to.constant(int_vector({known})));
    shape.push_back(known);
  }
  return to.as_number(to.fill(to.concat(sizes, 0), to.scalar(program_type(*dtype), 0), shape));
}

Var with_row(Lowerer& to, const Var& stack, const Var& place, const Var& row) {
  return to.op("scatter",
               {{"data", stack},
                {"indices", to.expand_dims(place, {0})},
                {"updates", to.expand_dims(to.as_number(row), {0})},
                {"axis", int_scalar(0)},
                {"mode", std::string("update")},
                {"validate_indices", bool_scalar(false)}},
               stack.dtype, stack.shape);
}

}  // namespace

Var lower_if(Lowerer& to) {
  const Node& node = to.node();
  const Var condition = to.reshape(to.in(0), {});
  const Body& first = body_of(node, "then_branch", 0, node.outputs.size());
  const Body& second = body_of(node, "else_branch", 0, node.outputs.size());
  const auto differs = [&](size_t output) {
    const std::optional<Shape> a = to.graph.type_of(first.outputs[output]).sizes();
    const std::optional<Shape> b = to.graph.type_of(second.outputs[output]).sizes();
    return a && b && a->size() == b->size() && !may_be_equal(*a, *b);
  };
  const auto branch = [&](const Body& body) {
    return [&](const std::vector<Var>& /*inputs*/) {
      std::vector<Var> results = lower_body(to, body);
      for (size_t i = 0; i < node.outputs.size(); ++i)
        if (differs(i)) results[i] = with_flexible_sizes(to, results[i], condition);
      return results;
    };
  };
  return define_outputs(to, node, to.cond(condition, branch(first), branch(second)));
}

Var lower_loop(Lowerer& to) {
  const Node& node = to.node();
  const LoopView loop(to.view());
  const Body& body = loop.body;
  const bool has_condition = to.has(1);
  std::optional<Var> most_trips;
  // Exporters say "no limit" with the largest int64.
  if (to.has(0) && to.graph.scalar(node.input(0)).value_or(0) < 0x1p31F)
    most_trips = to.reshape(to.in(0), {});

  std::vector<Var> carried{to.scalar(DType::Int32, 0),
                           has_condition ? to.reshape(to.in(1), {}) : to.scalar(DType::Bool, 1)};
  for (size_t i = 2; i < node.inputs.size(); ++i) carried.push_back(to.in(i));
  std::vector<Var> types = carried;
  for (size_t i = 2; i < types.size(); ++i)
    if (const auto shape = to.graph.type_of(body.outputs[i - 1]).sizes())
      types[i] = common_type(types[i], {{}, types[i].dtype, *shape});

  const size_t first_stack = carried.size();
  for (size_t i = 0; i < loop.stacked.size(); ++i)
    types.push_back(carried.emplace_back(empty_stack(to, loop, i, most_trips)));
  const auto goes_on = [&](const std::vector<Var>& now) {
    if (!most_trips) return std::vector{now[1]};
    return std::vector{to.binary("logical_and", now[1], to.compare("less", now[0], *most_trips))};
  };
  const auto advance = [&](const std::vector<Var>& now) {
    for (size_t i = 0; i < first_stack; ++i) {
      const std::optional<Shape> declared = to.graph.type_of(body.inputs[i]).sizes();
      to.define(body.inputs[i], i < 2 && declared ? to.reshape(now[i], *declared) : now[i]);
    }
    std::vector<Var> next = lower_body(to, body);
    next[0] = has_condition ? to.reshape(next[0], {}) : now[1];
    next.insert(next.begin(), to.binary("add", now[0], 1));
    for (size_t i = first_stack; i < now.size(); ++i)
      next[i] = with_row(to, now[i], now[0], next[i]);
    for (size_t i = 0; i < now.size(); ++i)
      if (common_type(now[i], next[i]).shape != now[i].shape)
        fail("a value that it carries changes its shape");
    return next;
  };
  std::vector<Var> last = to.while_loop(carried, types, goes_on, advance);
  for (size_t i = first_stack; has_condition && i < last.size(); ++i)
    last[i] = to.slice_at_run_time(last[i], 0, to.constant(int_vector({0})),
                                   to.expand_dims(last[0], {0}));
  return define_outputs(to, node, std::span(last).subspan(2));
}

}  // namespace snugfit::coreml
