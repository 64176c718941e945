#pragma once

#include <string>
#include <vector>

#include "pipeline/outputs.h"
#include "pipeline/search.h"

/// The stages that take prepared models to written files. Each is in the file of its name.
namespace snugfit {

struct Destination {
  fs::path path;
  bool is_folder = false;
};

/// All of some models under one set of rules, on their way into one file or one folder.
struct Batch {
  Destination destination;
  /// Whether the user asked for whatever has the models' names to be replaced.
  bool replaces_models = false;
  std::vector<fs::path> side_files;  ///< to be copied into the folder
  Choice choice;
  std::string recipe;  ///< the text of the plan, if a search made it
  bool has_widened = false;
  std::vector<fs::path> paths;  ///< one for each model

  fs::path recipe_path() const { return destination.path.string() + ".recipe.toml"; }
};

/// Chooses each weight's scheme, and lays the files out. Whatever can be refused is refused here,
/// before anything is written.
Batch plan_batch(Inputs& inputs, const Destination& destination, const WriteRequest& request,
                 const Monitor& monitor);

/// The path of each model. Throws if any file of the batch would replace one that it must not.
std::vector<fs::path> place_models(const Batch& batch, const Inputs& inputs,
                                   const WriteRequest& request);

/// Fits the weights to the data and writes the files under hidden names. Gives each model as it
/// reads back.
std::vector<ModelPtr> write_batch(const Batch& batch, Inputs& inputs, Outputs& outputs,
                                  std::string_view stage, const WriteRequest& request,
                                  const Monitor& monitor);

/// Runs what was written, if there is something to run it on. Throws if the verdict forbids keeping
/// it.
Verdicts check_batch(const Batch& batch, const std::vector<ModelPtr>& written, Inputs& inputs,
                     const WriteRequest& request, const Monitor& monitor);

WriteResult summarize_batch(const Batch& batch, const Verdicts& verdicts, const Inputs& inputs,
                            const WriteRequest& request);

}  // namespace snugfit
