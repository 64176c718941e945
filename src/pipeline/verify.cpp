#include "pipeline/verify.h"

#include <algorithm>

#include "base/error.h"
#include "data/clips.h"
#include "pipeline/built_models.h"
#include "pipeline/chain.h"
#include "pipeline/commands.h"
#include "pipeline/conversion.h"
#include "pipeline/option_checks.h"
#include "pipeline/outputs.h"
#include "pipeline/recognizers.h"
#include "snugfit/snugfit.h"
#include "verify/compare_weights.h"
#include "verify/exhaustive.h"
#include "verify/judge.h"
#include "verify/verdict.h"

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
    all.error = larger_error(all.error, unit.error);
    all.runtime = unit.runtime;
    all.passed_units += unit.passed ? 1 : 0;
    if (unit.smallest_logit)
      all.smallest_logit =
          std::min(*unit.smallest_logit, all.smallest_logit.value_or(*unit.smallest_logit));
    if (unit.verdict == Verdict::Failed)
      all.failures.push_back(fmt::format("{}: {}", stem, unit.failures.front()));
    for (const std::string& doubt : unit.doubts)
      all.doubts.push_back(fmt::format("{}: {}", stem, doubt));
  }
  all.whole_domain = std::ranges::all_of(all.units, &VerifyResult::whole_domain);
  conclude(all, all.passed_units == std::ssize(all.units));
  return all;
}

ModelPtr ready_to_run(const ModelPtr& model, const VerifyRequest& request) {
  return in_context(model->path.native(),
                    [&] { return with_input_shapes(as_runnable(model, request), request); });
}

/// Each side is one model, or the two of a chain in the order that they run.
VerifyResult verify_models(const std::vector<Source>& sources,
                           const std::vector<ModelPtr>& stored_candidate,
                           const std::optional<Chain>& chain, const VerifyRequest& request,
                           const Monitor& monitor) {
  Reference reference{.vocabulary = sources.front().vocabulary};
  if (chain) chain->describe(reference);
  std::vector<ModelPtr> candidate;
  for (const Source& source : sources) {
    // --shape and --inputs are about the first model of a chain.
    reference.models.push_back(reference.models.empty() ? ready_to_run(source.model, request)
                                                        : as_runnable(source.model, request));
    candidate.push_back(as_runnable(stored_candidate[candidate.size()], request));
  }
  const ModelPtr& first = reference.models.front();
  VerifyResult result;
  if (request.exhaustive)
    result =
        compare_exhaustively(*first, *ready_to_run(stored_candidate.front(), request), monitor);
  else if (first->has_graph() || candidate.front()->has_graph() || !request.inputs.empty())
    result = Judge(reference, std::nullopt, request, monitor)
                 .compare(candidate, [](const VerifyResult&) { return true; });
  else
    result = compare_weights(first, candidate.front(), request.max_error);
  result.bytes = 0;
  for (const ModelPtr& model : stored_candidate) result.bytes += model->size_bytes();
  for (const auto* side : {&reference.models, &candidate})
    for (const ModelPtr& model : *side)
      result.warnings.insert(result.warnings.end(), model->warnings.begin(), model->warnings.end());
  return result;
}

fs::path table_for(const std::string& stem, const VerifyRequest& request) {
  const fs::path truth = named_path(request.truth);
  return fs::is_directory(truth) ? truth / (stem + ".npz") : truth;
}

/// Folders are paired by stem; but two models that feed one another are run as one.
VerifyResult verify_folders(const Sources& references, const Sources& candidates,
                            const VerifyRequest& request, const Monitor& monitor) {
  const ByStem<ModelPtr> expected = models_by_stem(references);
  const ByStem<ModelPtr> actual = models_by_stem(candidates);
  std::vector<ModelPtr> own;
  std::vector<ModelPtr> others;
  for (const auto& [stem, model] : expected) {
    own.push_back(model);
    if (actual.contains(stem)) others.push_back(actual.at(stem));
  }
  const std::optional<Chain> chain =
      others.size() == own.size() ? Chain::find(own, request.inputs) : std::nullopt;
  const auto source_of = [&](const ModelPtr& model) -> const Source& {
    return *std::ranges::find(references.models, model, &Source::model);
  };
  if (chain)
    return verify_models({source_of(own[chain->first]), source_of(own[chain->second])},
                         {others[chain->first], others[chain->second]}, chain, request, monitor);
  return check_pairs(expected, actual, [&](const ModelPtr& reference, const ModelPtr& model) {
    const Source& source = source_of(reference);
    return verify_models({source}, {model}, std::nullopt, source.own_request(request), monitor);
  });
}

/// The two may differ in layout, in format and in their number of parts.
VerifyResult verify_recognizers(const RecognizerModels& reference,
                                const RecognizerModels& candidate, const VerifyRequest& request,
                                const Monitor& monitor) {
  VerifyResult result = Judge({.models = reference.parts,
                               .vocabulary = reference.vocabulary,
                               .candidate_vocabulary = candidate.vocabulary},
                              std::nullopt, request, monitor)
                            .compare(candidate.parts, [](const VerifyResult&) { return true; });
  for (const ModelPtr& part : candidate.parts) result.bytes += part->size_bytes();
  for (const RecognizerModels* side : {&reference, &candidate})
    for (const ModelPtr& part : side->parts)
      std::ranges::copy(part->warnings, std::back_inserter(result.warnings));
  return result;
}

VerifyResult verify_sources(Sources references, Sources candidates, const VerifyRequest& request,
                            const Monitor& monitor) {
  // Two checkpoints are compared by their weights, unless there are inputs to run them on.
  const auto computes = [](const Sources& sources) { return sources.models[0].model->has_graph(); };
  if (!computes(references) && !computes(candidates) && holds_clips(request.inputs)) {
    references = built_to_run(references, request);
    candidates = built_to_run(candidates, request);
  }
  if (computes(references) || computes(candidates) || !request.inputs.empty()) {
    references = built_like(std::move(references), candidates, request);
    candidates = built_like(std::move(candidates), references, request);
  }
  require_judged_outputs(references.models, request);
  const auto reference = recognizer_of(references.models);
  const auto candidate = recognizer_of(candidates.models);
  if (reference && candidate && holds_clips(request.inputs))
    return verify_recognizers(*reference, *candidate, request, monitor);
  if (references.models.size() + candidates.models.size() > 2)
    return verify_folders(references, candidates, request, monitor);
  return verify_models(references.models, {candidates.models[0].model}, std::nullopt, request,
                       monitor);
}

VerifyResult verify_truth(const Sources& sources, const VerifyRequest& request,
                          const Monitor& monitor) {
  const auto check = [&](const fs::path& table, const ModelPtr& model) {
    VerifyResult result =
        check_table(*ready_to_run(model, request), table, request.exhaustive, monitor);
    result.warnings = model->warnings;
    return result;
  };
  const fs::path truth = named_path(request.truth);
  if (fs::is_directory(truth) && sources.is_folder)
    return check_pairs(tables_by_stem(truth), models_by_stem(sources), check);
  if (sources.models.size() > 1)
    fail("--truth {}: a folder of models needs a folder of tables", request.truth.string());
  return check(table_for(sources.models[0].stem, request), sources.models[0].model);
}

}  // namespace

void require_judged_outputs(const std::vector<Source>& sources, const VerifyRequest& request) {
  if (request.kinds.empty()) return;
  std::vector<std::string> outputs;
  for (const Source& source : sources) {
    const ModelPtr model = as_runnable(source.model, request);
    for (const Port& port : model->outputs) outputs.push_back(port.name);
  }
  require_matching_kinds(request.kinds, outputs);
}

VerifyResult check_exactness(const ModelPtr& source, const std::string& stem,
                             const ModelPtr& written, const VerifyRequest& request,
                             const Monitor& monitor) {
  const ModelPtr candidate = ready_to_run(written, request);
  if (request.truth.empty()) return compare_exhaustively(*source, *candidate, monitor);
  return check_table(*candidate, table_for(stem, request), request.exhaustive, monitor);
}

VerifyResult verify_paths(const std::vector<fs::path>& models, const VerifyRequest& request,
                          const Monitor& monitor) {
  if (models.size() != (request.truth.empty() ? 2 : 1))
    fail("verify takes a reference and a candidate, or one model and --truth");
  Outputs outputs;
  const StagedOutput* report = outputs.stage_report(request.report);
  const Sources candidates = open_sources({models.back()}, request);
  const Sources references =
      request.truth.empty() ? open_sources({models.front()}, request) : Sources();
  require_options_suit_verify(references, candidates, request);
  VerifyResult result = request.truth.empty()
                            ? verify_sources(references, candidates, request, monitor)
                            : verify_truth(candidates, request, monitor);
  if (result.kind == "folder" || candidates.models.size() > 1) {
    result.reference = request.truth.empty() ? models.front() : request.truth;
    result.candidate = models.back();
  }
  if (report != nullptr) report->write(bytes_of(to_html(result)));
  outputs.commit();
  return result;
}

}  // namespace snugfit
