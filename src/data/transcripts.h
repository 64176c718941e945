#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/samples.h"

namespace snugfit {

using Words = std::vector<std::string>;

/// In lower case and without punctuation. In a script without spaces, each character is a word.
/// Throws if the text is not UTF-8.
Words words_of(std::string_view text);

/// For each sample, the words of the .txt file beside its recording. Empty if no recording has one.
/// Throws if only some do, since a rate over those would pass for that of all.
std::vector<Words> read_transcripts(const Samples& samples);

}  // namespace snugfit
