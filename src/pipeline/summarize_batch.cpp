#include <algorithm>

#include "base/error.h"
#include "pipeline/batch.h"

namespace snugfit {
namespace {

std::vector<std::string> warnings_about(const Batch& batch, const Verdicts& verdicts,
                                        const WriteRequest& request) {
  std::vector<std::string> warnings;
  if (request.budget_bytes && !request.has_data())
    warnings.emplace_back(
        "with no --calibrate or --inputs, schemes were chosen by weight error, not by their effect "
        "on the outputs");
  if (batch.has_widened)
    warnings.emplace_back(
        "int8 failed on these inputs, so the weights that matter most were widened");
  for (const auto& [group, result] : verdicts) {
    if (result.verdict == Verdict::NothingShown)
      warnings.push_back(fmt::format("the inputs show nothing of {}", result.candidate));
    if (result.verdict == Verdict::Failed)
      warnings.push_back(
          fmt::format("{} would fail verification: {}", result.candidate, result.failures.front()));
  }
  return warnings;
}

/// A folder needs the latest release that any of its models needs.
void state_minimum_versions(const Jobs& jobs, WriteResult& folder) {
  Version os_before;
  Version os;
  Version runtime;
  for (const auto& job : jobs) {
    os_before = std::max(os_before, job->minimum_os_before());
    os = std::max(os, job->draft().minimum_os);
    runtime = std::max(runtime, job->draft().minimum_runtime);
  }
  folder.minimum_os_before = os_before.name;
  folder.minimum_os = os.name;
  folder.minimum_runtime = runtime.name;
}

}  // namespace

WriteResult summarize_batch(const Batch& batch, const Verdicts& verdicts, const Inputs& inputs,
                            const WriteRequest& request) {
  WriteResult folder{.output = batch.destination.path,
                     .dry_run = request.dry_run,
                     .warnings = inputs.sources.warnings};
  for (size_t i = 0; i < batch.choice.jobs.size(); ++i) {
    folder.models.push_back(batch.choice.jobs[i]->result(batch.paths[i]));
    folder.models.back().dry_run = request.dry_run;
    if (verdicts.contains({i})) folder.models.back().comparison = verdicts.at({i});
  }
  WriteResult& whole = !batch.destination.is_folder ? folder.models.front() : folder;
  if (!batch.recipe.empty() && !request.dry_run) whole.recipe = batch.recipe_path();
  std::ranges::move(warnings_about(batch, verdicts, request), std::back_inserter(whole.warnings));
  if (!batch.destination.is_folder) return std::move(whole);
  for (const auto& [group, verdict] : verdicts)
    if (group.size() > 1) folder.comparison = verdict;
  add_up_models(folder);
  state_minimum_versions(batch.choice.jobs, folder);
  folder.input = fs::path(folder.models.front().input).parent_path();
  for (const fs::path& file : batch.side_files) {
    folder.side_files.push_back(file.filename());
    folder.bytes_before += size_on_disk(file);
    folder.bytes_after += size_on_disk(file);
  }
  for (const auto& [name, text] : inputs.sources.made_files) {
    folder.side_files.push_back(name);
    folder.bytes_after += std::ssize(text);
  }
  return folder;
}

}  // namespace snugfit
