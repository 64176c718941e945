#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "pipeline/batch.h"
#include "pipeline/verify.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

Verdicts check_exactly(const Batch& batch, const std::vector<ModelPtr>& written, Inputs& inputs,
                       const WriteRequest& request, const Monitor& monitor) {
  Verdicts verdicts;
  for (size_t i = 0; i < written.size(); ++i) {
    VerifyResult& result = verdicts[{i}] = check_exactness(
        inputs.runnable()[i], inputs.sources.models[i].stem, written[i], request, monitor);
    result.candidate = batch.paths[i];
    if (!result.passed) refuse_output(batch.paths[i], trimmed(to_text(result)));
  }
  return verdicts;
}

/// Whether the user chose the schemes or the size, and so gets the model even if it fails.
bool is_as_asked(const WriteRequest& request) {
  return request.rules.scheme || !request.rules.rules.empty() || request.budget_bytes;
}

bool forbids_output(const VerifyResult& result, const WriteRequest& request) {
  const auto makes_nans = [](const Comparison& output) { return output.new_non_finite > 0; };
  return result.verdict == Verdict::Failed && (!is_as_asked(request) || request.has_limit() ||
                                               std::ranges::any_of(result.outputs, makes_nans));
}

void require_acceptable(const VerifyResult& result, const WriteRequest& request) {
  const char* advice = is_as_asked(request) || request.has_limit() ? ""
                       : result.transcripts
                           ? "\nTo accept more word errors, give their limit with --max-wer."
                           : "\nTo accept a larger difference, give its limit with --max-error.";
  if (forbids_output(result, request))
    refuse_output(result.candidate, std::string(trimmed(to_text(result))) + advice);
  if (request.has_limit() && result.verdict == Verdict::NothingShown)
    fail(
        "{}: was not written, because these inputs cannot show whether it is within {}: "
        "{}; pass real ones",
        result.candidate, request.max_wer ? "--max-wer" : "--max-error", result.doubts.front());
}

}  // namespace

Verdicts check_batch(const Batch& batch, const std::vector<ModelPtr>& written, Inputs& inputs,
                     const WriteRequest& request, const Monitor& monitor) {
  if (request.checks_exactly()) return check_exactly(batch, written, inputs, request, monitor);
  if (!request.has_data()) return {};
  Verdicts verdicts = batch.choice.verdicts;
  for (const Group& group : inputs.groups()) {
    std::vector<ModelPtr> own;
    for (const size_t model : group) own.push_back(written[model]);
    if (!verdicts.contains(group))
      verdicts[group] = inputs.judge(
          group, own, [&](const VerifyResult& result) { return forbids_output(result, request); });
    verdicts[group].candidate =
        group.size() > 1 ? batch.destination.path : batch.paths[group.front()];
    require_acceptable(verdicts[group], request);
  }
  return verdicts;
}

}  // namespace snugfit
