#include "formats/mnn/lower.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/mnn/lowering/rules.h"
#include "graph/op_kinds.h"
#include "graph/passes/expand_einsum.h"
#include "graph/passes/float32_islands.h"
#include "graph/passes/passes.h"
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

bool gives_no_negatives(const Site& site) {
  const Node& node = site.node;
  if (is_any(node, {"Shape", "Size", "NonZero", "ArgMax", "ArgMin"})) return true;
  const std::optional<DType> dtype = site.output_type().dtype;
  if (dtype != DType::Int64 && dtype != DType::Int32) return false;
  const auto all = [&](size_t first) {
    for (size_t i = first; i < node.inputs.size(); ++i)
      if (!site.is_never_negative(i)) return false;
    return true;
  };
  if (is_any(node, {"Add", "Concat", "Div", "Max", "Min", "Mod", "Mul", "Range"}) && all(0))
    return true;
  if (node.is("Where")) return all(1);
  if (node.is("Range")) return site.is_never_negative(0) && site.is_never_negative(2);
  if (node.is("Mod")) return !site.flag("fmod") && all(1);
  return is_any(node, {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice",
                       "Squeeze", "Tile", "Transpose", "Unsqueeze"}) &&
         site.is_never_negative(0);
}

void lower_node(const Site& site) {
  const Node& node = site.node;
  const Rule* rule = rule_for(node);
  if (rule == nullptr) fail("not supported");
  const std::vector<std::string_view> known = split(rule->attributes, ' ');
  for (const auto& [key, value] : node.attributes)
    if (std::ranges::count(known, key) == 0) fail("its attribute \"{}\" is not supported", key);
  for (size_t i = 0; i < node.inputs.size(); ++i)
    if (site.constant(i) == nullptr) require_type(site.type(i), site.lowerer);
  for (size_t i = 0; i < node.outputs.size(); ++i) require_type(site.output_type(i), site.lowerer);
  rule->lower(site);
  if (gives_no_negatives(site)) site.lowerer.never_negative.insert(node.output());
}

void require_no_refusals(const Lowerer& lowerer) {
  constexpr size_t kShown = 5;
  std::string lines;
  for (const auto& [reason, nodes] : lowerer.refusals) {
    const auto shown = std::span(nodes).first(std::min(nodes.size(), kShown));
    lines +=
        fmt::format("\n  {}{}: {}", fmt::join(shown, ", "),
                    nodes.size() > kShown ? fmt::format(" and {} more", nodes.size() - kShown) : "",
                    reason.substr(reason.find('\n') + 1));
  }
  if (!lines.empty()) fail("cannot be converted to MNN:{}", lines);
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
      lowerer.refusals[error.what()].push_back(fmt::format("the input \"{}\"", name));
    }
    const Type stored = port_type(type.dtype);
    const Value input = builder.input(stored, type.sizes());
    builder.name(input, name);
    ports[name] = input.id;
    arguments.push_back(stored == Type::UInt8 ? cast(input, Type::Int32) : input);
  }
  const Values results = lowerer.lower(graph.main, arguments);
  require_no_refusals(lowerer);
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
  for (Subgraph& graph : model.net.graphs) {
    for (Op& op : graph.ops) {
      if (op.rows) op.rows->constant = places.at(op.rows->constant);
      if (op.follows_weight) op.follows_weight = places.at(*op.follows_weight);
    }
  }
}

}  // namespace

Values Lowerer::lower(const Body& body, const Values& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) plain_values[body.inputs[i]] = arguments[i];
  const auto stand_in = [&](const std::string& name) {
    return builder.scalar(0, port_type(graph.type_of(name).dtype) == Type::Float);
  };
  for (const Node& node : body.nodes) {
    throw_if_interrupted();
    constexpr size_t kLongestPrefix = 100;
    builder.prefix = node.output().size() > kLongestPrefix ? node.op : node.output();
    try {
      lower_node({*this, node});
    } catch (const Error& error) {
      // Each kind of op gets a line, however many others share its reason.
      refusals[fmt::format("{}\n{}", printable(node.op), error.what())].push_back(node.label());
      for (const std::string& output : node.outputs)
        if (!output.empty()) plain_values[output] = stand_in(output);
    }
  }
  Values outputs;
  for (const std::string& name : body.outputs) outputs.push_back(plain(name));
  return outputs;
}

bool supports(const Node& node) { return rule_for(node) != nullptr; }

std::shared_ptr<Model> lower(Graph graph, const FormatSettings& settings, const GraphTools& tools) {
  if (expand_einsum(graph)) {
    tools.infer_types(graph);
    while (fold_constants(graph, tools)) remove_dead_code(graph);
  }
  if (graph.main.outputs.empty()) fail("has no outputs");
  auto model = std::make_shared<Lowered>();
  Lowerer lowerer(graph, model->net);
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
