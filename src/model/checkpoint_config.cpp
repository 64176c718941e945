#include "model/checkpoint_config.h"

namespace snugfit {

fs::path folder_of(const Model& checkpoint) {
  const fs::path& path = checkpoint.path;
  if (path.empty() || fs::is_directory(path)) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

Json config_beside(const Model& checkpoint) {
  const fs::path file = folder_of(checkpoint) / "config.json";
  if (checkpoint.path.empty() || !fs::is_regular_file(file)) return Json::object();
  const Json config = read_json_file(file);
  return config.is_object() ? config : Json::object();
}

}  // namespace snugfit
