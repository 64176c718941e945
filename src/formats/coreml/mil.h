#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "formats/coreml/schema.pb.h"
#include "formats/coreml/var.h"

/// Reading and making the messages of an ML Program.
namespace snugfit::coreml {

/// The tensors that a program's blob values stand for. In memory, a blob value's offset is an
/// index into it; only the package reader and writer see offsets in a file.
using Blobs = std::vector<Tensor>;

/// Nothing for a list, a tuple or a dictionary. A state gives the tensor that it wraps.
std::optional<Var> var_of(const std::string& name, const pb::ValueType& type);
/// The only output of an op that has one tensor output; throws otherwise.
Var output_of(const pb::Operation& op);
void set_type(pb::ValueType& type, DType dtype, const Shape& shape);

/// The element type of a model's input or output, which has other codes than a program's types.
std::optional<DType> array_type(int code);
int array_type_code(DType dtype);

Tensor tensor_of(const pb::Value& value, const Blobs& blobs);
std::string string_of(const pb::Value& value);
void set_immediate(pb::Value& value, const Tensor& tensor);
void set_string(pb::Value& value, std::string_view text);
/// Whether coremltools would put such a value in the blob file.
bool belongs_in_blob(DType dtype, int64_t count, int version);
/// As an immediate or as a new blob, whichever coremltools would choose.
void set_tensor(pb::Value& value, const Tensor& tensor, int version, Blobs& blobs);

const pb::Value* find_attribute(const pb::Operation& op, std::string_view key);
/// The first thing bound to the parameter.
const pb::Binding* find_binding(const pb::Operation& op, std::string_view key);
pb::Value& add_attribute(pb::Operation& op, std::string_view key);
pb::Binding& add_binding(pb::Operation& op, std::string_view key);

bool is_constexpr(const pb::Operation& op);
bool is_constant(const pb::Operation& op);

/// Each function's block, and then those nested in it, in program order.
void for_each_block(pb::Program& program, const std::function<void(pb::Block&)>& visit);
/// Every value in the program, wherever it is held.
void for_each_value(pb::Program& program, const std::function<void(pb::Value&)>& visit);

}  // namespace snugfit::coreml
