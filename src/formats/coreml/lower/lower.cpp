#include "formats/coreml/lower/lower.h"

#include "formats/coreml/builder.h"
#include "formats/coreml/functions.h"
#include "formats/coreml/lower/flexible_shapes.h"
#include "formats/coreml/lower/fold_high_ranks.h"
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/refuse_empty_inputs.h"
#include "formats/coreml/lower/table.h"
#include "formats/coreml/metadata.h"
#include "formats/coreml/package.h"
#include "formats/coreml/states.h"
#include "formats/coreml/versions.h"
#include "graph/passes/passes.h"
#include "graph/passes/unify_opset.h"
#include "model/numbered_names.h"

namespace snugfit::coreml {
namespace {

/// No bool crosses a package's interface.
DType port_type(DType dtype) { return dtype == DType::Bool ? DType::Int32 : dtype; }

pb::ArrayFeature& describe(pb::Feature& feature, const Var& var, const Shape& shape) {
  feature.set_name(var.name);
  pb::ArrayFeature& array = *feature.mutable_type()->mutable_array();
  array.set_data_type(array_type_code(var.dtype));
  array.mutable_shape()->Assign(shape.begin(), shape.end());
  return array;
}

void add_input(Lowerer& to, const std::string& name, const std::string& port,
               const InputShapes& shapes, pb::Description& description) {
  const ValueType type = to.graph.type_of(name);
  if (!type.dtype) fail("is no tensor");
  const DType dtype = program_type(*type.dtype);
  const Shape shape = *type.sizes();
  if (shape.size() > kHighestRank)
    fail("has rank {}, and Core ML stops at {}", shape.size(), kHighestRank);
  // An input has at least one axis.
  const Var input{port, port_type(dtype), shape.empty() ? Shape{1} : shape};
  pb::ArrayFeature& array =
      describe(*description.add_inputs(), input, shape.empty() ? input.shape : shapes.usual);
  for (const Shape& listed : shapes.enumerated)
    array.mutable_enumerated()->add_shapes()->mutable_sizes()->Assign(listed.begin(), listed.end());
  for (size_t axis = 0; unknown_sizes(shape) > 0 && axis < shapes.lowest.size(); ++axis) {
    pb::ArrayFeature::Range& range = *array.mutable_ranged()->add_ranges();
    range.set_lower(shapes.lowest[axis]);
    range.set_upper(shapes.highest[axis]);
  }
  to.add_input(input);
  to.define(name, shape.empty() ? to.reshape(input, shape) : input);
}

void add_output(Lowerer& to, const std::string& name, const std::string& port,
                pb::Description& description) {
  if (const auto dims = to.graph.type_of(name).dims; dims && dims->size() > kHighestRank)
    fail("has rank {}, and Core ML stops at {}", dims->size(), kHighestRank);
  const Var value = to.value(name);
  const Var output = to.cast(value, port_type(value.dtype));
  to.add_output(output, port);
  describe(*description.add_outputs(), {port, output.dtype},
           unknown_sizes(output.shape) == 0 ? output.shape : Shape{});
}

/// Returns the state, for `write_states`.
Var add_state(Lowerer& to, const std::string& name, const std::string& port,
              pb::Description& description) {
  const Shape shape = *to.graph.type_of(name).sizes();
  const Var state{port, DType::Float16, shape.empty() ? Shape{1} : shape};
  pb::Feature& feature = *description.add_states();
  const pb::ArrayFeature array = describe(feature, state, state.shape);
  feature.clear_type();
  *feature.mutable_type()->mutable_state()->mutable_array() = array;
  to.define(name, to.reshape(to.read_state(state), shape));
  return state;
}

std::vector<std::string> port_names(Lowerer& to, const std::vector<std::string>& names,
                                    Package& package) {
  std::vector<std::string> ports;
  for (const std::string& name : names)
    if (ports.emplace_back(to.fresh(name)) != name)
      package.warnings.push_back(fmt::format(
          "\"{}\" is named {} in the package, as Core ML requires", name, ports.back()));
  return ports;
}

/// Rules and reports know a constant by the graph's name, which MIL may not be able to spell. One
/// that the program holds in several forms, as for an LSTM's two directions, is numbered.
void restore_names(const std::map<std::string, std::string>& origins, Package& package) {
  for (Constant& constant : package.constants) {
    const auto found = origins.find(constant.name);
    if (found == origins.end()) continue;
    const std::string& original = found->second;
    const std::string suffix = constant.name.substr(Names().fresh(original).size());
    constant.name = suffix.empty() ? original : numbered_name(original, suffix.substr(1));
  }
}

int version_for(const FormatSettings& settings) {
  const int least = settings.static_functions ? kIos18 : kIos17;
  const int version = settings.target.empty() ? least : parse_target(settings.target);
  if (version < least && settings.static_functions)
    fail("--target {}: --static-functions needs ios18 or later", settings.target);
  if (version < kIos17)
    fail("--target {}: programs are written for ios17 or later", settings.target);
  return version;
}

/// Writes the graph as the only function of an empty package. Returns the graph's name for each
/// constant of the program.
std::map<std::string, std::string> lower_function(Graph source,
                                                  const std::vector<InputShapes>& shapes,
                                                  const std::vector<HeldState>& held,
                                                  const GraphTools& tools, Package& package) {
  LoweringDriver::Prepared prepared =
      LoweringDriver::prepare(std::move(source), find_lowering, tools);
  fold_high_ranks(prepared.graph);
  const Graph& graph = prepared.graph;
  Lowerer to(prepared, package);
  const Body& main = graph.main;
  if (main.outputs.empty() || (main.inputs.empty() && package.version < kIos18))
    fail("a package needs an output and, before iOS 18, an input");
  const std::vector<std::string> inputs = port_names(to, main.inputs, package);
  const std::vector<std::string> outputs = port_names(to, main.outputs, package);
  pb::Description& description = *package.spec->mutable_description();
  std::map<std::string, Var> states;  // by the output that is written to each
  for (size_t i = 0; i < inputs.size(); ++i)
    in_context(fmt::format("input \"{}\"", main.inputs[i]), [&] {
      const auto state = std::ranges::find(held, main.inputs[i], &State::input);
      if (state == held.end())
        return add_input(to, main.inputs[i], inputs[i], shapes[i], description);
      states[state->output] = add_state(to, main.inputs[i], inputs[i], description);
    });
  to.lower_nodes(main);
  to.refusals.throw_if_any("cannot become a Core ML program");
  std::vector<std::pair<Var, Var>> writes;
  for (size_t i = 0; i < outputs.size(); ++i)
    in_context(fmt::format("output \"{}\"", main.outputs[i]), [&] {
      const auto state = states.find(main.outputs[i]);
      if (state == states.end()) return add_output(to, main.outputs[i], outputs[i], description);
      writes.emplace_back(state->second, to.reshape(to.cast(to.value(state->first), DType::Float16),
                                                    state->second.shape));
    });
  to.write_states(writes);
  to.finish();
  refuse_empty_inputs(*package.spec);
  write_metadata(graph.metadata, *package.spec, package.warnings);
  std::map<std::string, std::string> package_names;
  for (size_t i = 0; i < inputs.size(); ++i) package_names[main.inputs[i]] = inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) package_names[main.outputs[i]] = outputs[i];
  record_states_in(*package.spec, graph, held, package_names);
  return to.origins();
}

/// The graph with its inputs at these sizes, and all that follows from them folded.
Graph at_sizes(Graph graph, const std::vector<Shape>& shapes, const GraphTools& tools) {
  // Sizes are inferred through a fused op only in an opset that has it.
  constexpr int64_t kOpsetOfLatestFusion = 24;
  unify_opset(graph);
  graph.opsets[""] = std::max(graph.opset(), kOpsetOfLatestFusion);
  for (size_t i = 0; i < shapes.size(); ++i)
    graph.types[graph.main.inputs[i]].dims = ValueType::of(DType::Float32, shapes[i]).dims;
  simplify(graph, tools);
  return graph;
}

std::map<std::string, std::string> lower_static_functions(const Graph& graph,
                                                          const std::vector<ShapeOption>& options,
                                                          const std::vector<HeldState>& held,
                                                          const GraphTools& tools,
                                                          Package& package) {
  std::map<std::string, std::string> origins;
  for (const StaticShapes& sizes : static_shapes(graph, options, tools, package.warnings)) {
    std::vector<InputShapes> shapes;
    for (const Shape& shape : sizes.inputs) shapes.push_back({shape});
    Package part;
    part.version = package.version;
    origins.merge(in_context(sizes.function, [&] {
      return lower_function(at_sizes(graph, sizes.inputs, tools), shapes, held, tools, part);
    }));
    add_function(package, sizes.function, part);
  }
  share_equal_blobs(package);
  return origins;
}

std::shared_ptr<Model> lower(Graph source, const FormatSettings& settings,
                             const GraphTools& tools) {
  auto package = std::make_shared<Package>();
  package->version = version_for(settings);
  std::vector<HeldState> held;
  if (settings.target.empty() || package->version >= kIos18)
    held = hold_states(source, tools, package->warnings);
  if (!held.empty()) package->version = std::max(package->version, kIos18);
  std::map<std::string, std::string> origins;
  if (settings.static_functions) {
    origins = lower_static_functions(source, settings.shapes, held, tools, *package);
  } else {
    const std::vector<InputShapes> shapes =
        input_shapes(source, settings.shapes, package->version, tools, package->warnings);
    origins = lower_function(std::move(source), shapes, held, tools, *package);
  }
  describe_package(*package);
  restore_names(origins, *package);
  return package;
}

bool supports(const Node& node) {
  const bool has_statistics = node.is("LayerNormalization") && node.outputs.size() > 1;
  return (find_lowering(node) != nullptr || decompose::has_decomposition(node)) && !has_statistics;
}

}  // namespace

Lowering lowering() { return {lower, supports, DType::Float16}; }

}  // namespace snugfit::coreml
