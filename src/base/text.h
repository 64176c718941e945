#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit {

/// Bytes, or a number with a unit: "7MiB", "60 mb", "1.5GB".
int64_t parse_size(std::string_view text);
/// "206.9 MiB".
std::string size_text(int64_t bytes);
/// The whole text as a decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);
/// "1 tensor", "2 tensors".
std::string count_text(int64_t count, std::string_view noun);

/// Shell wildcards, with `*` crossing dots and slashes. A name always matches itself.
bool matches_glob(const std::string& pattern, const std::string& name);
std::string lowercase(std::string_view text);
std::string_view trimmed(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
/// A key that sorts "net.2" before "net.10".
std::string natural_key(std::string_view name);
/// With control characters escaped, so that a name from a file cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace snugfit
