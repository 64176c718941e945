#pragma once

#include <vector>

#include "data/samples.h"
#include "data/transcripts.h"
#include "snugfit/results.h"
#include "verify/limits.h"

namespace snugfit {

/// Each side has the words that it heard in each sample. A recording's true transcript is the .txt
/// file of the same name.
Transcripts compare_words(const std::vector<Words>& reference, const std::vector<Words>& candidate,
                          const Samples& samples);

/// Holds `result.transcripts` to the limits.
void judge_words(const Limits& limits, VerifyResult& result);

}  // namespace snugfit
