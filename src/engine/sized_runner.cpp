#include "engine/sized_runner.h"

#include <algorithm>

#include "base/error.h"
#include "engine/graph_runner.h"
#include "formats/coreml/functions.h"

namespace snugfit {
namespace {

bool takes(const Graph& graph, const Sample& sample) {
  return std::ranges::all_of(sample, [&](const auto& entry) {
    const std::optional<Shape> sizes = graph.type_of(entry.first).sizes();
    return !sizes || std::ranges::equal(
                         *sizes, entry.second.shape(),
                         [](int64_t size, int64_t given) { return size < 0 || size == given; });
  });
}

}  // namespace

SizedRunner::SizedRunner(std::vector<Graph> graphs, const RunnerRequest& request)
    : graphs_(std::move(graphs)),
      request_(request),
      loaded_(std::make_unique<GraphRunner>(graphs_.front(), request)) {
  runtime = loaded_->runtime;
  inputs = loaded_->inputs;
  outputs = loaded_->outputs;
  states = loaded_->states;
  for (TypedName& input : inputs) {
    for (const Graph& graph : graphs_) {
      const auto dims = graph.type_of(input.name).dims;
      auto& common = input.type.dims;
      if (!dims || (common && common->size() != dims->size())) common.reset();
      for (size_t axis = 0; common && axis < common->size(); ++axis)
        if ((*common)[axis] != (*dims)[axis]) (*common)[axis] = Dim();
    }
  }
}

Sample SizedRunner::run(const Sample& sample) {
  const auto found =
      std::ranges::find_if(graphs_, [&](const Graph& graph) { return takes(graph, sample); });
  if (found == graphs_.end()) {
    std::vector<std::string> shapes;
    for (const auto& [name, tensor] : sample)
      shapes.push_back(fmt::format("{}={}", name, shape_text(tensor.shape())));
    fail("none of its {} functions takes {}; pass --inputs of their sizes", graphs_.size(),
         fmt::join(shapes, ", "));
  }
  return load(found - graphs_.begin()).run(sample);
}

Runner& SizedRunner::load(size_t index) {
  if (index != loaded_index_) loaded_ = std::make_unique<GraphRunner>(graphs_[index], request_);
  loaded_index_ = index;
  return *loaded_;
}

std::unique_ptr<Runner> graph_runner_for(const Model& model, const RunnerRequest& request) {
  if (std::vector<Graph> sized = coreml::lift_sized_functions(model); sized.size() > 1)
    return std::make_unique<SizedRunner>(std::move(sized), request);
  return std::make_unique<GraphRunner>(model.runnable(), request);
}

}  // namespace snugfit
