#include "base/json.h"

#include "base/limits.h"
#include "base/mapped_file.h"

namespace snugfit {
namespace {

// The parser does not recurse, but copying and printing its result do.
void require_within_limits(std::string_view text, size_t most_keys) {
  limits::require_at_most(limits::kHeaderBytes, text.size(), "bytes of JSON");
  int depth = 0;
  size_t values = 0;
  size_t keys = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == ':') ++keys;
    if (c == ',' || c == '[' || c == '{') ++values;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > limits::kNesting)
      fail("the JSON nests deeper than the limit of {}", limits::kNesting);
  }
  limits::require_at_most(limits::kObjects, values, "JSON values");
  limits::require_at_most(most_keys, keys, "JSON keys");
}

template <typename Result>
Result parse(std::string_view text, size_t most_keys) {
  require_within_limits(text, most_keys);
  return reading_json("the JSON", [&] { return Result::parse(text); });
}

}  // namespace

Json parse_json(std::string_view text) { return parse<Json>(text, limits::kConfigKeys); }
SortedJson parse_sorted_json(std::string_view text) {
  return parse<SortedJson>(text, limits::kObjects);
}

Json read_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  return in_context(path.string(), [&] { return parse_json(text_of(file.span())); });
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Shape json_integers(const SortedJson& list) {
  if (!list.is_array()) fail("expected a list of whole numbers, found {}", list.type_name());
  Shape numbers;
  for (const SortedJson& number : list) {
    if (!number.is_number_integer()) fail("expected a whole number, found {}", number.dump());
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

}  // namespace snugfit
