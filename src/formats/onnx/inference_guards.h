#pragma once

#include <onnx/defs/schema.h>

#include <unordered_map>

#include "graph/graph.h"

/// ONNX's shape inference, here and within ONNX Runtime, trusts the graph that it is given.
namespace snugfit::onnx_format {

/// Null for an op that libonnx does not know.
const ::onnx::OpSchema* schema_of(const Node& node, const Graph& graph);

/// Throws unless the node has what its op requires, with numbers that arithmetic can hold.
void require_operands(const Node& node, const Graph& graph);

/// libonnx's schemas, which infer nothing where a declared size would become that many objects.
class BoundedSchemas final : public ::onnx::ISchemaRegistry {
 public:
  const ::onnx::OpSchema* GetSchema(const std::string& op, int opset,
                                    const std::string& domain) const override;

 private:
  mutable std::unordered_map<const ::onnx::OpSchema*, ::onnx::OpSchema> bounded_;
};

}  // namespace snugfit::onnx_format
