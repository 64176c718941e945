#include "api/verify.h"

#include <algorithm>

#include "api/built_models.h"
#include "api/chain.h"
#include "api/command.h"
#include "api/conversion.h"
#include "api/option_checks.h"
#include "api/outputs.h"
#include "verify/compare.h"
#include "verify/exhaustive.h"

namespace snugfit {
namespace {

/// Files or models by stem.
template <typename Value>
using ByStem = std::map<std::string, Value>;

ByStem<ModelPtr> models_by_stem(const Sources& sources) {
  ByStem<ModelPtr> models;
  for (const Source& source : sources.models)
    if (!models.emplace(source.stem, source.model).second)
      fail("{}: another model there is also named {}", source.model->path.string(), source.stem);
  return models;
}

ByStem<fs::path> tables_by_stem(const fs::path& folder) {
  ByStem<fs::path> tables;
  for (const fs::path& entry : folder_entries(folder))
    if (extension_of(entry) == ".npz") tables[entry.stem()] = entry;
  if (tables.empty()) fail("{}: holds no .npz tables", folder.string());
  return tables;
}

/// Checks each model against its like-named reference. One without the other is a failure.
template <typename Reference, typename Check>
VerifyResult check_pairs(const ByStem<Reference>& references, const ByStem<ModelPtr>& models,
                         const Check& check) {
  VerifyResult all{.kind = "folder"};
  for (const auto& [stem, reference] : references)
    if (!models.contains(stem)) all.failures.push_back(fmt::format("{} has no model", stem));
  for (const auto& [stem, model] : models) {
    all.bytes += model->size_bytes();
    if (!references.contains(stem)) {
      all.failures.push_back(fmt::format("{} has nothing to be checked against", stem));
      continue;
    }
    const VerifyResult& unit = all.units.emplace_back(check(references.at(stem), model));
    all.cases += unit.cases;
    all.wrong_cases += unit.wrong_cases;
    all.error = std::max(all.error, unit.error);
    all.runtime = unit.runtime;
    all.passed_units += unit.passed ? 1 : 0;
    if (unit.smallest_logit)
      all.smallest_logit =
          std::min(*unit.smallest_logit, all.smallest_logit.value_or(*unit.smallest_logit));
    if (!unit.passed) all.failures.push_back(fmt::format("{}: {}", stem, unit.failures.front()));
  }
  all.whole_domain = std::ranges::all_of(all.units, &VerifyResult::whole_domain);
  all.passed = all.failures.empty();
  return all;
}

ModelPtr ready_to_run(const ModelPtr& model, const Options& options) {
  return in_context(model->path.native(),
                    [&] { return with_input_shapes(as_runnable(model, options), options); });
}

VerifyResult verify_pair(const ModelPtr& stored_reference, const ModelPtr& stored_candidate,
                         const Options& options, const Monitor& monitor) {
  const ModelPtr reference = ready_to_run(stored_reference, options);
  const ModelPtr candidate = as_runnable(stored_candidate, options);
  const double max_error =
      options.max_error.value_or(default_max_error(*stored_reference, *stored_candidate));
  const bool can_run = reference->has_graph() || candidate->has_graph() || !options.inputs.empty();
  VerifyResult result =
      options.exhaustive
          ? compare_exhaustively(*reference, *ready_to_run(stored_candidate, options), monitor)
      : can_run ? compare_outputs(*reference, *candidate, max_error, nullptr, options, monitor)
                : compare_weights(*reference, *candidate, max_error);
  result.bytes = stored_candidate->size_bytes();
  for (const ModelPtr& model : {reference, candidate})
    result.warnings.insert(result.warnings.end(), model->warnings.begin(), model->warnings.end());
  return result;
}

fs::path table_for(const std::string& stem, const Options& options) {
  const fs::path truth = named_path(options.truth);
  return fs::is_directory(truth) ? truth / (stem + ".npz") : truth;
}

/// Folders are paired by stem; but two models that feed one another are run as one.
VerifyResult verify_folders(const Sources& references, const Sources& candidates,
                            const Options& options, const Monitor& monitor) {
  const ByStem<ModelPtr> expected = models_by_stem(references);
  const ByStem<ModelPtr> actual = models_by_stem(candidates);
  std::vector<ModelPtr> own;
  std::vector<ModelPtr> others;
  for (const auto& [stem, model] : expected) {
    own.push_back(model);
    if (actual.contains(stem)) others.push_back(actual.at(stem));
  }
  const std::optional<Chain> chain =
      others.size() == own.size() ? Chain::find(own, options.inputs) : std::nullopt;
  if (!chain)
    return check_pairs(expected, actual, [&](const ModelPtr& reference, const ModelPtr& model) {
      const Source& source = *std::ranges::find(references.models, reference, &Source::model);
      return verify_pair(reference, model, source.options_or(options), monitor);
    });
  VerifyResult result = verify_pair(chain->joined(own), chain->joined(others), options, monitor);
  result.bytes = others[0]->size_bytes() + others[1]->size_bytes();
  return result;
}

VerifyResult verify_sources(Sources references, Sources candidates, const Options& options,
                            const Monitor& monitor) {
  // Two checkpoints are compared by their weights, unless there are inputs to run them on.
  const auto computes = [](const Sources& sources) { return sources.models[0].model->has_graph(); };
  if (computes(references) || computes(candidates) || !options.inputs.empty()) {
    references = built_like(std::move(references), candidates, options);
    candidates = built_like(std::move(candidates), references, options);
  }
  if (references.models.size() + candidates.models.size() > 2)
    return verify_folders(references, candidates, options, monitor);
  return verify_pair(references.models[0].model, candidates.models[0].model, options, monitor);
}

VerifyResult verify_truth(const Sources& sources, const Options& options, const Monitor& monitor) {
  const auto check = [&](const fs::path& table, const ModelPtr& model) {
    VerifyResult result =
        check_table(*ready_to_run(model, options), table, options.exhaustive, monitor);
    result.warnings = model->warnings;
    return result;
  };
  const fs::path truth = named_path(options.truth);
  if (fs::is_directory(truth) && sources.is_folder)
    return check_pairs(tables_by_stem(truth), models_by_stem(sources), check);
  if (sources.models.size() > 1)
    fail("--truth {}: a folder of models needs a folder of tables", options.truth);
  return check(table_for(sources.models[0].stem, options), sources.models[0].model);
}

}  // namespace

void require_sound_checks(const Options& options) {
  if (options.max_error && !(*options.max_error >= 0))
    fail("--max-error must be a relative error of 0 or more, such as 0.01");
  if ((!options.inputs.empty() || options.max_error) &&
      (options.exhaustive || !options.truth.empty()))
    fail("--inputs and --max-error cannot go with --exhaustive or --truth");
}

VerifyResult check_exactness(const ModelPtr& source, const std::string& stem,
                             const ModelPtr& written, const Options& options,
                             const Monitor& monitor) {
  const ModelPtr candidate = ready_to_run(written, options);
  if (options.truth.empty()) return compare_exhaustively(*source, *candidate, monitor);
  return check_table(*candidate, table_for(stem, options), options.exhaustive, monitor);
}

VerifyResult verify(const std::vector<fs::path>& models, const Options& options,
                    const Monitor& monitor) {
  return run_command(options, monitor, [&] {
    require_sound_checks(options);
    if (models.size() != (options.truth.empty() ? 2 : 1))
      fail("verify takes a reference and a candidate, or one model and --truth");
    Outputs outputs;
    const StagedOutput* report = outputs.stage_report(options);
    const Sources candidates = open_sources({models.back()}, options);
    const Sources references =
        options.truth.empty() ? open_sources({models.front()}, options) : Sources();
    require_options_suit_verify(references, candidates, options);
    VerifyResult result = options.truth.empty()
                              ? verify_sources(references, candidates, options, monitor)
                              : verify_truth(candidates, options, monitor);
    if (result.kind == "folder" || candidates.models.size() > 1) {
      result.reference = options.truth.empty() ? models.front().string() : options.truth;
      result.candidate = models.back();
    }
    if (report != nullptr) report->write(bytes_of(to_html(result)));
    outputs.commit();
    return result;
  });
}

}  // namespace snugfit
