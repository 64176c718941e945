#include "graph/graph.h"

#include <algorithm>
#include <unordered_set>

#include "base/cast.h"
#include "base/error.h"

namespace snugfit {
namespace {

const std::string& name_at(const std::vector<std::string>& names, size_t index) {
  static const std::string kLeftOut;
  return index < names.size() ? names[index] : kLeftOut;
}

void check_body(const Graph& graph, const Body& body,
                std::unordered_set<std::string_view>& visible) {
  std::vector<std::string_view> own;
  const auto define = [&](const std::string& name) {
    if (name.empty()) return;
    if (graph.constants.contains(name) || !visible.insert(name).second)
      fail("its graph defines \"{}\" twice", name);
    own.push_back(name);
  };
  const auto read = [&](const std::string& name, const Node* reader) {
    if (!name.empty() && !visible.contains(name) && !graph.constants.contains(name))
      fail("{} needs \"{}\", which nothing before it defines",
           reader != nullptr ? reader->label() : "an output", name);
  };
  std::ranges::for_each(body.inputs, define);
  for (const Node& node : body.nodes) {
    for (const std::string& input : node.inputs) read(input, &node);
    for (const auto& [key, attribute] : node.attributes)
      if (const Body* inner = std::get_if<Body>(&attribute)) check_body(graph, *inner, visible);
    std::ranges::for_each(node.outputs, define);
  }
  for (const std::string& output : body.outputs) read(output, nullptr);
  for (const std::string_view name : own) visible.erase(name);
}

}  // namespace

ValueType ValueType::of(DType dtype, const Shape& shape) {
  std::vector<Dim> dims;
  for (const int64_t size : shape) dims.push_back({std::max<int64_t>(size, -1)});
  return {dtype, std::move(dims)};
}

std::optional<Shape> ValueType::sizes() const {
  if (!dims) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *dims) shape.push_back(dim.is_known() ? dim.size : -1);
  return shape;
}

std::optional<Shape> ValueType::static_shape() const {
  return dims && std::ranges::all_of(*dims, &Dim::is_known) ? sizes() : std::nullopt;
}

const std::string& Node::input(size_t index) const { return name_at(inputs, index); }
const std::string& Node::output(size_t index) const { return name_at(outputs, index); }

std::string Node::label() const {
  return fmt::format("{}{}{} \"{}\"", domain, domain.empty() ? "" : ".", op,
                     name.empty() ? output() : name);
}

void Node::refuse_attribute(const std::string& key) const {
  fail("{} has an attribute \"{}\" of the wrong kind", label(), key);
}

const Tensor* Graph::constant(const std::string& name) const {
  const auto found = constants.find(name);
  return found != constants.end() ? &found->second : nullptr;
}

ValueType Graph::type_of(const std::string& name) const {
  if (const Tensor* tensor = constant(name)) return ValueType::of(tensor->dtype(), tensor->shape());
  const auto found = types.find(name);
  return found != types.end() ? found->second : ValueType{};
}

std::optional<Shape> Graph::integers(const Node& node, const std::string& attribute,
                                     size_t input) const {
  if (const Shape* values = node.find<Shape>(attribute)) return *values;
  if (const Tensor* tensor = constant(node.input(input))) return to_integers(*tensor);
  return std::nullopt;
}

std::optional<float> Graph::scalar(const std::string& name) const {
  const Tensor* tensor = constant(name);
  if (tensor == nullptr || tensor->count() != 1 || !is_numeric(tensor->dtype()))
    return std::nullopt;
  return FloatReader(is_float(tensor->dtype()) ? *tensor : cast(*tensor, DType::Float32)).at(0);
}

void for_each_body(Body& body, const std::function<void(Body&)>& visit) {
  for (Node& node : body.nodes)
    for (auto& [key, attribute] : node.attributes)
      if (Body* inner = std::get_if<Body>(&attribute)) for_each_body(*inner, visit);
  visit(body);
}

void for_each_node(const Body& body, const std::function<void(const Node&)>& visit) {
  for (const Node& node : body.nodes) {
    visit(node);
    for (const auto& [key, attribute] : node.attributes)
      if (const Body* inner = std::get_if<Body>(&attribute)) for_each_node(*inner, visit);
  }
}

std::vector<std::string> names_read_by(const Node& node) {
  std::vector<std::string> names = node.inputs;
  for (const auto& [key, attribute] : node.attributes) {
    const Body* body = std::get_if<Body>(&attribute);
    if (body == nullptr) continue;
    names.insert(names.end(), body->outputs.begin(), body->outputs.end());
    for (const Node& inner : body->nodes)
      std::ranges::move(names_read_by(inner), std::back_inserter(names));
  }
  std::erase(names, "");
  return names;
}

void check_graph(const Graph& graph) {
  std::unordered_set<std::string_view> visible;
  check_body(graph, graph.main, visible);
}

}  // namespace snugfit
