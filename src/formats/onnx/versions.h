#pragma once

#include <string>

#include "graph/graph.h"
#include "model/version.h"

/// Which opsets and ops this release knows, and which ONNX Runtime they need.
namespace snugfit::onnx_format {

/// A standard op with an attribute or input that libonnx does not know is moved to this domain, so
/// that no pass takes it for the op that it knows. It is ONNX's other name for its own domain, and
/// the op moves back when it is written.
constexpr std::string_view kUnknownFormDomain = "ai.onnx";

void set_aside_unknown_forms(Graph& graph);

/// If not, any op may have a meaning that we do not know.
bool has_known_opset(const Graph& graph);
/// Throws, naming them, unless the opset and the form of each standard op are known.
void require_known_forms(const Graph& graph);

/// The first version of the file format that has the opset.
int64_t ir_version_for(int64_t opset);
/// The graph's own version of the file format, unless that is too old for its opset, or newer than
/// libonnx while its opset is not.
int64_t ir_version_of(const Graph& graph);

/// Whether it has ops of ONNX Runtime's own domain.
bool uses_runtime_ops(const Graph& graph);
/// "ONNX Runtime 1.22".
Version minimum_runtime(const Graph& graph, int64_t ir_version);

}  // namespace snugfit::onnx_format
