#include "base/json.h"

#include "base/limits.h"
#include "base/mapped_file.h"

namespace snugfit {
namespace {

// The parser does not recurse, but copying and printing its result do.
void require_shallow(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > limits::kNesting)
      fail("the JSON nests deeper than the limit of {}", limits::kNesting);
  }
}

template <typename Result>
Result parse(std::string_view text) {
  if (text.size() > limits::kHeaderBytes)
    fail("{} bytes of JSON exceed the limit of {}", text.size(), limits::kHeaderBytes);
  require_shallow(text);
  return reading_json("the JSON", [&] { return Result::parse(text); });
}

}  // namespace

Json parse_json(std::string_view text) { return parse<Json>(text); }
SortedJson parse_sorted_json(std::string_view text) { return parse<SortedJson>(text); }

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
