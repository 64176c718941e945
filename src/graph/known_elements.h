#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/editing.h"

namespace snugfit {

using Elements = std::vector<std::optional<int64_t>>;

/// The elements of a small integer tensor that is put together from constants and computed values,
/// as exporters do for pads and sizes. A computed one is none. Empty if even their number is
/// unknown.
Elements known_elements(const Graph& graph, const GraphIndex& index, const std::string& name);

}  // namespace snugfit
