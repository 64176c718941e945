#pragma once

#include <initializer_list>
#include <string_view>

#include "graph/graph.h"

namespace snugfit {

/// The domain of ONNX Runtime's own ops.
constexpr std::string_view kRuntimeDomain = "com.microsoft";

/// In any body.
bool any_node(const Graph& graph, const std::function<bool(const Node&)>& test);
/// Whether it is one of these ops of ONNX's own domain.
bool is_any(const Node& node, std::initializer_list<std::string_view> ops);
/// Its float results are copies of its inputs' elements, or of a constant's.
bool only_moves_values(const Node& node);
/// Each element of its result depends on one element of each input.
bool is_elementwise(const Node& node);
bool is_reduction(const Node& node);
bool is_random(const Node& node);
bool has_bodies(const Node& node);

}  // namespace snugfit
