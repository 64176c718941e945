#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/transcripts.h"
#include "snugfit/results.h"
#include "verify/limits.h"

namespace snugfit {

/// What --max-wer asks for.
struct WordLimit {
  /// The largest rise of the word error rate, as a share. Without true transcripts it limits the
  /// changed words, since each of those adds at most one error.
  double added_rate = 0;
  /// Standard errors by which to stay below it. A search needs some, since it tries many candidates
  /// and one of them will be lucky.
  double margin = 0;
};

struct HeardClip {
  std::string name;
  Words reference;
  Words candidate;
  std::optional<Words> truth;
};

/// Adds the comparison of the words to the result, with its failures and doubts. `mode` names the
/// runtime's mode in a failure, if there are several. Says whether the reference heard any words,
/// without which they decide nothing.
bool judge_words(const std::vector<HeardClip>& clips, const Limits& limits,
                 const std::optional<WordLimit>& word_limit, const std::string& mode,
                 VerifyResult& result);

}  // namespace snugfit
