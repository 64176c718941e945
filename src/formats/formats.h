#pragma once

#include <string_view>

#include "model/format.h"

/// The table of formats, and how a file is recognized.
namespace snugfit {

const std::vector<Format>& all_formats();
/// The format that a model was read from. Null for arrays that came from memory.
const Format* format_of(const Model& model);
/// The formats that list an option as their own. It is empty for an option that all formats take.
std::vector<const Format*> formats_taking(std::string_view option);
/// By name or extension. Throws, listing those that we write, if it is none of them.
const Format& writable_format(std::string_view name);
std::vector<std::string> writable_format_names();
/// For an output whose extension names no format.
[[noreturn]] void refuse_output_extension(const fs::path& output);
/// Null if the path's extension belongs to no format.
const Format* format_by_extension(const fs::path& path);
/// By content. Throws, saying what the path holds where that is known, if it is no model.
const Format& format_of(const fs::path& path);

bool is_package(const fs::path& path);

}  // namespace snugfit
