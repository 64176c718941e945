#include "model/metadata.h"

namespace snugfit {

std::map<std::string, std::string> portable_metadata(const Model& model) {
  std::map<std::string, std::string> metadata = model.metadata;
  std::erase_if(metadata, [&](const auto& entry) {
    const auto& [key, value] = entry;
    const bool names_framework = key == "format" && model.format == "safetensors";
    const bool is_empty_object = (key == "config" || key == "extra") && value == "{}";
    return names_framework || is_empty_object || key.starts_with("snugfit.");
  });
  return metadata;
}

}  // namespace snugfit
