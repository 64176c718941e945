#include "formats/mnn/lower.h"

#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"
#include "graph/passes/float32_islands.h"
#include "model/graph_model.h"
#include "model/state_record.h"

namespace snugfit::mnn {
namespace {

void require_type(const ValueType& type, Lowerer& lowerer) {
  using enum DType;
  if (!type.dtype && !type.opaque.empty()) fail("only tensors are supported");
  if (type.dims && std::ssize(*type.dims) > kMaxRank)
    fail("MNN's tensors have at most {} axes", kMaxRank);
  constexpr std::array kHeld{Bool,  Int8,   Int16,   Int32,   Int64,
                             UInt8, UInt16, Float16, Float32, Float64};
  if (type.dtype && std::ranges::count(kHeld, *type.dtype) == 0)
    fail("MNN has no {} tensors", *type.dtype);
  if (type.dtype == Float64) lowerer.warnings.insert("MNN computes its float64 values in float32");
}

/// MNN's type for an input or an output.
Type port_type(std::optional<DType> dtype) {
  if (dtype == DType::UInt8) return Type::UInt8;
  return is_float(dtype.value_or(DType::Float32)) ? Type::Float : Type::Int32;
}

void lower_main_graph(Lowerer& lowerer, Net& net) {
  const Graph& graph = lowerer.graph;
  Builder& builder = lowerer.builder;
  for (const auto* ports : {&graph.main.inputs, &graph.main.outputs})
    for (const std::string& name : *ports) builder.reserve_name(name);
  std::map<std::string, TensorId> ports;
  Values arguments;
  for (const std::string& name : graph.main.inputs) {
    const ValueType type = graph.type_of(name);
    try {
      require_type(type, lowerer);
    } catch (const Error& error) {
      lowerer.refusals.add("input", fmt::format("the input \"{}\"", name), error.what());
    }
    const Type stored = port_type(type.dtype);
    const Value input = builder.input(stored, type.sizes());
    builder.name(input, name);
    ports[name] = input.id;
    arguments.push_back(stored == Type::UInt8 ? cast(input, Type::Int32) : input);
  }
  const Values results = lowerer.lower(graph.main, arguments);
  lowerer.refusals.throw_if_any("cannot be converted to MNN");
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = graph.main.outputs[i];
    if (!ports.contains(name)) {
      const Type stored = port_type(graph.type_of(name).dtype);
      Value output = stored == Type::UInt8 ? cast(results[i], stored) : results[i];
      if (builder.is_reserved(builder.name_of(output)))
        output = builder.add(op::kIdentity, {output}, output.is_float);
      builder.name(output, name);
      ports[name] = output.id;
    }
    net.graphs.front().outputs.push_back(ports[name]);
  }
}

bool have_equal_rows(const Constant& a, const Constant& b) {
  const Layout& layout = a.weight_layout();
  if (layout.rows() != b.weight_layout().rows() || layout.columns() != b.weight_layout().columns())
    return false;
  const Matrix first(a.values, layout);
  const Matrix second(b.values, b.weight_layout());
  Matrix::Scratch scratch;
  bool equal = true;
  for (int64_t row = 0; equal && row < layout.rows(); row += first.rows_per_run()) {
    const int64_t end = std::min(row + first.rows_per_run(), layout.rows());
    first.for_each_run(row, end, [&](int64_t, std::span<const float> values) {
      equal = std::ranges::equal(values, second.rows(row, end - row, scratch));
    });
  }
  return equal;
}

/// Lists the constants that ops use, each under a name of its own. A table and the output layer
/// that is tied to it become one.
void collect_constants(std::vector<Constant> all, Lowered& model) {
  std::map<size_t, size_t> places;
  std::set<std::string> names;
  for (Subgraph& graph : model.net.graphs)
    for (const Op& op : graph.ops)
      if (op.rows) places[op.rows->constant];
  size_t table_count = 0;  // they are listed first
  const auto list = [&](size_t index) {
    Constant& constant = all[index];
    for (size_t i = 0; constant.role == Role::Product && i < table_count; ++i) {
      Constant& table = model.constants[i];
      if (!have_equal_rows(table, constant)) continue;
      if (names.insert(constant.name).second) table.aliases.push_back(constant.name);
      return i;
    }
    const std::string wanted = constant.name;
    for (int copy = 2; !names.insert(constant.name).second; ++copy)
      constant.name = fmt::format("{} ({})", wanted, copy);
    model.constants.push_back(constant);
    if (constant.role == Role::Table) ++table_count;
    return model.constants.size() - 1;
  };
  const auto turn = [&](size_t index) {
    return all[index].role == Role::Table ? 0 : all[index].is_weight() ? 1 : 2;
  };
  for (const int now : {0, 1, 2})
    for (auto& [index, place] : places)
      if (turn(index) == now) place = list(index);
  for (Subgraph& graph : model.net.graphs)
    for (Op& op : graph.ops)
      if (op.rows) op.rows->constant = places.at(op.rows->constant);
}

}  // namespace

Lowerer::Lowerer(const Prepared& prepared, Net& net)
    : LoweringDriver(prepared, rule_for), builder(net) {}

void Lowerer::lower_node(const NodeView& view) {
  constexpr size_t kLongestPrefix = 100;
  const Node& node = view.node;
  builder.prefix = node.output().size() > kLongestPrefix ? node.op : node.output();
  for (size_t i = 0; i < node.inputs.size(); ++i)
    if (view.constant(i) == nullptr) require_type(view.type(i), *this);
  for (size_t i = 0; i < node.outputs.size(); ++i) require_type(view.output_type(i), *this);
  rule_for(node)->lower({view, *this, builder});
}

bool Lowerer::stand_in_for(const std::string& name) {
  plain_values[name] = builder.scalar(0, port_type(graph.type_of(name).dtype) == Type::Float);
  return true;
}

Values Lowerer::lower(const Body& body, const Values& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) plain_values[body.inputs[i]] = arguments[i];
  lower_nodes(body);
  Values outputs;
  for (const std::string& name : body.outputs) outputs.push_back(plain(name));
  return outputs;
}

bool supports(const Node& node) {
  return rule_for(node) != nullptr || decompose::has_decomposition(node);
}

std::shared_ptr<Model> lower(Graph source, const FormatSettings& settings,
                             const GraphTools& tools) {
  const LoweringDriver::Prepared prepared =
      LoweringDriver::prepare(std::move(source), rule_for, tools);
  const Graph& graph = prepared.graph;
  if (graph.main.outputs.empty()) fail("has no outputs");
  auto model = std::make_shared<Lowered>();
  Lowerer lowerer(prepared, model->net);
  lower_main_graph(lowerer, model->net);
  for (Subgraph& subgraph : model->net.graphs) subgraph.remove_unused_ops();
  collect_constants(std::move(lowerer.constants), *model);
  model->format = "mnn";
  model->metadata = graph.metadata;
  model->metadata.erase(kKeepFloat32);
  record_states(graph.states, model->metadata);
  model->inputs = ports_of(graph, graph.main.inputs);
  model->outputs = ports_of(graph, graph.main.outputs);
  model->warnings.assign(lowerer.warnings.begin(), lowerer.warnings.end());
  model->has_half_scales = settings.precision == DType::Float16;
  return model;
}

}  // namespace snugfit::mnn
