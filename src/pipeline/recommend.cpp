#include "pipeline/recommend.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "report/verdict_text.h"

namespace snugfit {
namespace {

using Variants = std::vector<const Variant*>;

/// Empty if the data is enough for the verdict.
std::string first_doubt(const Variant& variant) {
  for (const VerifyResult* comparison : comparisons_of(variant))
    if (!comparison->doubts.empty()) return comparison->doubts.front();
  return {};
}

bool has_passed(const Variant* variant) { return verdict_of(*variant) == Verdict::Passed; }

std::string names_text(const Variants& variants) {
  std::vector<std::string> names;
  for (const Variant* variant : variants) names.push_back(variant->name);
  return fmt::to_string(fmt::join(names, ", "));
}

/// Over all models, each in the mode of its runtime that takes least.
int64_t peak_bytes(const std::vector<ModelProfile>& profiles) {
  std::map<std::string, int64_t> least;
  for (const ModelProfile& profile : profiles) {
    if (!profile.peak_bytes) return 0;
    int64_t& bytes = least.try_emplace(profile.model, *profile.peak_bytes).first->second;
    bytes = std::min(bytes, *profile.peak_bytes);
  }
  int64_t total = 0;
  for (const auto& [model, bytes] : least) total += bytes;
  return total;
}

/// A smaller file can take more memory, if the runtime makes floats of it.
std::string memory_text(const Variant& chosen, const Variants& sure) {
  constexpr int64_t kNoticeableBytes = 16 << 20;
  const Variant* lightest = std::ranges::min(
      sure, {}, [](const Variant* variant) { return peak_bytes(variant->profiles); });
  const int64_t own = peak_bytes(chosen.profiles);
  const int64_t least = peak_bytes(lightest->profiles);
  if (own - least < std::max(kNoticeableBytes, least / 4)) return {};
  return fmt::format(" If memory matters more than the download, ship {}: it peaks at {}, not {}.",
                     lightest->name, size_text(least), size_text(own));
}

std::string reason_for(const Variant& chosen, const Variants& smaller, const Variants& sure) {
  std::string text = fmt::format("Ship {} ({}): it is the smallest variant that passes{}.",
                                 chosen.name, size_text(chosen.bytes_after),
                                 std::ranges::any_of(smaller, has_passed) ? " on enough data" : "");
  Variants failed;
  Variants unsure;
  for (const Variant* variant : smaller)
    (verdict_of(*variant) == Verdict::Failed ? failed : unsure).push_back(variant);
  if (!failed.empty()) text += fmt::format(" Smaller, but failed: {}.", names_text(failed));
  if (!unsure.empty())
    text += fmt::format(" Smaller, but the data is too little to tell: {}.", names_text(unsure));
  return text + memory_text(chosen, sure);
}

}  // namespace

void recommend(SweepResult& result) {
  if (!verdict_of(result.variants.front())) return;
  Variants by_size;
  for (const Variant& variant : result.variants) by_size.push_back(&variant);
  std::ranges::stable_sort(by_size, {}, &Variant::bytes_after);
  Variants sure;
  Variants unsure;
  for (const Variant* variant : by_size) {
    if (has_passed(variant) && first_doubt(*variant).empty())
      sure.push_back(variant);
    else if (verdict_of(*variant) != Verdict::Failed)
      unsure.push_back(variant);
  }
  if (!sure.empty()) {
    result.recommended = sure.front()->name;
    const Variants smaller(by_size.begin(), std::ranges::find(by_size, sure.front()));
    result.recommendation = reason_for(*sure.front(), smaller, sure);
  } else if (!unsure.empty()) {
    const std::string doubt = first_doubt(*unsure.front());
    result.recommendation = fmt::format(
        "The data cannot tell {}{}{}. Give more inputs.",
        unsure.size() > 1 ? fmt::format("these variants apart: {}", names_text(unsure))
                          : fmt::format("whether {} is good enough", unsure.front()->name),
        doubt.empty() ? "" : "; ", doubt);
  } else {
    result.recommendation =
        "No variant passes. Try --calibrate with real inputs, or wider schemes.";
  }
}

}  // namespace snugfit
