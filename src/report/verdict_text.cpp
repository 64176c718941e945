#include "report/verdict_text.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace snugfit {

std::string_view verdict_text(Verdict verdict) {
  return verdict == Verdict::Passed   ? "passed"
         : verdict == Verdict::Failed ? "failed"
                                      : "nothing shown";
}

std::vector<const VerifyResult*> comparisons_of(const WriteResult& result) {
  if (result.comparison) return {&*result.comparison};
  std::vector<const VerifyResult*> comparisons;
  for (const WriteResult& model : result.models)
    if (model.comparison) comparisons.push_back(&*model.comparison);
  return comparisons;
}

std::optional<Verdict> verdict_of(const WriteResult& result) {
  const std::vector<const VerifyResult*> comparisons = comparisons_of(result);
  for (const Verdict verdict : {Verdict::Failed, Verdict::NothingShown, Verdict::Passed})
    if (std::ranges::count(comparisons, verdict, &VerifyResult::verdict) > 0) return verdict;
  return std::nullopt;
}

std::string measures_text(const std::vector<Measure>& measures) {
  std::vector<std::string> parts;
  for (const auto& [name, value, limit, within_limit] : measures) {
    const bool is_excused = limit && within_limit && value > *limit;
    parts.push_back(limit ? fmt::format("{} {:.3g} (limit {:.3g}{})", name, value, *limit,
                                        is_excused ? ", and within chance of it" : "")
                          : fmt::format("{} {:.3g}", name, value));
  }
  return fmt::to_string(fmt::join(parts, "; "));
}

std::string transcripts_text(const std::vector<Transcript>& transcripts) {
  std::string text;
  for (const Transcript& transcript : transcripts) {
    std::string line = transcript.text;
    std::ranges::replace(line, '\n', ' ');
    text +=
        transcripts.size() == 1 ? line + "\n" : fmt::format("{}: {}\n", transcript.sample, line);
  }
  return text;
}

std::string words_summary(const Transcripts& transcripts) {
  const auto& rates = transcripts.rates;
  if (!rates)
    return fmt::format("{} of the reference's {} words changed", transcripts.word_errors,
                       transcripts.words);
  return fmt::format(
      "word error rate {:.3g}% -> {:.3g}% ({:+.2f} points; 95% interval {:+.2f} to {:+.2f}), {} of "
      "{} worse",
      100 * rates->reference, 100 * rates->candidate, 100 * rates->added, 100 * rates->added_low,
      100 * rates->added_high, rates->worse_clips, count_text(rates->clips, "clip"));
}

std::string words_text(const Transcripts& transcripts) {
  const auto& rates = transcripts.rates;
  if (!rates) return words_summary(transcripts);
  return fmt::format(
      "{} ({:.3g}%) and {} better, on {} words of true transcripts; {} of the reference's {} words "
      "changed",
      words_summary(transcripts),
      100.0 * static_cast<double>(rates->worse_clips) / static_cast<double>(rates->clips),
      rates->better_clips, transcripts.truth->words, transcripts.word_errors, transcripts.words);
}

std::string word_changes_text(const Transcripts& transcripts, const std::string& prefix) {
  constexpr size_t kShown = 10;
  const size_t count = transcripts.changes.size();
  std::string text;
  for (const WordChange& change : std::span(transcripts.changes).first(std::min(kShown, count)))
    text += fmt::format("  {}{}: \"{}\" -> \"{}\"\n", prefix, change.sample, change.reference,
                        change.candidate);
  return count > kShown
             ? fmt::format("{}  {}and more, which --json and --report list\n", text, prefix)
             : text;
}

}  // namespace snugfit
