#pragma once

#include "model/format.h"

/// Ternary weights at five to a byte, and fp16 for the rest. docs/formats.md has the layout.
namespace snugfit::boopit {

constexpr std::string_view kTag = "boopit-1.58";

Format format();
std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& settings);
std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings);

}  // namespace snugfit::boopit
