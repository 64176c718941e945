#include "engine/graph_runner.h"

#include <algorithm>

#include "base/cast.h"
#include "engine/walker.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"
#include "graph/passes/retype_as_float32.h"
#include "model/state_record.h"

namespace snugfit {

GraphRunner::GraphRunner(Graph graph, const RunnerRequest& request)
    : graph_(std::move(graph)), stays_loaded_(request.stays_loaded) {
  if (computes_in_bfloat16(graph_)) retype_as_float32(graph_, DType::BFloat16);
  const bool rounds = computes_in_float16(graph_);
  runtime = Session::runtime_name() + (rounds ? ", with fp16 rounding" : "");
  outputs = graph_.main.outputs;
  states = states_among(graph_.states, graph_.main.inputs, outputs);
  for (const std::string& name : graph_.main.inputs) {
    inputs.push_back({name, graph_.type_of(name)});
    if (const auto found = graph_.input_defaults.find(name); found != graph_.input_defaults.end())
      inputs.back().default_value = found->second;
  }
  const bool draws_noise = request.noise_as_inputs && any_node(graph_, [](const Node& node) {
                             return node.op.starts_with("Random");
                           });
  if (rounds || draws_noise) graph_tools().infer_types(graph_);
  if (draws_noise) fix_random_ops(graph_);
  if (rounds) widen_to_float32(graph_, /*round=*/true);
  remove_dead_code(graph_);

  constexpr int64_t kMostValuesAtOnce = int64_t{300} << 20;
  int64_t values = 0;
  for (const auto& [name, tensor] : graph_.constants) values += tensor.count();
  is_large_ = values > kMostValuesAtOnce && !stays_loaded_;
}

Sample GraphRunner::run(const Sample& sample) {
  Sample results;
  if (is_large_) {
    run_all(
        1, [&](size_t) { return sample; },
        [&](size_t, Sample found) { results = std::move(found); });
    return results;
  }
  if (!session_) session_ = std::make_unique<Session>(graph_, Session::Use::Repeatedly);
  const std::vector<Tensor> tensors = session_->run(widened(sample));
  for (size_t i = 0; i < tensors.size(); ++i) results.emplace(outputs[i], tensors[i]);
  return results;
}

void GraphRunner::run_all(size_t count, const std::function<Sample(size_t)>& sample,
                          const std::function<void(size_t, Sample)>& deliver) {
  if (!is_large_) {
    Runner::run_all(count, sample, deliver);
    if (!stays_loaded_) session_.reset();  // another model may need the memory next
    return;
  }
  std::vector<Sample> samples;
  for (size_t i = 0; i < count; ++i) samples.push_back(widened(sample(i)));
  Walker walker(graph_, std::move(samples));
  walker.advance(graph_.main.nodes.size());
  for (size_t i = 0; i < count; ++i) {
    Sample results;
    for (const std::string& name : outputs) results.emplace(name, walker.value(i, name));
    deliver(i, std::move(results));
  }
}

Sample widened(Sample sample) {
  for (auto& [name, tensor] : sample)
    if (tensor.dtype() == DType::Float16) tensor = cast(tensor, DType::Float32);
  return sample;
}

}  // namespace snugfit
