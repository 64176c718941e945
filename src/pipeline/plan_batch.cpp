#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "codec/scheme_names.h"
#include "pipeline/batch.h"
#include "pipeline/protected_files.h"

namespace snugfit {
namespace {

Jobs jobs_by_rules(Inputs& inputs, PlanRequest planning) {
  Jobs jobs;
  for (size_t i = 0; i < inputs.prepared.size(); ++i) {
    Prepared& prepared = inputs.prepared[i];
    planning.model_names = {inputs.sources.models[i].stem, inputs.components[i]};
    in_context(prepared.source->path.native(), [&] {
      jobs.push_back(std::make_unique<Job>(
          prepared, make_plan(*prepared.model, *prepared.writer, planning, prepared.statistics)));
    });
  }
  return jobs;
}

int64_t side_bytes(const Batch& batch, const Sources& sources) {
  int64_t bytes = 0;
  for (const fs::path& file : batch.side_files) bytes += size_on_disk(file);
  for (const auto& [name, text] : sources.made_files) bytes += std::ssize(text);
  return bytes;
}

/// With data and no scheme, weights are widened until the outputs pass.
bool may_widen(const Inputs& inputs, const WriteRequest& request) {
  return request.compresses && !request.rules.scheme && !is_search(request) && request.has_data() &&
         !inputs.prepared.front().writer->capabilities.native_scheme;
}

std::string why_nothing_compresses(const WriteResult& result) {
  std::map<std::string, int64_t> reasons;
  for (const TensorResult& tensor : result.tensors)
    if (tensor.is_weight)
      ++reasons[tensor.note.empty() ? "stored as " + tensor.encoding + " already" : tensor.note];
  if (reasons.empty())
    return "it has no weights (float matrices that a product, a convolution or a look-up uses)";
  std::vector<std::string> parts;
  for (const auto& [reason, count] : reasons)
    parts.push_back(fmt::format("{}: {}", count_text(count, "weight"), reason));
  return fmt::to_string(fmt::join(parts, "; "));
}

void require_effect(const Batch& batch, const Inputs& inputs, const PlanRequest& planning) {
  const std::vector<Rule>& rules = planning.rules.rules;
  for (size_t i = 0; i < rules.size(); ++i)
    if (std::ranges::none_of(batch.choice.jobs,
                             [&](const auto& job) { return job->plan().rule_matched[i]; }))
      fail("{} matches no weight{}; \"snugfit inspect --tensors\" lists their names",
           rules[i].origin,
           did_you_mean_glob(rules[i].pattern,
                             tensor_names(inputs.sources.models, /*weights_only=*/true)));
  if (!planning.compress || !batch.recipe.empty() || planning.rules.scheme == kFloat32) return;
  for (const auto& job : batch.choice.jobs)
    if (std::ranges::any_of(job->plan().decisions, &Decision::compresses)) return;
  const WriteResult first = batch.choice.jobs.front()->result(batch.paths.front());
  fail("{}: nothing would be compressed: {}", first.input, why_nothing_compresses(first));
}

void require_size(const Batch& batch, const Inputs& inputs, const WriteRequest& request) {
  const auto require = [](const WriteResult& result, int64_t limit) {
    if (result.bytes_after <= limit) return;
    std::vector<TensorResult> tensors = result.tensors;
    for (const WriteResult& model : result.models)
      tensors.insert(tensors.end(), model.tensors.begin(), model.tensors.end());
    std::ranges::stable_sort(tensors, std::greater(), &TensorResult::bytes);
    std::string largest;
    for (const TensorResult& tensor : std::span(tensors).first(std::min<size_t>(5, tensors.size())))
      largest +=
          fmt::format("\n  {}: {} as {}", tensor.name, size_text(tensor.bytes), tensor.encoding);
    fail<CheckFailed>(
        "{}: needs {} bytes ({}), but --max-size is {} bytes ({}); nothing was written. The "
        "largest tensors:{}",
        result.output, result.bytes_after, size_text(result.bytes_after), limit, size_text(limit),
        largest);
  };
  if (request.max_bytes)
    return require(summarize_batch(batch, {}, inputs, request), *request.max_bytes);
  for (size_t i = 0; i < batch.choice.jobs.size(); ++i)
    if (const int64_t limit = batch.choice.jobs[i]->format().default_max_size; limit > 0)
      require(batch.choice.jobs[i]->result(batch.paths[i]), limit);
}

}  // namespace

Batch plan_batch(Inputs& inputs, const Destination& destination, const WriteRequest& request,
                 const Monitor& monitor) {
  Batch batch{destination, !destination.is_folder || request.in_place};
  // A search takes time, so what is plainly wrong with the output is found before it.
  if (destination.is_folder) {
    batch.side_files = side_files_to_copy(inputs.sources, destination.path);
  } else {
    require_safe_place(destination.path, inputs.sources, request);
    require_replaceable(destination.path, {}, inputs.files, request.in_place);
  }
  const PlanRequest planning{.rules = request.rules,
                             .compress = request.compresses,
                             .precision = request.settings.precision,
                             .neural_engine = request.for_neural_engine};
  if (is_search(request)) {
    batch.choice =
        search_schemes(inputs, planning, side_bytes(batch, inputs.sources), request, monitor);
    batch.recipe = recipe_of(batch.choice.jobs, inputs, planning);
  } else {
    batch.choice.jobs = jobs_by_rules(inputs, planning);
  }
  batch.paths = place_models(batch, inputs, request);
  require_effect(batch, inputs, planning);
  batch.has_widened = may_widen(inputs, request) &&
                      widen_until_passing(batch.choice, inputs, planning, request, monitor);
  if (batch.has_widened) {
    batch.recipe = recipe_of(batch.choice.jobs, inputs, planning);
    batch.paths = place_models(batch, inputs, request);  // a name may tell the width
  }
  require_size(batch, inputs, request);
  return batch;
}

}  // namespace snugfit
