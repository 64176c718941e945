#include "verify/output_check.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "verify/verdict.h"

namespace snugfit {
namespace {

constexpr auto kKindNames =
    std::to_array<std::string_view>({"floats", "integers", "scores", "probabilities", "audio"});

/// A sigmoid's output that changes by less than this has said the same thing every time.
constexpr double kLeastChangeOfProbability = 1e-3;
/// fp32 sums differ by about this much when only their order changes.
constexpr double kRoundingNoise = 1e-6;
/// An error this large beside what the inputs do to an output hides the inputs. Two unrelated
/// models are at 1.4.
constexpr double kLargestShareOfMovement = 0.7;
/// Errors within the widest limit move the largest entry of fewer rows than this.
constexpr double kLargestShareOfDecisions = 0.75;
constexpr int64_t kFewCases = 8;
/// Once a duration changes, a synthesizer's noise falls on other frames, and it gives another
/// rendition of the same words. Two of Piper's are 3 to 4 dB apart, and two sentences 6 to 7.
constexpr double kDistanceOfRenditions = 4.75;

double share(int64_t count, int64_t total) {
  return static_cast<double>(count) / static_cast<double>(total);
}

/// Adds a measure, and says whether it is beyond its limit.
bool exceeds(Finding& finding, std::string name, double value, std::optional<double> limit) {
  const bool beyond = limit && !(value <= *limit);
  finding.comparison.measures.push_back({std::move(name), value, limit, !beyond});
  return beyond;
}

/// A limit of ours does not apply once the user has given one.
std::optional<double> unless_given(const Limits& limits, double limit) {
  return limits.is_given ? std::nullopt : std::optional(limit);
}

void doubt_if_too_few(int64_t changed, int64_t total, std::string_view noun, double limit,
                      Finding& finding) {
  if (const ShareInterval interval(changed, total); interval.cannot_tell(limit))
    finding.doubts.push_back(
        fmt::format("has {}, too few to tell: with {} changed, the true share may be up to {:.0f}%",
                    count_text(total, noun), changed, 100 * interval.high));
}

}  // namespace

std::string ExpectedOutput::why_it_shows_nothing() const {
  if (variation.values == 0) return "is empty";
  if (variation.usable_values == 0) return "has no finite values in the reference";
  if (variation.peak == 0) return "is all zeros in the reference";
  if (traits.is_bounded && variation.peak < kLeastChangeOfProbability)
    return fmt::format("is all but zero in the reference (at most {:.2g})", variation.peak);
  const double noise = traits.kind == OutputKind::Integers ? 0
                       : traits.is_bounded                 ? kLeastChangeOfProbability
                                                           : kRoundingNoise * variation.peak;
  if (inputs_vary && variation.cases > 1 && variation.largest_change <= noise)
    return "is the same for every input in the reference";
  return {};
}

OutputCheck::OutputCheck(const ExpectedOutput& expected)
    : expected_(expected),
      difference_(expected.name, {.masks = expected.variation.masks,
                                  .holds_integers = expected.traits.kind == OutputKind::Integers}) {
}

void OutputCheck::add(const Tensor& reference, const Tensor& candidate, const std::string& sample) {
  const OutputTraits& traits = expected_.traits;
  const bool same_shape = have_same_shape(reference, candidate);
  if (traits.kind == OutputKind::Audio) {
    const Shape& a = reference.shape();
    const Shape& b = candidate.shape();
    const bool same_sounds =
        !a.empty() && a.size() == b.size() && std::equal(a.begin(), a.end() - 1, b.begin());
    if (same_sounds) sound_.add(reference, candidate);
    has_unlike_shapes_ = has_unlike_shapes_ || !same_sounds;
  } else {
    has_unlike_shapes_ = has_unlike_shapes_ || !same_shape;
  }
  const bool has_classes =
      traits.kind == OutputKind::Scores || traits.kind == OutputKind::Probabilities;
  if (!has_classes || !same_shape) return difference_.add(reference, candidate, sample);
  const Tensor expected = with_classes_last(reference, traits);
  const Tensor actual = with_classes_last(candidate.reshaped(reference.shape()), traits);
  difference_.add(expected, actual, sample);
  scores_ += compare_scores(expected, actual, traits.kind == OutputKind::Probabilities);
}

void OutputCheck::measure_floats(const Limits& limits, Finding& finding) const {
  measure_relative_error(limits.relative_error, finding);
  const Variation& variation = expected_.variation;
  const double error = finding.comparison.error;
  if (limits.is_given || !finding.failures.empty() || !expected_.why_it_shows_nothing().empty())
    return;
  // A large offset or bias makes any error look small beside the output as a whole.
  const bool hides_values = variation.usable_values >= kFewCases &&
                            variation.spread > kRoundingNoise &&
                            error > kLargestShareOfMovement * variation.spread;
  const bool hides_inputs = expected_.inputs_vary && variation.cases > 1 &&
                            error > kLargestShareOfMovement * variation.movement;
  if (hides_values || (hides_inputs && !expected_.is_synthetic && variation.cases >= kFewCases)) {
    const double ratio = error / (hides_values ? variation.spread : variation.movement);
    exceeds(finding, "error over variation", ratio, kLargestShareOfMovement);
    finding.failures.push_back(fmt::format(
        "differs by {:.3g} times as much as the reference varies, above the limit of {:.3g}", ratio,
        kLargestShareOfMovement));
  } else if (const Comparison& found = finding.comparison;
             expected_.traits.ends_in_product &&
             ShareInterval(found.changed_decisions, found.decisions).low >
                 kLargestShareOfDecisions) {
    exceeds(finding, "share of changed decisions", share(found.changed_decisions, found.decisions),
            kLargestShareOfDecisions);
    finding.failures.push_back(
        fmt::format("has its largest entry in another place in {} of {} rows",
                    found.changed_decisions, found.decisions));
  } else if (hides_inputs) {
    finding.comparison.verdict = Verdict::NothingShown;
    finding.doubts.emplace_back("is moved less by these inputs than by the change of model");
  } else if (variation.cases == 1 && expected_.traits.is_learned) {
    finding.doubts.emplace_back("was compared on one case, too few to tell");
  }
}

void OutputCheck::measure_integers(const Limits& limits, Finding& finding) const {
  const Comparison& found = finding.comparison;
  if (found.decisions == 0) return;
  const double limit = limits.is_given             ? limits.relative_error
                       : expected_.traits.is_exact ? 0
                                                   : limits.changed_values;
  if (exceeds(finding, "share of changed values", share(found.changed_decisions, found.decisions),
              limit))
    finding.failures.push_back(
        fmt::format("has {} of {} values changed, above the limit of {:.3g}%",
                    found.changed_decisions, found.decisions, 100 * limit));
  // Where most values are padding or background, a small share of all may be all that matter.
  else if (const int64_t uncommon = expected_.uncommon_values;
           !limits.is_given && uncommon > 0 && 2 * found.changed_decisions > uncommon + 1)
    finding.failures.push_back(fmt::format(
        "has {} values changed, where only {} of the reference's are not its most common one",
        found.changed_decisions, uncommon));
  if (!expected_.traits.is_exact)
    doubt_if_too_few(found.changed_decisions, found.decisions, "value", limit, finding);
}

void OutputCheck::measure_scores(const Limits& limits, Finding& finding) const {
  if (scores_.rows == 0) return;
  const auto rows = static_cast<double>(scores_.rows);
  const double divergence = scores_.divergence / rows;
  // The least limit is what fp32's own rounding of the scores gives.
  const double limit = std::max(limits.lost_information * scores_.information / rows, 1e-11);
  if (exceeds(finding, "KL divergence", divergence, unless_given(limits, limit)))
    finding.failures.push_back(
        fmt::format("has a KL divergence of {:.3g}, above the limit of {:.3g}", divergence, limit));

  // A close call may go either way, so among few choices the divergence is the better evidence.
  const bool too_many =
      !limits.is_given && ShareInterval(scores_.changed_choices, scores_.rows).low >
                              std::max(limits.changed_choices, 1 / rows);
  finding.comparison.measures.push_back({"share of changed top choices",
                                         share(scores_.changed_choices, scores_.rows),
                                         unless_given(limits, limits.changed_choices), !too_many});
  if (too_many)
    finding.failures.push_back(
        fmt::format("has {} of {} top choices changed, above the limit of {:.3g}%",
                    scores_.changed_choices, scores_.rows, 100 * limits.changed_choices));
  else if (!limits.is_given && finding.failures.empty())
    doubt_if_too_few(scores_.changed_choices, scores_.rows, "top choice", limits.changed_choices,
                     finding);
}

void OutputCheck::measure_audio(const Limits& limits, Finding& finding) const {
  const double distance = sound_.decibels();
  if (std::isnan(distance)) return;
  const double limit =
      finding.comparison.shape_mismatch.empty() ? limits.spectral_distance : kDistanceOfRenditions;
  if (exceeds(finding, "spectral distance in dB", distance, unless_given(limits, limit)))
    finding.failures.push_back(fmt::format(
        "has spectra that differ by {:.3g} dB, above the limit of {:.3g} dB", distance, limit));
  if (exceeds(finding, "change of loudness in dB", sound_.changed_loudness(),
              unless_given(limits, limits.changed_loudness)))
    finding.failures.push_back(
        fmt::format("has a loudness that differs by {:.3g} dB, above the limit of {:.3g} dB",
                    sound_.changed_loudness(), limits.changed_loudness));
  if (exceeds(finding, "change of length", sound_.changed_length(),
              unless_given(limits, limits.changed_length)))
    finding.failures.push_back(
        fmt::format("has a length that differs by {:.3g}%, above the limit of {:.3g}%",
                    100 * sound_.changed_length(), 100 * limits.changed_length));
  if (limits.is_given || !finding.failures.empty() || sound_.is_telling()) return;
  measure_relative_error(limits.relative_error, finding);
  if (is_measured(finding.comparison)) return;
  finding.comparison.verdict = Verdict::NothingShown;
  finding.doubts.emplace_back(
      "changes too little over time for its spectra to tell two sounds apart");
}

Finding OutputCheck::finding(const Limits& limits, bool decides) const {
  const OutputKind kind = expected_.traits.kind;
  Finding finding{difference_.result()};
  Comparison& comparison = finding.comparison;
  comparison.kind = name_of(kind);
  comparison.verdict = Verdict::Passed;
  const std::string why_nothing = expected_.why_it_shows_nothing();
  // Beside a sigmoid's range, two values near zero are equal however they compare with each other.
  const bool both_negligible = expected_.traits.is_bounded && !why_nothing.empty() &&
                               comparison.max_difference < kLeastChangeOfProbability;
  if (!has_unlike_shapes_ && !both_negligible) {
    if (kind == OutputKind::Floats) measure_floats(limits, finding);
    if (kind == OutputKind::Integers) measure_integers(limits, finding);
    if (kind == OutputKind::Audio) measure_audio(limits, finding);
    if (kind == OutputKind::Scores || kind == OutputKind::Probabilities)
      measure_scores(limits, finding);
    if (kind != OutputKind::Floats && limits.is_given)
      measure_relative_error(limits.relative_error, finding);
  }
  if (!why_nothing.empty()) {
    comparison.verdict = Verdict::NothingShown;
    finding.doubts = {why_nothing};
  }
  if (!decides) {
    comparison.verdict.reset();
    for (Measure& measure : comparison.measures) measure = {measure.name, measure.value};
    finding.failures.clear();
    finding.doubts.clear();
  }
  add_broken_values(comparison, !has_unlike_shapes_ && !limits.is_given, finding.failures);
  if (!finding.failures.empty()) comparison.verdict = Verdict::Failed;
  return finding;
}

void add_finding(const Finding& finding, const std::string& mode, VerifyResult& result) {
  const std::string& name = finding.comparison.name;
  for (const std::string& failure : finding.failures)
    result.failures.push_back(
        fmt::format("output \"{}\"{} {}", name, mode.empty() ? "" : " on " + mode, failure));
  for (const std::string& doubt : finding.doubts)
    result.doubts.push_back(fmt::format("output \"{}\" {}", name, doubt));
  result.outputs.push_back(finding.comparison);
  result.outputs.back().runtime = mode;
}

void measure_relative_error(double limit, Finding& finding) {
  const double error = finding.comparison.error;
  if (!std::isnan(error) && exceeds(finding, "relative L2", error, limit))
    finding.failures.push_back(
        fmt::format("differs by {:.3g}, above the limit of {:.3g}", error, limit));
}

void add_broken_values(const Comparison& comparison, bool shapes_may_differ,
                       std::vector<std::string>& failures) {
  if (comparison.new_non_finite > 0)
    failures.push_back(fmt::format("has {} NaNs or infinities that the reference lacks",
                                   comparison.new_non_finite));
  if (comparison.lost_non_finite > 0)
    failures.push_back(fmt::format("has finite values for {} NaNs or infinities of the reference",
                                   comparison.lost_non_finite));
  if (!comparison.shape_mismatch.empty() && !shapes_may_differ)
    failures.push_back("has the shape " + comparison.shape_mismatch);
}

std::string_view name_of(OutputKind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

OutputKind output_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, lowercase(trimmed(name)));
  if (found == kKindNames.end())
    fail("\"{}\" is no kind of output{}; use one of {}", name,
         did_you_mean(name, {kKindNames.begin(), kKindNames.end()}), fmt::join(kKindNames, ", "));
  return static_cast<OutputKind>(found - kKindNames.begin());
}

}  // namespace snugfit
