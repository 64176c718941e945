#include "verify/word_errors.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace snugfit {
namespace {

constexpr double kStandardErrorsAt95 = 1.96;
constexpr size_t kListedChanges = 200;

enum class Edit : uint8_t { Keep, Replace, Delete, Insert };

/// The fewest edits that turn one list of words into the other, with the words that are kept.
std::vector<Edit> align(const Words& from, const Words& to) {
  // `first_edit` has the best first step for each pair of tails, and `costs` one row of totals.
  const size_t width = to.size() + 1;
  std::vector<Edit> first_edit((from.size() + 1) * width, Edit::Insert);
  std::vector<size_t> costs(width);
  std::iota(costs.rbegin(), costs.rend(), 0);
  for (size_t i = from.size(); i-- > 0;) {
    size_t diagonal = costs.back()++;
    first_edit[i * width + to.size()] = Edit::Delete;
    for (size_t j = to.size(); j-- > 0;) {
      const bool is_same = from[i] == to[j];
      const auto [cost, edit] = std::min<std::pair<size_t, Edit>>(
          {{diagonal + (is_same ? 0 : 1), is_same ? Edit::Keep : Edit::Replace},
           {costs[j] + 1, Edit::Delete},
           {costs[j + 1] + 1, Edit::Insert}});
      diagonal = std::exchange(costs[j], cost);
      first_edit[i * width + j] = edit;
    }
  }
  std::vector<Edit> edits;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    edits.push_back(first_edit[i * width + j]);
    if (edits.back() != Edit::Insert) ++i;
    if (edits.back() != Edit::Delete) ++j;
  }
  return edits;
}

int64_t count_errors(const std::vector<Edit>& edits) {
  return std::ssize(edits) - std::ranges::count(edits, Edit::Keep);
}

double share(double count, int64_t total) {
  return count / static_cast<double>(std::max<int64_t>(total, 1));
}

void add_changes(const HeardClip& clip, Transcripts& words) {
  const std::vector<Edit> edits = align(clip.reference, clip.candidate);
  words.words += std::ssize(clip.reference);
  words.word_errors += count_errors(edits);
  words.word_error_rate = share(static_cast<double>(words.word_errors), words.words);

  const auto append = [](std::string& text, const std::string& word) {
    text += text.empty() ? word : " " + word;
  };
  size_t i = 0;
  size_t j = 0;
  Edit previous = Edit::Keep;
  for (const Edit edit : edits) {
    if (edit != Edit::Keep) {
      if (previous == Edit::Keep && words.changes.size() == kListedChanges) return;
      if (previous == Edit::Keep) words.changes.push_back({clip.name});
      if (edit != Edit::Insert) append(words.changes.back().reference, clip.reference[i]);
      if (edit != Edit::Delete) append(words.changes.back().candidate, clip.candidate[j]);
    }
    if (edit != Edit::Insert) ++i;
    if (edit != Edit::Delete) ++j;
    previous = edit;
  }
}

struct ClipErrors {
  double words;
  double added;
};

/// Of the number of added errors. Errors come in bursts, so clips are the independent units. A few
/// clips say little about their own spread, so it is at least that of errors that come one by one.
double variance_of_added(const std::vector<ClipErrors>& clips, double added_rate) {
  double by_clip = 0;
  double one_by_one = 0;
  for (const ClipErrors& clip : clips) {
    by_clip += std::pow(clip.added - added_rate * clip.words, 2);
    one_by_one += std::abs(clip.added);
  }
  const auto count = static_cast<double>(clips.size());
  return std::max(count > 1 ? by_clip * count / (count - 1) : 0, one_by_one);
}

/// Adds the errors against the true transcripts. Gives the standard error of the added rate.
double add_true_errors(const std::vector<HeardClip>& clips, Transcripts& words) {
  TrueWordErrors counts;
  WordErrorRates rates;
  std::vector<ClipErrors> by_clip;
  for (const HeardClip& clip : clips) {
    if (!clip.truth) continue;
    const int64_t before = count_errors(align(*clip.truth, clip.reference));
    const int64_t after = count_errors(align(*clip.truth, clip.candidate));
    counts.words += std::ssize(*clip.truth);
    counts.reference_errors += before;
    counts.candidate_errors += after;
    ++rates.clips;
    rates.worse_clips += after > before ? 1 : 0;
    rates.better_clips += after < before ? 1 : 0;
    by_clip.push_back(
        {static_cast<double>(clip.truth->size()), static_cast<double>(after - before)});
  }
  if (by_clip.empty()) return 0;
  words.truth = counts;
  if (counts.words == 0) return 0;
  rates.reference = share(static_cast<double>(counts.reference_errors), counts.words);
  rates.candidate = share(static_cast<double>(counts.candidate_errors), counts.words);
  rates.added =
      share(static_cast<double>(counts.candidate_errors - counts.reference_errors), counts.words);
  const double variance = variance_of_added(by_clip, rates.added);
  // One more error is allowed for, so that equal transcripts do not claim certainty.
  const double reach = share(kStandardErrorsAt95 * std::sqrt(variance + 1), counts.words);
  rates.added_low = rates.added - reach;
  rates.added_high = rates.added + reach;
  words.rates = rates;
  return share(std::sqrt(variance), counts.words);
}

struct WordFindings {
  std::vector<std::string> failures;
  std::vector<std::string> doubts;
};

void judge_true_errors(std::optional<double> limit, double margin, Transcripts& words,
                       WordFindings& findings) {
  const WordErrorRates& rates = *words.rates;
  const bool is_within = !limit || rates.added + margin <= *limit;
  words.measures.push_back({"added word error rate", rates.added, limit, is_within});
  if (!is_within)
    findings.failures.push_back(
        fmt::format("the word error rate rises from {:.3g}% to {:.3g}%, by more than the limit of "
                    "{:.3g} points",
                    100 * rates.reference, 100 * rates.candidate, 100 * *limit));
}

void judge_changed_words(std::optional<double> limit, double margin, Transcripts& words,
                         WordFindings& findings) {
  const bool is_within = !limit || words.word_error_rate + margin <= *limit;
  words.measures.push_back({"share of changed words", words.word_error_rate, limit, is_within});
  if (!is_within)
    findings.failures.push_back(fmt::format("{} of {} words changed, above the limit of {:.3g}%",
                                            words.word_errors, words.words, 100 * *limit));
}

std::string too_few_changed(const Transcripts& words) {
  const ShareInterval interval(words.word_errors, words.words);
  return fmt::format(
      "the reference says {}, too few to tell: with {} changed, the true share may be from {:.1f}% "
      "to {:.2g}%",
      count_text(words.words, "word"), words.word_errors, 100 * std::max(0.0, interval.low),
      std::min(100 * interval.high, 99.0));
}

std::string too_few_true(const Transcripts& words) {
  return fmt::format(
      "the transcripts have {}, too few to tell: the word error rate may change by {:+.2f} to "
      "{:+.2f} points",
      count_text(words.truth->words, "word"), 100 * words.rates->added_low,
      100 * words.rates->added_high);
}

WordFindings judge_by_default(const Limits& limits, Transcripts& words) {
  const auto unless_given = [&](double limit) {
    return limits.is_given ? std::nullopt : std::optional(limit);
  };
  WordFindings findings;
  double limit = limits.changed_words;
  if (words.rates) {
    judge_true_errors(unless_given(limit), 0, words, findings);
    // A word that the reference gets wrong loses nothing by changing, and it changes easily.
    limit *= 1 + 10 * std::min(words.rates->reference, 0.3);
  }
  judge_changed_words(unless_given(limit), 0, words, findings);
  if (limits.is_given) return findings;
  if (ShareInterval(words.word_errors, words.words).cannot_tell(limit))
    findings.doubts.push_back(too_few_changed(words));
  else if (words.rates && ShareInterval::cannot_tell(words.rates->added_low,
                                                     words.rates->added_high, limits.changed_words))
    findings.doubts.push_back(too_few_true(words));
  return findings;
}

WordFindings judge_by_limit(const WordLimit& limit, double standard_error, Transcripts& words) {
  const auto straddles = [&](double low, double high) {
    return low <= limit.added_rate && high > limit.added_rate;
  };
  WordFindings findings;
  if (words.rates) {
    judge_true_errors(limit.added_rate, limit.margin * standard_error, words, findings);
    judge_changed_words(std::nullopt, 0, words, findings);
    if (straddles(words.rates->added_low, words.rates->added_high))
      findings.doubts.push_back(too_few_true(words));
    return findings;
  }
  judge_changed_words(limit.added_rate,
                      share(limit.margin * std::sqrt(words.word_errors), words.words), words,
                      findings);
  if (const ShareInterval interval(words.word_errors, words.words);
      straddles(interval.low, interval.high))
    findings.doubts.push_back(too_few_changed(words));
  findings.doubts.emplace_back(
      "no clip has a transcript, so --max-wer limits the changed words, which is stricter");
  return findings;
}

}  // namespace

bool judge_words(const std::vector<HeardClip>& clips, const Limits& limits,
                 const std::optional<WordLimit>& word_limit, const std::string& mode,
                 VerifyResult& result) {
  Transcripts words;
  for (const HeardClip& clip : clips) add_changes(clip, words);
  const double standard_error = add_true_errors(clips, words);
  const bool has_words = words.words > 0;
  WordFindings findings;
  if (!has_words)
    findings.doubts.emplace_back(
        word_limit ? "the reference hears no words in these inputs"
                   : "the reference hears no words in these inputs, so its scores decide");
  else if (word_limit)
    findings = judge_by_limit(*word_limit, standard_error, words);
  else
    findings = judge_by_default(limits, words);
  for (const std::string& failure : findings.failures)
    result.failures.push_back(mode.empty() ? failure : fmt::format("on {}, {}", mode, failure));
  result.doubts.insert(result.doubts.end(), findings.doubts.begin(), findings.doubts.end());
  if (!result.transcripts) result.transcripts = std::move(words);
  return has_words;
}

}  // namespace snugfit
