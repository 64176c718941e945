#include "formats/onnx/open_sizes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "formats/onnx/libonnx.h"
#include "formats/onnx/versions.h"

namespace snugfit::onnx_format {

decltype(Graph::types) types_with_named_sizes(const Graph& graph) {
  if (!has_known_opset(graph)) return {};
  Graph inferred = graph;
  try {
    set_aside_unknown_forms(inferred);
    infer_types(inferred);
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    return {};  // the file runs without them
  }
  const auto is_made_up = [](const Dim& dim) { return dim.symbol.starts_with("unk__"); };
  std::erase_if(inferred.types, [&](const auto& entry) {
    const auto& [name, type] = entry;
    return graph.types.contains(name) || !type.dims || std::ranges::none_of(*type.dims, is_made_up);
  });
  return std::move(inferred.types);
}

}  // namespace snugfit::onnx_format
