#include <algorithm>

#include "base/error.h"
#include "base/own_files.h"
#include "data/carry.h"
#include "data/samples.h"
#include "data/synthetic_samples.h"
#include "engine/spool.h"
#include "formats/numpy/numpy.h"
#include "model/checkpoint.h"
#include "pipeline/built_models.h"
#include "pipeline/commands.h"
#include "pipeline/conversion.h"
#include "pipeline/outputs.h"
#include "pipeline/protected_files.h"

namespace snugfit {
namespace {

std::unique_ptr<Runner> runner_for(std::shared_ptr<Model> stored, const RunRequest& request) {
  const ModelPtr model =
      built_whole({.models = {Source{std::move(stored)}}}, request).models[0].model;
  return in_context(model->path.native(), [&] {
    return std::move(
        runners_for(*with_input_shapes(as_runnable(model, request), request), {}).front());
  });
}

/// Whether snugfit wrote the file, and all its arrays are named after this runner's outputs.
bool is_result_of(const Runner& runner, const fs::path& file) {
  if (!fs::is_regular_file(file) || !is_own(file)) return false;
  return std::ranges::all_of(numpy::read_npz(file), [&](const NamedTensor& array) {
    return std::ranges::any_of(runner.outputs, [&](const std::string& output) {
      return array.name == output || array.name.ends_with("/" + output);
    });
  });
}

void write_npz(const std::vector<NamedTensor>& arrays, const StagedOutput& output) {
  auto model = std::make_shared<Model>();
  for (const auto& [name, tensor] : arrays)
    model->constants.push_back(checkpoint_constant(name, tensor));
  const std::vector<Assignment> kept(arrays.size());
  numpy::npz_format().writer(model, {})->lay_out(kept).write(output, {});
}

}  // namespace

std::vector<NamedTensor> run_arrays(const fs::path& path, const Sample& inputs,
                                    const RunRequest& request) {
  const std::unique_ptr<Runner> runner = runner_for(open_model(path, request), request);
  std::vector<NamedTensor> arrays;
  run_samples(*runner, {{inputs}, {"inputs"}}, request.carry, [&](size_t, const Sample& outputs) {
    for (const std::string& name : runner->outputs) arrays.push_back({name, outputs.at(name)});
  });
  return arrays;
}

RunResult run_model(const fs::path& path, const fs::path& output, const RunRequest& request,
                    const Monitor& monitor) {
  const std::shared_ptr<Model> model = open_model(path, request);
  if (!output.empty() && extension_of(output) != ".npz")
    fail("{}: outputs are written as an .npz", output.string());
  if (output.empty() && request.in_place) fail("--in-place does nothing without -o");
  const std::unique_ptr<Runner> runner = runner_for(model, request);
  // A result that was written among its samples is no sample when the command runs again.
  const bool is_repeated = fs::is_directory(request.inputs) && is_result_of(*runner, output);
  std::vector<fs::path> read =
      is_repeated ? std::vector<fs::path>() : files_within({request.inputs});
  read.insert(read.end(), model->files.begin(), model->files.end());
  Outputs outputs;
  if (!output.empty()) require_replaceable(output, {}, read, request.in_place);
  const StagedOutput* staged = output.empty() ? nullptr : &outputs.stage_named(output);

  RunResult result{.model = model->path,
                   .output = output,
                   .runtime = runner->runtime,
                   .warnings = model->warnings};
  const Samples samples = request.inputs.empty()
                              ? synthetic_samples(*runner, request.carry, result.warnings)
                              : read_samples(request.inputs, runner->inputs, model->path,
                                             /*splits_batches=*/false, is_repeated ? output : "");
  result.inputs = samples.origin;
  result.samples = std::ssize(samples.samples);
  Spool spool;
  std::vector<NamedTensor> arrays;
  in_context(result.model, [&] {
    run_samples(*runner, samples, request.carry, [&](size_t i, const Sample& values) {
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
}

}  // namespace snugfit
