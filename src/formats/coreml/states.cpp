#include "formats/coreml/states.h"

#include <algorithm>

#include "base/cast.h"
#include "base/json.h"
#include "formats/coreml/mil.h"
#include "graph/passes/passes.h"
#include "graph/passes/retype_as_float32.h"
#include "graph/passes/retype_ports.h"
#include "model/state_record.h"

namespace snugfit::coreml {
namespace {

constexpr const char* kDigitsKey = "snugfit.integer_states";
/// fp16 holds every integer up to this.
constexpr int64_t kBase = 2048;
constexpr int64_t kDigits = 3;

std::string int32_constant(GraphBuilder& builder, const Shape& values, const Shape& shape) {
  std::vector<int32_t> narrow(values.begin(), values.end());
  return builder.constant("digit_values", {DType::Int32, shape, Bytes::owning(std::move(narrow))});
}

std::string place_values(GraphBuilder& builder, size_t rank) {
  Shape shape(rank + 1, 1);
  shape[0] = kDigits;
  return int32_constant(builder, {1, kBase, kBase * kBase}, shape);
}

/// Each digit has the sign of the number.
Conversion to_digits(size_t rank) {
  return [rank](GraphBuilder& builder, const std::string& number) {
    const std::string base = int32_constant(builder, {kBase}, {});
    const std::string row =
        builder.add_with_axes("Unsqueeze", builder.cast(number, DType::Int32), {0});
    const std::string shifted = builder.add("Div", {row, place_values(builder, rank)});
    const std::string higher = builder.add("Mul", {builder.add("Div", {shifted, base}), base});
    return builder.cast(builder.add("Sub", {shifted, higher}), DType::Float16);
  };
}

Conversion from_digits(size_t rank, DType dtype) {
  return [rank, dtype](GraphBuilder& builder, const std::string& digits) {
    const std::string parts =
        builder.add("Mul", {builder.cast(digits, DType::Int32), place_values(builder, rank)});
    return builder.cast(builder.add_with_axes("ReduceSum", parts, {0}, {{"keepdims", int64_t{0}}}),
                        dtype);
  };
}

void hold_as_digits(Graph& graph, const State& state) {
  const ValueType type = graph.type_of(state.input);
  Shape shape = *type.static_shape();
  const size_t rank = shape.size();
  shape.insert(shape.begin(), kDigits);
  const ValueType digits = ValueType::of(DType::Float16, shape);
  retype_input(graph, state.input, digits, from_digits(rank, *type.dtype));
  retype_output(graph, state.output, digits, to_digits(rank));
}

void restore_integers(Graph& graph, const State& state) {
  Shape shape = graph.type_of(state.input).static_shape().value_or(Shape{});
  if (shape.empty() || shape[0] != kDigits)
    fail("the state \"{}\" does not have the shape that the metadata gives it", state.input);
  shape.erase(shape.begin());
  const ValueType integers = ValueType::of(DType::Int32, shape);
  retype_input(graph, state.input, integers, to_digits(shape.size()));
  retype_output(graph, state.output, integers, from_digits(shape.size(), DType::Int32));
}

/// Whether the value is fp16, or an fp16 value that was widened to leave the graph.
bool fits_float16(const Graph& graph, const GraphIndex& index, std::string value) {
  while (const Node* copy = index.producer(value)) {
    if (graph.type_of(value).dtype == DType::Float16 || !(copy->is("Cast") || copy->is("Identity")))
      break;
    value = copy->input(0);
  }
  return graph.type_of(value).dtype == DType::Float16 || index.producer(value) == nullptr;
}

/// Empty if the package can hold the state.
std::string obstacle(const Graph& graph, const GraphIndex& index, const State& state,
                     bool is_narrowed) {
  const ValueType type = graph.type_of(state.input);
  const std::optional<Shape> shape = type.static_shape();
  const std::optional<Shape> next = graph.type_of(state.output).sizes();
  if (!type.dtype || !shape || (next && !may_be_equal(*shape, *next)) || element_count(*shape) == 0)
    return "its shape is not fixed";
  if (!is_float(*type.dtype)) return shape->size() < kHighestRank ? "" : "it has too many axes";
  if (is_narrowed && !fits_float16(graph, index, state.output)) return "it needs fp32";
  return "";
}

}  // namespace

std::vector<HeldState> hold_states(Graph& graph, const GraphTools& tools,
                                   std::vector<std::string>& warnings) {
  std::vector<HeldState> held;
  std::vector<std::string> float_ports;
  const GraphIndex index(graph);
  const bool is_narrowed = computes_in_float16(graph);
  for (const State& state : graph.states) {
    const std::string reason = held.size() + 1 == graph.main.outputs.size()
                                   ? "a package needs an output"
                                   : obstacle(graph, index, state, is_narrowed);
    if (!reason.empty()) {
      warnings.push_back(
          fmt::format("Core ML cannot hold the state \"{}\", since {}; the app must feed it from "
                      "the output \"{}\"",
                      state.input, reason, state.output));
      continue;
    }
    held.push_back({state, !is_float(*graph.type_of(state.input).dtype)});
    if (!held.back().has_digits) float_ports.insert(float_ports.end(), {state.input, state.output});
  }
  if (held.empty()) return held;
  if (!float_ports.empty() && !is_narrowed)
    warnings.emplace_back(
        "Core ML holds states in fp16, also in an fp32 model; with --target ios17, each is an fp32 "
        "input and output");
  for (const HeldState& state : held)
    if (state.has_digits) hold_as_digits(graph, state);
  tools.infer_types(graph);
  narrow_ports(graph, float_ports);
  return held;
}

void record_states_in(pb::Model& model, const Graph& graph, const std::vector<HeldState>& held,
                      const std::map<std::string, std::string>& port_names) {
  std::vector<State> states;
  for (const State& state : graph.states)
    states.push_back({port_names.at(state.input), port_names.at(state.output)});
  std::map<std::string, std::string> entries;
  record_states(states, entries);
  Json with_digits;
  for (const HeldState& state : held)
    if (state.has_digits) with_digits.push_back(port_names.at(state.input));
  if (!with_digits.empty()) entries[kDigitsKey] = json_text(with_digits);
  for (const auto& [key, value] : entries) {
    pb::Metadata::Entry& entry =
        *model.mutable_description()->mutable_metadata()->add_user_defined();
    entry.set_key(key);
    entry.set_value(value);
  }
}

void restore_states(Graph& graph) {
  for (const State& state :
       states_among(recorded_states(graph.metadata), graph.main.inputs, graph.main.outputs))
    if (std::ranges::count(graph.states, state) == 0) graph.states.push_back(state);
  graph.metadata.erase(kStatesKey);
  const auto entry = graph.metadata.extract(kDigitsKey);
  if (!entry) return;
  const auto names = reading_json(fmt::format("the metadata \"{}\"", kDigitsKey), [&] {
    return parse_json(entry.mapped()).get<std::vector<std::string>>();
  });
  for (const State& state : graph.states)
    if (std::ranges::count(names, state.input) > 0) restore_integers(graph, state);
}

}  // namespace snugfit::coreml
