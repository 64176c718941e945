#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <vector>

#include "graph/graph.h"
#include "model/model.h"

/// Between a Graph and ONNX's messages. Whatever a Graph does not model travels in its `opaque`
/// fields, so nothing is lost either way.
namespace snugfit::onnx_format {

/// Gives the bytes of a tensor whose message only refers to them.
using TensorLoader = std::function<Tensor(const ::onnx::TensorProto&, DType, const Shape&)>;

/// Takes the message apart. Local functions must have been inlined.
Graph to_graph(::onnx::ModelProto& model, const TensorLoader& load,
               std::vector<std::string>& warnings);
ValueType to_value_type(const ::onnx::TypeProto& type);
void set_dims(::onnx::TensorShapeProto& shape, const std::vector<Dim>& dims);

enum class Purpose : uint8_t {
  Running,
  Inference,  ///< which must trust neither default values nor ops of an unknown form
};

/// Large constants are left out, and listed in `large`.
::onnx::ModelProto to_message(const Graph& graph, Purpose purpose, std::vector<NamedTensor>& large);
/// With a name, a type and a shape, but no data.
::onnx::TensorProto tensor_header(const std::string& name, DType dtype, const Shape& shape);
/// Refers to data that is kept elsewhere.
void add_external_entry(::onnx::TensorProto& tensor, std::string_view key, std::string_view value);

}  // namespace snugfit::onnx_format
