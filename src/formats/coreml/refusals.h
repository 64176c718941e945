#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit::coreml {

/// Throws one error for all the ops, which are listed by reason. Does nothing if there are none.
void refuse_all(std::string_view problem,
                const std::map<std::string, std::vector<std::string>>& ops_by_reason);

}  // namespace snugfit::coreml
