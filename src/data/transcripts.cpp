#include "data/transcripts.h"

#include <clocale>
#include <cwctype>
#include <set>

#include "base/error.h"
#include "base/mapped_file.h"

namespace snugfit {
namespace {

/// Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
bool is_written_without_spaces(char32_t c) {
  return (c >= 0xE00 && c < 0x10A0) || (c >= 0x1780 && c < 0x1800) || (c >= 0x3040 && c < 0xA000) ||
         c >= 0x20000;
}

/// Apostrophes, soft hyphens and joiners, which do not end a word: "don't" is one.
bool is_ignored(char32_t c) {
  return std::u32string_view(U"'\u2019\u02BC\u00AD\u200C\u200D").find(c) != std::u32string::npos;
}

bool is_combining_accent(char32_t c) { return c >= 0x300 && c < 0x370; }

std::u32string characters_of(std::string_view text) {
  try {
    if (text.find('\0') == std::string_view::npos)
      return fs::path(std::u8string(text.begin(), text.end())).u32string();
  } catch (const fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch)
  }
  fail("is not UTF-8 text");
}

fs::path transcript_beside(fs::path recording) {
  if (fs::exists(recording.replace_extension(".TXT"))) return recording;
  return recording.replace_extension(".txt");
}

}  // namespace

Words words_of(std::string_view text) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) fail("comparing transcripts needs the system's C.UTF-8 locale");
  std::vector<std::u32string> spelt;
  bool in_word = false;
  for (const char32_t c : characters_of(text)) {
    if (is_ignored(c)) continue;
    const bool is_letter = iswalnum_l(c, unicode) != 0 || (in_word && is_combining_accent(c));
    if (is_letter && (!in_word || is_written_without_spaces(c))) spelt.emplace_back();
    if (is_letter) spelt.back() += static_cast<char32_t>(towlower_l(c, unicode));
    in_word = is_letter && !is_written_without_spaces(c);
  }
  Words words;
  for (const std::u32string& word : spelt) {
    const std::u8string bytes = fs::path(word).u8string();
    words.emplace_back(bytes.begin(), bytes.end());
  }
  return words;
}

std::vector<Words> read_transcripts(const Samples& samples) {
  std::vector<Words> texts;
  std::set<fs::path> found;
  std::set<fs::path> missing;
  for (const std::string& name : samples.names) {
    texts.emplace_back();
    const auto recording = samples.recordings.find(name);
    if (recording == samples.recordings.end()) continue;
    const fs::path file = transcript_beside(recording->second.file);
    if (!fs::exists(fs::symlink_status(file))) {
      missing.insert(file);
      continue;
    }
    found.insert(file);
    texts.back() =
        in_context(file.native(), [&] { return words_of(text_of(MappedFile(file).span())); });
  }
  if (found.empty()) return {};
  if (!missing.empty())
    fail(
        "{}: this transcript is missing{}, while {} of the {} recordings have one. Add it, or move "
        "its recording away",
        missing.begin()->string(),
        missing.size() > 1 ? fmt::format(" (as are {} more)", missing.size() - 1) : "",
        found.size(), found.size() + missing.size());
  return texts;
}

}  // namespace snugfit
