#include <cmath>

#include "base/json.h"
#include "report/sweep_summary.h"
#include "report/verdict_text.h"
#include "snugfit/snugfit.h"

namespace snugfit {

void to_json(Json& json, Verdict verdict) { json = verdict_text(verdict); }

#include "report/result_fields.inc"

std::string to_json(const ModelInfo& info) { return json_text(info); }
std::string to_json(const WriteResult& result) { return json_text(result); }
std::string to_json(const SweepResult& result) { return json_text(result); }

std::string to_json(const ProfileResult& result) { return json_text(result); }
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
      if (!result.recommendation.empty()) entry["recommended"] = variant.name == result.recommended;
      for (const ModelProfile& profile : variant.profiles)
        if (profile.model == model.output && profile.run_seconds)
          entry["profiles"].push_back(profile);
      if (comparison) entry["output_error"] = comparison->error;
      if (comparison) entry["verdict"] = comparison->verdict;
      if (!comparison || !comparison->transcripts) continue;
      const Transcripts& words = *comparison->transcripts;
      entry["changed_words"] = words.word_error_rate;
      entry["word_error_rate"] = words.word_error_rate;  // its earlier name
      if (words.rates) entry["word_error_rates"] = *words.rates;
    }
  }
  return json_text(summary, 2) + "\n";
}

}  // namespace snugfit
