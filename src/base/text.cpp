#include "base/text.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"

namespace snugfit {

int64_t parse_size(std::string_view text) {
  static constexpr auto kUnits =
      std::to_array<std::pair<std::string_view, double>>({{"", 1},
                                                          {"b", 1},
                                                          {"bytes", 1},
                                                          {"kb", 1e3},
                                                          {"mb", 1e6},
                                                          {"gb", 1e9},
                                                          {"tb", 1e12},
                                                          {"kib", 0x1p10},
                                                          {"mib", 0x1p20},
                                                          {"gib", 0x1p30},
                                                          {"tib", 0x1p40}});
  text = trimmed(text);
  const size_t digits = std::min(text.find_first_not_of("0123456789.eE+"), text.size());
  // libc++ has std::from_chars for floats only on the newest macOS.
  std::istringstream stream{std::string(text.substr(0, digits))};
  stream.imbue(std::locale::classic());
  double number = 0;
  const bool is_number = stream >> number && stream.eof();
  const std::string unit = lowercase(trimmed(text.substr(digits)));
  for (const auto& [name, factor] : kUnits)
    if (is_number && name == unit && number * factor >= 1 && number * factor < 0x1p62)
      return static_cast<int64_t>(std::floor(number * factor + 1e-3));
  fail(
      "\"{}\" is not a size; give bytes, or a number with kB, MB, GB, KiB, MiB or GiB, such as "
      "60MB or 7.5MiB",
      text);
}

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size, size < 10 ? 2 : 1, kUnits[unit]);
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::string count_text(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

bool matches_glob(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower)
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.size(), text.find(separator, start));
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string natural_key(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of(kDigits), name.size());
    key += digits > 0 ? fmt::format("{:0>20}", name.substr(0, digits)) : std::string(1, name[0]);
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

std::string printable(std::string_view text) {
  using nlohmann::json;
  const bool is_ascii = std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; });
  const std::string valid =
      is_ascii ? std::string(text)
               : json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace))
                     .get<std::string>();
  std::string shown;
  for (const uint8_t byte : valid) {
    const bool is_c1 = byte >= 0x80 && byte < 0xA0 && shown.back() == '\xC2';
    if (is_c1) shown.pop_back();
    if ((byte < 0x20 && byte != '\n') || byte == 0x7F || is_c1)
      shown += fmt::format("\\x{:02x}", byte);
    else
      shown += static_cast<char>(byte);
  }
  return shown;
}

}  // namespace snugfit
