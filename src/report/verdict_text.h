#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snugfit/results.h"

/// What the text, the JSON and the page all say about a verdict.
namespace snugfit {

/// "passed", "failed" or "nothing shown".
std::string_view verdict_text(Verdict verdict);

/// The verdicts of a written model or folder: its own, or else those of its models.
std::vector<const VerifyResult*> comparisons_of(const WriteResult& result);
/// The worst of them. None if no outputs were compared.
std::optional<Verdict> verdict_of(const WriteResult& result);

/// Each measure beside its limit, such as "KL divergence 0.012 (limit 0.25)".
std::string measures_text(const std::vector<Measure>& measures);
/// The words that changed and, if there are true transcripts, each side's word error rate.
/// A line for each clip. With several clips, a line starts with the clip's name.
std::string transcripts_text(const std::vector<Transcript>& transcripts);
/// Such as "word error rate 5.1% -> 5.3%". With no true transcripts, it gives the changed words.
std::string words_summary(const Transcripts& transcripts);
std::string words_text(const Transcripts& transcripts);
/// A line for each of the first changes, starting with `prefix`.
std::string word_changes_text(const Transcripts& transcripts, const std::string& prefix);

}  // namespace snugfit
