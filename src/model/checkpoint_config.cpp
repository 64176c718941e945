#include "model/checkpoint_config.h"

#include "base/limits.h"
#include "base/mapped_file.h"

namespace snugfit {

std::string without_python_floats(std::string_view json) {
  std::string clean;
  bool quoted = false;
  while (!json.empty()) {
    const size_t length = quoted                          ? 0
                          : json.starts_with("NaN")       ? 3
                          : json.starts_with("Infinity")  ? 8
                          : json.starts_with("-Infinity") ? 9
                                                          : 0;
    if (json[0] == '"') quoted = !quoted;
    const std::string_view taken = json.substr(0, length > 0 ? length : json[0] == '\\' ? 2 : 1);
    clean += length > 0 ? "null" : taken;
    json.remove_prefix(taken.size());
  }
  return clean;
}

fs::path folder_of(const Model& checkpoint) {
  const fs::path& path = checkpoint.path;
  if (path.empty() || fs::is_directory(path)) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

Json config_beside(const Model& checkpoint) {
  const fs::path file = folder_of(checkpoint) / "config.json";
  if (checkpoint.path.empty() || !fs::is_regular_file(file)) return Json::object();
  const MappedFile text(file);
  const Json config = in_context(file.native(), [&] {
    limits::require_at_most(limits::kHeaderBytes, text.size(), "bytes of JSON");
    return parse_json(without_python_floats(text_of(text.span())));
  });
  return config.is_object() ? config : Json::object();
}

}  // namespace snugfit
