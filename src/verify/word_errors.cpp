#include "verify/word_errors.h"

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <numeric>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/text.h"

namespace snugfit {
namespace {

int64_t count_edits(const std::vector<std::u32string>& from,
                    const std::vector<std::u32string>& to) {
  std::vector<int64_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::u32string& word : from) {
    int64_t diagonal = row[0]++;
    for (size_t j = 0; j < to.size(); ++j)
      diagonal = std::exchange(
          row[j + 1], std::min({diagonal + (word == to[j] ? 0 : 1), row[j] + 1, row[j + 1] + 1}));
  }
  return row.back();
}

/// Thai, Lao, Khmer, Japanese and Chinese.
bool is_written_without_spaces(char32_t c) {
  return (c >= 0xE00 && c < 0xF00) || (c >= 0x1780 && c < 0x1800) || (c >= 0x3040 && c < 0xA000) ||
         c >= 0x20000;
}

/// In lower case and without punctuation. In a script without spaces, each character is a word.
std::vector<std::u32string> plain_words(std::string_view text) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) fail("comparing transcripts needs the system's C.UTF-8 locale");
  std::u32string characters;
  try {
    characters = fs::path(std::u8string(text.begin(), text.end())).u32string();
  } catch (const fs::filesystem_error&) {
    fail("is not UTF-8 text");
  }
  std::vector<std::u32string> words;
  bool in_word = false;
  for (const char32_t c : characters) {
    if (c == U'\'' || c == U'\u2019') continue;  // "don't" is one word
    const bool is_letter = iswalnum_l(c, unicode) != 0;
    if (is_letter && (!in_word || is_written_without_spaces(c))) words.emplace_back();
    if (is_letter) words.back() += static_cast<char32_t>(towlower_l(c, unicode));
    in_word = is_letter && !is_written_without_spaces(c);
  }
  return words;
}

/// Adds the fewest word edits between the two transcripts of one sample.
void add_word_changes(const Words& reference, const Words& candidate, const std::string& sample,
                      Transcripts& transcripts) {
  const size_t rows = reference.size();
  const size_t columns = candidate.size();
  // The edits that turn each tail of the reference into each tail of the candidate.
  std::vector<std::vector<int>> edits(rows + 1, std::vector<int>(columns + 1));
  for (size_t i = rows + 1; i-- > 0;)
    for (size_t j = columns + 1; j-- > 0;)
      edits[i][j] = i == rows || j == columns
                        ? static_cast<int>(rows - i + columns - j)
                        : std::min({edits[i + 1][j + 1] + (reference[i] == candidate[j] ? 0 : 1),
                                    edits[i + 1][j] + 1, edits[i][j + 1] + 1});
  transcripts.words += std::ssize(reference);
  transcripts.word_errors += edits[0][0];
  transcripts.word_error_rate = static_cast<double>(transcripts.word_errors) /
                                static_cast<double>(std::max<int64_t>(1, transcripts.words));

  constexpr size_t kListed = 200;
  bool in_change = false;
  const auto append = [](std::string& text, const std::string& word) {
    text += (text.empty() ? "" : " ") + word;
  };
  for (size_t i = 0, j = 0; (i < rows || j < columns) && transcripts.changes.size() < kListed;) {
    const bool both = i < rows && j < columns &&
                      edits[i][j] == edits[i + 1][j + 1] + (reference[i] == candidate[j] ? 0 : 1);
    const bool takes_reference = both || (i < rows && edits[i][j] == edits[i + 1][j] + 1);
    const bool differs = !both || reference[i] != candidate[j];
    if (differs && !in_change) transcripts.changes.push_back({sample});
    if (differs && takes_reference) append(transcripts.changes.back().reference, reference[i]);
    if (differs && (both || !takes_reference))
      append(transcripts.changes.back().candidate, candidate[j]);
    in_change = differs;
    i += takes_reference ? 1 : 0;
    j += both || !takes_reference ? 1 : 0;
  }
}

/// The windows of a recording are judged together against its transcript.
void add_true_errors(const fs::path& transcript, std::span<const Words> reference,
                     std::span<const Words> candidate, TrueWordErrors& errors) {
  const auto joined = [](std::span<const Words> windows) {
    std::string text;
    for (const Words& words : windows) text += fmt::format("{} ", fmt::join(words, " "));
    return plain_words(text);
  };
  const auto truth = in_context(
      transcript.native(), [&] { return plain_words(text_of(MappedFile(transcript).span())); });
  errors.words += std::ssize(truth);
  errors.reference_errors += count_edits(truth, joined(reference));
  errors.candidate_errors += count_edits(truth, joined(candidate));
}

}  // namespace

Transcripts compare_words(const std::vector<Words>& reference, const std::vector<Words>& candidate,
                          const Samples& samples) {
  Transcripts transcripts;
  for (size_t i = 0; i < reference.size(); ++i)
    add_word_changes(reference[i], candidate[i], samples.names[i], transcripts);
  const auto file_of = [&](size_t i) {
    const auto found =
        i < reference.size() ? samples.recordings.find(samples.names[i]) : samples.recordings.end();
    return found != samples.recordings.end() ? found->second.file : fs::path();
  };
  for (size_t i = 0; i < reference.size(); ++i) {
    const fs::path transcript = file_of(i).replace_extension(".txt");
    if (file_of(i).empty() || !fs::is_regular_file(transcript)) continue;
    // Calibration may have kept only some windows of a recording for the check.
    const size_t pieces = samples.recordings.at(samples.names[i]).pieces;
    if (file_of(i + pieces - 1) != file_of(i)) continue;
    if (!transcripts.truth) transcripts.truth.emplace();
    add_true_errors(transcript, std::span(reference).subspan(i, pieces),
                    std::span(candidate).subspan(i, pieces), *transcripts.truth);
  }
  return transcripts;
}

void judge_words(const Limits& limits, VerifyResult& result) {
  Transcripts& words = *result.transcripts;
  const auto add = [&](const char* name, double value, double limit) {
    words.measures.push_back({name, value, limits.is_given ? std::nullopt : std::optional(limit),
                              limits.is_given || value <= limit});
    return !words.measures.back().within_limit;
  };
  double limit = limits.changed_words;
  if (const auto& truth = words.truth; truth && truth->words > 0) {
    const auto rate = [&](int64_t errors) {
      return static_cast<double>(errors) / static_cast<double>(truth->words);
    };
    if (add("added word error rate", rate(truth->candidate_errors - truth->reference_errors),
            limit))
      result.failures.push_back(fmt::format(
          "the word error rate rises from {:.3g}% to {:.3g}%, by more than the limit of {:.3g} "
          "points",
          100 * rate(truth->reference_errors), 100 * rate(truth->candidate_errors), 100 * limit));
    // A word that the reference gets wrong loses nothing by changing, and it changes easily.
    limit *= 1 + 10 * std::min(rate(truth->reference_errors), 0.3);
  }
  if (add("share of changed words", words.word_error_rate, limit))
    result.failures.push_back(fmt::format("{} of {} words changed, above the limit of {:.3g}%",
                                          words.word_errors, words.words, 100 * limit));
  if (const ShareInterval interval(words.word_errors, words.words);
      !limits.is_given && interval.cannot_tell(limit))
    result.doubts.push_back(
        fmt::format("the reference says {}, too few to tell: with {} changed, the true share may "
                    "be from {:.1f}% to {:.0f}%",
                    count_text(words.words, "word"), words.word_errors,
                    100 * std::max(0.0, interval.low), 100 * interval.high));
}

}  // namespace snugfit
