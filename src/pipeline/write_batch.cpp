#include "base/error.h"
#include "pipeline/batch.h"

namespace snugfit {

std::vector<ModelPtr> write_batch(const Batch& batch, Inputs& inputs, Outputs& outputs,
                                  std::string_view stage, const WriteRequest& request,
                                  const Monitor& monitor) {
  if (batch.destination.is_folder) outputs.make_folder(batch.destination.path);
  std::vector<ModelPtr> written;
  for (size_t i = 0; i < batch.choice.jobs.size(); ++i) {
    const StagedOutput& staged =
        batch.replaces_models ? outputs.stage_named(batch.paths[i]) : outputs.stage(batch.paths[i]);
    if (!request.calibrate.empty()) batch.choice.jobs[i]->calibrate(inputs.float_run(i), monitor);
    written.push_back(batch.choice.jobs[i]->write(
        staged, fmt::format("{} {}", stage, inputs.components[i]), monitor));
  }
  for (const fs::path& file : batch.side_files)
    outputs.stage_copy(file, batch.destination.path / file.filename());
  for (const auto& [name, text] : inputs.sources.made_files)
    outputs.stage(batch.destination.path / name).write(bytes_of(text));
  if (!batch.recipe.empty()) outputs.stage(batch.recipe_path()).write(bytes_of(batch.recipe));
  return written;
}

}  // namespace snugfit
