#include <cmath>

#include "base/json.h"
#include "report/sweep_summary.h"
#include "report/verdict_text.h"
#include "snugfit/snugfit.h"

namespace snugfit {

void to_json(Json& json, Verdict verdict) { json = verdict_text(verdict); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Port, name, dtype, shape, function)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(TensorInfo, name, shape, encoding, bytes,
                                                  bits_per_weight, is_weight, aliases)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(ModelInfo, path, format, bytes, minimum_os,
                                                  minimum_runtime, parameters, inputs, outputs,
                                                  states, tensors, warnings)
NLOHMANN_DEFINE_DERIVED_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(TensorResult, TensorInfo, encoding_before,
                                                          bytes_before, changed, error, note)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(SampleError, sample, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Measure, name, value, limit, within_limit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(TrueWordErrors, words, reference_errors,
                                                  candidate_errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(WordChange, sample, reference, candidate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Transcripts, words, word_errors, word_error_rate,
                                                  changes, truth, measures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(CalibrationResult, samples, held_out, layers,
                                                  error_before, error_after, used)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Comparison, name, runtime, kind, verdict,
                                                  measures, error, max_difference, snr_db, cosine,
                                                  decisions, changed_decisions, changed_samples,
                                                  new_non_finite, lost_non_finite, shape_mismatch,
                                                  first_broken_sample, worst_sample, worst_error,
                                                  worst_samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Counterexample, index, inputs, expected, actual)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(VerifyResult, reference, candidate, kind, verdict,
                                                  passed, doubts, failures, runtime, inputs,
                                                  synthetic, cases, max_error, error, outputs,
                                                  first_layer, transcripts, wrong_cases,
                                                  whole_domain, smallest_logit, counterexamples,
                                                  bytes, passed_units, units, warnings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(RunResult, model, output, runtime, inputs,
                                                  samples, arrays, warnings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(WriteResult, input, output, format, dry_run,
                                                  bytes_before, bytes_after, bits_per_weight,
                                                  minimum_os_before, minimum_os, minimum_runtime,
                                                  weight_error, worst_tensor, worst_error,
                                                  calibration, recipe, comparison, tensors, models,
                                                  side_files, warnings)
NLOHMANN_DEFINE_DERIVED_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Variant, WriteResult, name, scheme)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(SweepResult, output, summary, components,
                                                  variants)

std::string to_json(const ModelInfo& info) { return json_text(info); }
std::string to_json(const WriteResult& result) { return json_text(result); }
std::string to_json(const SweepResult& result) { return json_text(result); }

std::string to_json(const RunResult& result) { return json_text(result); }
std::string to_json(const VerifyResult& result) { return json_text(result); }

std::string sweep_summary(const SweepResult& result) {
  const auto two_places = [](double value) { return std::round(value * 100) / 100; };
  Json summary;
  for (const Variant& variant : result.variants) {
    for (size_t i = 0; i < variant.models.size(); ++i) {
      const WriteResult& model = variant.models[i];
      const auto before = static_cast<double>(model.bytes_before);
      const auto after = static_cast<double>(model.bytes_after);
      summary[variant.name][result.components[i]] = {
          {"size_mb", two_places(after / 0x1p20)},
          {"baseline_mb", two_places(before / 0x1p20)},
          {"compression_ratio", two_places(before / after)},
          {"scheme", variant.scheme},
          {"bytes", model.bytes_after},
          {"bits_per_weight", model.bits_per_weight},
          {"weight_error", model.weight_error},
          {"worst_tensor", model.worst_tensor},
          {"worst_error", model.worst_error},
          {"minimum_os", model.minimum_os},
      };
      // Models that feed one another are judged together.
      const std::optional<VerifyResult>& comparison =
          model.comparison ? model.comparison : variant.comparison;
      Json& entry = summary[variant.name][result.components[i]];
      if (comparison) entry["output_error"] = comparison->error;
      if (comparison) entry["verdict"] = comparison->verdict;
      if (comparison && comparison->transcripts)
        entry["word_error_rate"] = comparison->transcripts->word_error_rate;
    }
  }
  return json_text(summary, 2) + "\n";
}

}  // namespace snugfit
