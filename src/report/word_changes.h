#pragma once

#include <string>

#include "snugfit/results.h"

namespace snugfit {

/// A line for each of the first changes, starting with `prefix`.
std::string word_changes_text(const Transcripts& transcripts, const std::string& prefix);

}  // namespace snugfit
