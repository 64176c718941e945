#include "api/run.h"

#include <algorithm>

#include "api/built_models.h"
#include "api/command.h"
#include "api/conversion.h"
#include "api/formats.h"
#include "api/outputs.h"
#include "engine/spool.h"
#include "model/checkpoint.h"
#include "verify/carry.h"
#include "verify/samples.h"
#include "verify/synthetic_samples.h"

namespace snugfit {
namespace {

std::unique_ptr<Runner> runner_for(std::shared_ptr<Model> stored, const Options& options) {
  const ModelPtr model =
      built_whole({.models = {Source{std::move(stored)}}}, options).models[0].model;
  return in_context(model->path.native(), [&] {
    return std::move(
        runners_for(*with_input_shapes(as_runnable(model, options), options), {}).front());
  });
}

void write_npz(const std::vector<NamedTensor>& arrays, const StagedOutput& output) {
  auto model = std::make_shared<Model>();
  for (const auto& [name, tensor] : arrays)
    model->constants.push_back(checkpoint_constant(name, tensor));
  const std::vector<Assignment> kept(arrays.size());
  writable_format("npz").writer(model, {})->lay_out(kept).write(output, {});
}

}  // namespace

std::vector<NamedTensor> run_arrays(const fs::path& path, const Sample& inputs,
                                    const Options& options) {
  const std::unique_ptr<Runner> runner = runner_for(open_model(path, options), options);
  std::vector<NamedTensor> arrays;
  run_samples(*runner, {{inputs}, {"inputs"}}, options.carry, [&](size_t, const Sample& outputs) {
    for (const std::string& name : runner->outputs) arrays.push_back({name, outputs.at(name)});
  });
  return arrays;
}

RunResult run(const fs::path& path, const fs::path& output, const Options& options,
              const Monitor& monitor) {
  return run_command(options, monitor, [&] {
    const std::shared_ptr<Model> model = open_model(path, options);
    if (!output.empty() && extension_of(output) != ".npz")
      fail("{}: outputs are written as an .npz", output.string());
    std::vector<fs::path> read = model->files;
    if (!options.inputs.empty() && !fs::is_directory(options.inputs))
      read.emplace_back(options.inputs);
    Outputs outputs;
    if (!output.empty()) require_replaceable(output, {}, read, options.in_place);
    const StagedOutput* staged = output.empty() ? nullptr : &outputs.stage(output);

    const std::unique_ptr<Runner> runner = runner_for(model, options);
    RunResult result{.model = model->path,
                     .output = output,
                     .runtime = runner->runtime,
                     .warnings = model->warnings};
    const Samples samples = options.inputs.empty()
                                ? synthetic_samples(*runner, options.carry, result.warnings)
                                : read_samples(options.inputs, runner->inputs, model->path);
    result.inputs = samples.origin;
    result.samples = std::ssize(samples.samples);
    Spool spool;
    std::vector<NamedTensor> arrays;
    in_context(result.model, [&] {
      run_samples(*runner, samples, options.carry, [&](size_t i, const Sample& values) {
        const std::string& sample = samples.names[i];
        const std::string prefix = result.samples == 1 ? ""
                                                       : (sample.ends_with(']') || samples.synthetic
                                                              ? fmt::to_string(i)
                                                              : fs::path(sample).stem().string()) +
                                                             "/";
        for (const std::string& name : runner->outputs)
          arrays.push_back({prefix + name, spool.keep(values.at(name))});
        if (monitor.progress)
          monitor.progress("running", static_cast<int64_t>(i) + 1, result.samples);
      });
    });
    for (const auto& [name, tensor] : arrays) {
      Port& port = result.arrays.emplace_back(Port{name, std::string(name_of(tensor.dtype()))});
      for (const int64_t size : tensor.shape()) port.shape.push_back(fmt::to_string(size));
    }
    if (staged != nullptr) write_npz(arrays, *staged);
    outputs.commit();
    return result;
  });
}

}  // namespace snugfit
