#pragma once

#include <string>
#include <vector>

#include "api/outputs.h"
#include "api/search.h"

namespace snugfit {

/// All of some inputs under one set of rules, into one file or one folder. Whatever can be refused
/// is refused by the constructor, before anything is written.
class Batch {
 public:
  enum class Into : uint8_t { File, Folder };

  Batch(Inputs& inputs, const fs::path& output, Into into, PlanRequest request,
        const Options& options, const Monitor& monitor);

  void write(Outputs& outputs, std::string_view stage);
  WriteResult result() const;

 private:
  void plan_jobs(PlanRequest& request);
  void keep_recipe(const PlanRequest& request);
  /// With data and no scheme, weights are widened until the outputs pass.
  bool may_widen(const PlanRequest& request) const;
  void place_outputs();
  /// Whether the user asked for whatever has the models' names to be replaced.
  bool models_are_named() const { return into_ == Into::File || options_.in_place; }
  /// Runs what was written, if the options give something to run it on.
  void check(const std::vector<ModelPtr>& written);
  std::optional<VerifyResult> verdict_on(const Group& group) const;
  void require_effect(const PlanRequest& request) const;
  fs::path recipe_path() const { return output_.string() + ".recipe.toml"; }
  void require_size(const std::string& max_size) const;

  Inputs& inputs_;
  fs::path output_;
  Into into_;
  const Options& options_;
  const Monitor& monitor_;
  bool is_as_asked_;  // the user chose the schemes or the size, so a failing verdict does not
                      // refuse it
  bool has_widened_ = false;
  Choice choice_;
  std::string recipe_;  // of a search
  std::vector<fs::path> paths_;
  std::vector<fs::path> side_files_;
};

PlanRequest plan_request(const Options& options, bool compress);

}  // namespace snugfit
