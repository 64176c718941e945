#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snugfit {

/// The known name that `given` is most likely a slip for, or an empty string if none is close.
std::string nearest_name(std::string_view given, const std::vector<std::string>& known);

/// ` (did you mean "int4"?)`, to follow an unknown name in a message. Empty for an empty
/// suggestion.
std::string suggesting(const std::string& suggestion);

/// Suggests the nearest name, if one is close.
std::string did_you_mean(std::string_view given, const std::vector<std::string>& known);

/// As `did_you_mean`, for a glob that matches none of the names. The suggestion matches some.
std::string did_you_mean_glob(const std::string& pattern, const std::vector<std::string>& names);

}  // namespace snugfit
