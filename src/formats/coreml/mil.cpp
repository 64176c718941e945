#include "formats/coreml/mil.h"

#include <array>

#include "base/cast.h"
#include "base/error.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

constexpr auto kTypeRows = std::to_array<std::pair<DType, int>>({
    {DType::Bool, 1},        {DType::String, 2},      {DType::Float16, 10}, {DType::Float32, 11},
    {DType::Float64, 12},    {DType::BFloat16, 13},   {DType::Int8, 21},    {DType::Int16, 22},
    {DType::Int32, 23},      {DType::Int64, 24},      {DType::Int4, 25},    {DType::UInt8, 31},
    {DType::UInt16, 32},     {DType::UInt32, 33},     {DType::UInt64, 34},  {DType::UInt4, 35},
    {DType::UInt2, 36},      {DType::UInt1, 37},      {DType::UInt6, 38},   {DType::UInt3, 39},
    {DType::Float8E4M3, 40}, {DType::Float8E5M2, 41},
});
constexpr DTypeCodes<int> kTypes(kTypeRows);

constexpr auto kArrayTypeRows = std::to_array<std::pair<DType, int>>({
    {DType::Float16, 65552},
    {DType::Float32, 65568},
    {DType::Float64, 65600},
    {DType::Int8, 131080},
    {DType::Int32, 131104},
});
constexpr DTypeCodes<int> kArrayTypes(kArrayTypeRows);

template <typename Stored, typename Field>
Tensor from_field(DType stored_type, const Field& field, const Var& var) {
  return cast(Tensor::of(stored_type, var.shape, std::vector<Stored>(field.begin(), field.end())),
              var.dtype);
}

template <typename Field, typename Values>
void to_field(Field& field, const Values& values) {
  field.Assign(values.begin(), values.end());
}

void visit_value(pb::Value& value, const std::function<void(pb::Value&)>& visit) {
  visit(value);
  if (!value.has_immediate()) return;
  pb::Value::Immediate& immediate = *value.mutable_immediate();
  if (immediate.has_tuple())
    for (pb::Value& item : *immediate.mutable_tuple()->mutable_values()) visit_value(item, visit);
  if (immediate.has_list())
    for (pb::Value& item : *immediate.mutable_list()->mutable_values()) visit_value(item, visit);
  if (immediate.has_dictionary())
    for (auto& pair : *immediate.mutable_dictionary()->mutable_pairs())
      visit_value(*pair.mutable_value(), visit);
}

void visit_block(pb::Block& block, const std::function<void(pb::Block&)>& visit) {
  visit(block);
  for (pb::Operation& op : *block.mutable_operations())
    for (pb::Block& inner : *op.mutable_blocks()) visit_block(inner, visit);
}

}  // namespace

std::optional<Var> var_of(const std::string& name, const pb::ValueType& type) {
  if (type.has_state()) return var_of(name, type.state().wrapped());
  if (!type.has_tensor()) return std::nullopt;
  const std::optional<DType> dtype = kTypes.dtype(type.tensor().data_type());
  if (!dtype) fail("\"{}\" has the unknown element type {}", name, type.tensor().data_type());
  Var var{name, *dtype, {}};
  for (const pb::Dimension& dimension : type.tensor().dimensions())
    var.shape.push_back(dimension.has_constant() ? static_cast<int64_t>(dimension.constant().size())
                                                 : kUnknownSize);
  return var;
}

Var output_of(const pb::Operation& op) {
  std::optional<Var> var;
  if (op.outputs_size() == 1) var = var_of(op.outputs(0).name(), op.outputs(0).type());
  if (!var) fail("a {} op does not have one tensor as its output", op.type());
  return *var;
}

void set_type(pb::ValueType& type, DType dtype, const Shape& shape) {
  const std::optional<int> code = kTypes.code(dtype);
  if (!code) fail("Core ML has no {} type", dtype);
  pb::TensorType& tensor = *type.mutable_tensor();
  tensor.set_data_type(*code);
  tensor.set_rank(std::ssize(shape));
  tensor.clear_dimensions();
  for (const int64_t size : shape) {
    if (size == kUnknownSize)
      tensor.add_dimensions()->mutable_unknown();
    else
      tensor.add_dimensions()->mutable_constant()->set_size(size);
  }
}

std::optional<DType> array_type(int code) { return kArrayTypes.dtype(code); }
int array_type_code(DType dtype) { return kArrayTypes.code(dtype).value(); }

Tensor tensor_of(const pb::Value& value, const Blobs& blobs) {
  const std::optional<Var> var = var_of("a constant", value.type());
  if (!var) fail("a constant is not a tensor");
  if (value.has_blob()) return blobs.at(value.blob().offset()).viewed_as(var->dtype, var->shape);
  const pb::TensorValue& tensor = value.immediate().tensor();
  switch (tensor.value_case()) {
    case pb::TensorValue::kFloats:
      return from_field<float>(DType::Float32, tensor.floats().values(), *var);
    case pb::TensorValue::kInts:
      return from_field<int32_t>(DType::Int32, tensor.ints().values(), *var);
    case pb::TensorValue::kBools:
      return from_field<uint8_t>(DType::Bool, tensor.bools().values(), *var);
    case pb::TensorValue::kLongs:
      return from_field<int64_t>(DType::Int64, tensor.longs().values(), *var);
    case pb::TensorValue::kDoubles:
      return from_field<double>(DType::Float64, tensor.doubles().values(), *var);
    default: return {var->dtype, var->shape, Bytes::owning(std::string(tensor.raw().values()))};
  }
}

std::string string_of(const pb::Value& value) {
  const auto& strings = value.immediate().tensor().strings().values();
  if (strings.size() != 1) fail("a constant is not a string");
  return strings[0];
}

void set_immediate(pb::Value& value, const Tensor& tensor) {
  set_type(*value.mutable_type(), tensor.dtype(), tensor.shape());
  pb::TensorValue& stored = *value.mutable_immediate()->mutable_tensor();
  switch (tensor.dtype()) {
    case DType::Float32:
      return to_field(*stored.mutable_floats()->mutable_values(), to_floats(tensor));
    case DType::Bool:
      return to_field(*stored.mutable_bools()->mutable_values(), to_integers(tensor));
    case DType::Int16:
    case DType::UInt16:
    case DType::Int32:
      return to_field(*stored.mutable_ints()->mutable_values(), to_integers(tensor));
    default: stored.mutable_raw()->set_values(text_of(tensor.bytes().span()));
  }
}

void set_string(pb::Value& value, std::string_view text) {
  set_type(*value.mutable_type(), DType::String, {});
  value.mutable_immediate()->mutable_tensor()->mutable_strings()->add_values(text);
}

bool belongs_in_blob(DType dtype, int64_t count, int version) {
  if (count < 10) return false;
  if (dtype == DType::Float16 || dtype == DType::Float32 || dtype == DType::Int8 ||
      dtype == DType::UInt8)
    return true;
  return version >= kIos18 && is_integer(dtype) && bits_of(dtype) <= 32;
}

void set_tensor(pb::Value& value, const Tensor& tensor, int version, Blobs& blobs) {
  if (!belongs_in_blob(tensor.dtype(), tensor.count(), version))
    return set_immediate(value, tensor);
  set_type(*value.mutable_type(), tensor.dtype(), tensor.shape());
  value.mutable_blob()->set_offset(blobs.size());
  blobs.push_back(tensor);
}

const pb::Value* find_attribute(const pb::Operation& op, std::string_view key) {
  for (const pb::Attribute& attribute : op.attributes())
    if (attribute.key() == key) return &attribute.value();
  return nullptr;
}

const pb::Binding* find_binding(const pb::Operation& op, std::string_view key) {
  for (const pb::Input& input : op.inputs())
    if (input.key() == key && input.value().bindings_size() > 0) return &input.value().bindings(0);
  return nullptr;
}

pb::Value& add_attribute(pb::Operation& op, std::string_view key) {
  pb::Attribute& attribute = *op.add_attributes();
  attribute.set_key(key);
  return *attribute.mutable_value();
}

pb::Binding& add_binding(pb::Operation& op, std::string_view key) {
  for (pb::Input& input : *op.mutable_inputs())
    if (input.key() == key) return *input.mutable_value()->add_bindings();
  pb::Input& input = *op.add_inputs();
  input.set_key(key);
  return *input.mutable_value()->add_bindings();
}

bool is_constexpr(const pb::Operation& op) { return op.type().starts_with("constexpr_"); }
bool is_constant(const pb::Operation& op) { return op.type() == "const" || is_constexpr(op); }

void for_each_block(pb::Program& program, const std::function<void(pb::Block&)>& visit) {
  for (auto& function : *program.mutable_functions())
    for (auto& block : *function.mutable_value()->mutable_blocks())
      visit_block(*block.mutable_value(), visit);
}

void for_each_value(pb::Program& program, const std::function<void(pb::Value&)>& visit) {
  const auto visit_attributes = [&](auto& holder) {
    for (pb::Attribute& attribute : *holder.mutable_attributes())
      visit_value(*attribute.mutable_value(), visit);
  };
  visit_attributes(program);
  for (auto& function : *program.mutable_functions()) visit_attributes(*function.mutable_value());
  for_each_block(program, [&](pb::Block& block) {
    visit_attributes(block);
    for (pb::Operation& op : *block.mutable_operations()) {
      visit_attributes(op);
      for (pb::Input& input : *op.mutable_inputs())
        for (pb::Binding& binding : *input.mutable_value()->mutable_bindings())
          if (binding.has_value()) visit_value(*binding.mutable_value(), visit);
    }
  });
}

}  // namespace snugfit::coreml
