#include "base/suggestions.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace snugfit {
namespace {

/// Names come from files, and comparing two takes the product of their lengths.
constexpr size_t kLongestName = 200;

/// The insertions, deletions, replacements and swaps of neighbours that turn one into the other.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> above(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

/// Case and separators are the commonest slips, so they cost nothing.
std::string comparable(std::string_view name) {
  std::string text = lowercase(name);
  std::erase_if(text, [](char c) { return c == '-' || c == '_' || c == ' '; });
  return text;
}

}  // namespace

std::string suggesting(const std::string& suggestion) {
  return suggestion.empty() ? "" : fmt::format(" (did you mean \"{}\"?)", suggestion);
}

std::string nearest_name(std::string_view given, const std::vector<std::string>& known) {
  const std::string wanted = comparable(given);
  if (wanted.empty() || wanted.size() > kLongestName) return {};
  const size_t most_edits = std::min<size_t>(wanted.size() / 3, 3);
  std::string best;
  size_t best_edits = most_edits + 2;
  for (const std::string& name : known) {
    if (name == given || name.size() > kLongestName) continue;
    const std::string other = comparable(name);
    size_t edits = edit_distance(wanted, other);
    if (edits > most_edits) {
      // An abbreviation ranks after every misspelling.
      if (wanted.size() < 3 || !other.starts_with(wanted)) continue;
      edits = most_edits + 1;
    }
    if (edits >= best_edits) continue;
    best = name;
    best_edits = edits;
  }
  return best;
}

std::string did_you_mean(std::string_view given, const std::vector<std::string>& known) {
  return suggesting(nearest_name(given, known));
}

std::string did_you_mean_glob(const std::string& pattern, const std::vector<std::string>& names) {
  if (pattern.empty()) return {};
  const auto widened = [&](const std::string& glob) -> std::string {
    const std::string open_end = glob.ends_with('*') ? glob : glob + '*';
    for (const std::string& tried : {glob, open_end, '*' + glob, '*' + open_end})
      for (const std::string& name : names)
        if (matches_glob(tried, name)) return tried;
    return {};
  };
  if (const std::string glob = widened(pattern); !glob.empty())
    return glob == pattern ? "" : suggesting(glob);

  // Each word that no name has becomes the nearest word that one has.
  constexpr const char* kBreaks = "./*?";
  std::set<std::string> distinct;
  for (const std::string& name : names)
    for (const std::string_view part : split(name, '/'))
      for (const std::string_view word : split(part, '.')) distinct.emplace(word);
  const std::vector<std::string> words(distinct.begin(), distinct.end());
  std::string corrected;
  for (size_t start = 0; start < pattern.size();) {
    const size_t end = std::min(pattern.find_first_of(kBreaks, start), pattern.size());
    const std::string word = pattern.substr(start, end - start);
    const std::string nearest = distinct.contains(word) ? word : nearest_name(word, words);
    corrected += (nearest.empty() ? word : nearest) + pattern.substr(end, 1);
    start = end + 1;
  }
  const std::string glob = widened(corrected);
  return glob.empty() ? did_you_mean(pattern, names) : suggesting(glob);
}

}  // namespace snugfit
