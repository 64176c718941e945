#include "engine/runner.h"

#include "engine/apple_runner.h"
#include "engine/mnn_runner.h"
#include "engine/sample_failure.h"
#include "engine/session.h"
#include "engine/sized_runner.h"
#include "formats/coreml/functions.h"
#include "formats/formats.h"
#include "formats/onnx/libonnx.h"

namespace snugfit {

void Runner::run_all(size_t count, const std::function<Sample(size_t)>& inputs,
                     const std::function<void(size_t, Sample)>& deliver) {
  for (size_t i = 0; i < count; ++i) {
    const Sample sample = inputs(i);
    deliver(i, for_sample(i, [&] { return run(sample); }));
  }
}

std::vector<std::unique_ptr<Runner>> runners_for(const Model& model, const RunnerRequest& request) {
  if (const auto* file = dynamic_cast<const mnn::File*>(&model)) return mnn_runners(*file, request);
  std::vector<std::unique_ptr<Runner>> runners;
  if (coreml::runs_in_core_ml(model)) {
    runners.push_back(apple_runner(model));
    return runners;
  }
  runners.push_back(graph_runner_for(model, request));
  if (const Format* format = format_of(model);
      format != nullptr && !format->emulated_runtime.empty())
    runners.back()->runtime =
        fmt::format("an emulation of {} on {}", format->emulated_runtime, runners.back()->runtime);
  return runners;
}

const GraphTools& graph_tools() {
  static const GraphTools tools{
      .infer_types = onnx_format::infer_types,
      .evaluate = [](const Graph& graph) { return Session(graph, Session::Use::Once).run({}); },
      .expand_definitions = onnx_format::expand_definitions,
  };
  return tools;
}

}  // namespace snugfit
