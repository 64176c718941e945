#pragma once

#include <functional>
#include <optional>
#include <string>

#include "graph/graph.h"

namespace snugfit {

/// Matrix products, convolutions, recurrent ops and attention.
bool has_multiply_adds(const Node& node);

/// Gives the number of elements that a value had in some run, if that is known.
using ElementCounts = std::function<std::optional<int64_t>(const std::string&)>;

/// How many multiply-adds one run of the op takes. Where `counts` does not say, an open size is
/// taken to be small.
double multiply_adds(const Graph& graph, const Node& node, const ElementCounts& counts = {});

/// From the value's type, with each open size taken to be small.
double estimated_count(const Graph& graph, const std::string& value);

}  // namespace snugfit
