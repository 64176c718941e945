#include "api/chain.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "graph/editing.h"
#include "model/graph_model.h"
#include "verify/carry.h"

namespace snugfit {
namespace {

bool has_shape_of(const Port& a, const Port& b) {
  return std::ranges::equal(a.shape, b.shape, [](const std::string& x, const std::string& y) {
    return x == y || !parse_integer(x) || !parse_integer(y);
  });
}

std::optional<Chain> link(const std::vector<ModelPtr>& models, size_t first, size_t second) {
  Chain chain{first, second};
  const std::vector<Port>& outputs = models[first]->outputs;
  for (const Port& input : models[second]->inputs) {
    auto output = std::ranges::find(outputs, input.name, &Port::name);
    if (output == outputs.end() && input.shape.size() > 1)
      output = std::ranges::find_if(outputs,
                                    [&](const Port& port) { return has_shape_of(port, input); });
    if (output == outputs.end()) return std::nullopt;
    chain.output_for_input[input.name] = output->name;
  }
  return chain.output_for_input.empty() ? std::nullopt : std::optional(chain);
}

/// Puts `prefix` before every name but those in `kept`.
void add_prefix(Graph& graph, const std::string& prefix, const std::vector<std::string>& kept) {
  const auto rename = [&](std::string& name) {
    if (!name.empty() && std::ranges::count(kept, name) == 0) name.insert(0, prefix);
  };
  const auto rename_keys = [&](auto& map) {
    for (auto old = std::exchange(map, {}); !old.empty();) {
      auto entry = old.extract(old.begin());
      rename(entry.key());
      map.insert(std::move(entry));
    }
  };
  for_each_body(graph.main, [&](Body& body) {
    std::ranges::for_each(body.inputs, rename);
    std::ranges::for_each(body.outputs, rename);
    for (Node& node : body.nodes) {
      std::ranges::for_each(node.inputs, rename);
      std::ranges::for_each(node.outputs, rename);
    }
  });
  rename_keys(graph.constants);
  rename_keys(graph.types);
}

}  // namespace

std::optional<Chain> Chain::find(const std::vector<ModelPtr>& models, const fs::path& data) {
  if (models.size() != 2 || data.empty()) return std::nullopt;
  const std::vector<std::string> given = array_names(data);
  for (const size_t first : {0, 1}) {
    const auto is_given = [&](const Port& input) {
      return std::ranges::count(given, input.name) > 0;
    };
    if (std::optional<Chain> chain = link(models, first, 1 - first);
        chain && !std::ranges::all_of(models[1 - first]->inputs, is_given))
      return chain;
  }
  return std::nullopt;
}

ModelPtr Chain::joined(const std::vector<ModelPtr>& models) const {
  Graph graph = models[first]->runnable();
  Graph rest = models[second]->runnable();
  if (graph.opset() != rest.opset())
    fail("{} and {} are of different opsets, so they cannot be run as one",
         models[first]->path.string(), models[second]->path.string());
  add_prefix(graph, "first/", graph.main.inputs);
  add_prefix(rest, "second/", rest.main.outputs);
  for (const auto& [input, output] : output_for_input)
    graph.main.nodes.push_back(
        {"Cast",
         {"first/" + output},
         {"second/" + input},
         {{"to", onnx_type_code(rest.type_of("second/" + input).dtype.value_or(DType::Float32))}}});
  std::erase_if(graph.main.outputs, [&](const std::string& name) {
    return !is_integer(graph.type_of(name).dtype.value_or(DType::Float32));
  });
  graph.main.outputs.insert(graph.main.outputs.begin(), rest.main.outputs.begin(),
                            rest.main.outputs.end());
  std::ranges::move(rest.main.nodes, std::back_inserter(graph.main.nodes));
  graph.constants.merge(rest.constants);
  graph.types.merge(rest.types);
  graph.opsets.merge(rest.opsets);
  check_graph(graph);
  auto model = std::make_shared<GraphModel>(std::move(graph));
  model->format = models[first]->format;
  model->path = models[first]->path;
  model->constants = models[first]->constants;  // as they are stored
  return model;
}

Samples Chain::passed_on(const Model& first_model, const Samples& samples) const {
  Samples passed{.names = samples.names, .origin = samples.origin};
  run_samples(*runners_for(first_model, {.noise_as_inputs = true}).front(), samples, {},
              [&](size_t, const Sample& outputs) {
                Sample& sample = passed.samples.emplace_back();
                for (const auto& [input, output] : output_for_input)
                  sample.emplace(input, passed.spool.keep(outputs.at(output)));
              });
  return passed;
}

}  // namespace snugfit
