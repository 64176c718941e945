#include "model/metadata.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace snugfit {
namespace {

/// What transformers writes under "format", to say whose conventions the tensors follow.
constexpr auto kFrameworks = std::to_array<std::string_view>({"pt", "tf", "flax", "np", "mlx"});

}  // namespace

std::map<std::string, std::string> portable_metadata(const Model& model) {
  std::map<std::string, std::string> metadata = model.metadata;
  std::erase_if(metadata, [](const auto& entry) {
    const auto& [key, value] = entry;
    const bool names_framework = key == "format" && std::ranges::count(kFrameworks, value) > 0;
    const bool is_empty_object = (key == "config" || key == "extra") && value == "{}";
    return names_framework || is_empty_object || key.starts_with("snugfit.");
  });
  return metadata;
}

}  // namespace snugfit
