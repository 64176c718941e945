#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/shape.h"

namespace snugfit {

/// Keeps keys in order, but finds them by a linear search: for small objects only.
using Json = nlohmann::ordered_json;
/// For headers that list tensors.
using SortedJson = nlohmann::json;

Json parse_json(std::string_view text);
SortedJson parse_sorted_json(std::string_view text);
Json read_json_file(const std::filesystem::path& path);
/// Bytes that are not UTF-8, as a file name may have, become U+FFFD.
std::string json_text(const Json& json, int indent = -1);
/// Throws unless it is a list of whole numbers.
Shape json_integers(const SortedJson& list);

/// Turns a missing key or a wrong type within `work` into an Error about `what`.
template <typename Work>
auto reading_json(std::string_view what, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("{} is malformed: {}", what, message.substr(message.find("] ") + 2));
  }
}

}  // namespace snugfit
