#include "graph/passes/narrow_to_float16.h"

#include <algorithm>

#include "base/cast.h"
#include "graph/editing.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// Gives each fp32 value a twin of the other type, right where it is made. Each reader takes the
/// one that it needs, and the twins that nobody takes are removed as dead code.
class Narrower {
 public:
  Narrower(Graph& graph, const Float32Islands& islands)
      : graph_(graph), safe_(islands.safe_in_float16), builder_(graph) {}

  void run() {
    narrow_constants();
    narrow_body(graph_.main);
  }

 private:
  struct Twins {
    std::string half;
    std::string single;
  };

  bool wants_half(const Node& node, size_t input) const {
    return safe_.contains(node.output()) && !(node.is("Resize") && input > 0);
  }

  void narrow_constants() {
    const GraphIndex index(graph_);
    for (const auto& [name, tensor] : std::map(graph_.constants)) {
      if (tensor.dtype() != DType::Float32) continue;
      const auto needs_single = [&, &name = name](const Node* user) {
        return !wants_half(*user, std::ranges::find(user->inputs, name) - user->inputs.begin());
      };
      // A weight keeps its name, by which rules know it.
      if (index.is_output(name) || std::ranges::any_of(index.users(name), needs_single))
        twins_[name] = {builder_.constant(name + "/float16", cast(tensor, DType::Float16)), name};
      else
        graph_.constants.at(name) = cast(tensor, DType::Float16);
    }
  }

  std::string retyped(const std::string& name, const char* suffix, DType dtype) {
    std::string twin = builder_.fresh(name + suffix);
    graph_.types[twin] = {dtype, graph_.type_of(name).dims};
    return twin;
  }

  static Node cast_node(const std::string& from, const std::string& to, DType dtype) {
    return {"Cast", {from}, {to}, {{"to", onnx_type_code(dtype)}}};
  }

  void add_half_twin(const std::string& name, std::vector<Node>& casts) {
    if (graph_.type_of(name).dtype != DType::Float32) return;
    twins_[name] = {retyped(name, "/float16", DType::Float16), name};
    casts.push_back(cast_node(name, twins_[name].half, DType::Float16));
  }

  /// The value keeps its name in fp16, unless it leaves the body under that name.
  void narrow_output(std::string& name, bool leaves_body, std::vector<Node>& casts) {
    if (graph_.type_of(name).dtype != DType::Float32) return;
    const Twins twins = leaves_body ? Twins{retyped(name, "/float16", DType::Float16), name}
                                    : Twins{name, retyped(name, "/float32", DType::Float32)};
    graph_.types[twins.half].dtype = DType::Float16;
    twins_[name] = twins;
    casts.push_back(cast_node(twins.half, twins.single, DType::Float32));
    narrowed_.insert(name);
    name = twins.half;
  }

  void narrow_node(Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = twins_.find(node.inputs[i]);
      if (found == twins_.end()) continue;
      // These take either type, so they need no cast.
      const bool half = node.is("Cast") || node.is("Shape") || node.is("Size")
                            ? narrowed_.contains(found->first)
                            : wants_half(node, i);
      node.inputs[i] = half ? found->second.half : found->second.single;
    }
    if (!safe_.contains(node.output()) || graph_.type_of(node.output()).dtype != DType::Float32)
      return;
    if (node.is("Cast")) node.attributes["to"] = onnx_type_code(DType::Float16);
    if (node.is("ConstantOfShape"))
      node.attributes["value"] =
          cast(node.get("value", float_tensor(DType::Float32, {1}, {0})), DType::Float16);
  }

  void narrow_body(Body& body) {
    std::vector<Node> nodes;
    const std::unordered_set<std::string> outputs(body.outputs.begin(), body.outputs.end());
    for (const std::string& input : body.inputs) add_half_twin(input, nodes);
    for (Node& node : body.nodes) {
      for (auto& [key, attribute] : node.attributes)
        if (Body* inner = std::get_if<Body>(&attribute)) narrow_body(*inner);
      narrow_node(node);
      const bool safe = safe_.contains(node.output());
      std::vector<Node> casts;
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        std::string& output = node.outputs[i];
        const bool is_statistic = node.is("LayerNormalization") && i > 0;  // always fp32
        safe && !is_statistic ? narrow_output(output, outputs.contains(output), casts)
                              : add_half_twin(output, casts);
      }
      nodes.push_back(std::move(node));
      std::ranges::move(casts, std::back_inserter(nodes));
    }
    body.nodes = std::move(nodes);
    for (std::string& output : body.outputs)  // which a nested body may take from around it
      if (const auto found = twins_.find(output); found != twins_.end())
        output = found->second.single;
  }

  Graph& graph_;
  const std::unordered_set<std::string>& safe_;
  GraphBuilder builder_;
  std::unordered_map<std::string, Twins> twins_;
  std::unordered_set<std::string> narrowed_;
};

}  // namespace

void narrow_to_float16(Graph& graph, const Float32Islands& islands) {
  Narrower(graph, islands).run();
  remove_dead_code(graph);
  check_graph(graph);
}

}  // namespace snugfit
