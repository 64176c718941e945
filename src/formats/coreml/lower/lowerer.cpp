#include "formats/coreml/lower/lowerer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

int rank_of(const ValueType& type) { return type.dims ? static_cast<int>(type.dims->size()) : 0; }

}  // namespace

DType program_type(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::Float16:
    case DType::Float32: return dtype;
    case DType::Float64: return DType::Float32;
    case DType::Int8:
    case DType::UInt8:
    case DType::Int16:
    case DType::UInt16:
    case DType::Int32:
    case DType::Int64: return DType::Int32;
    default: fail("Core ML does not compute with {}", dtype);
  }
}

Tensor program_constant(const Tensor& tensor) {
  if (tensor.dtype() != DType::Float64) return cast(tensor, program_type(tensor.dtype()));
  const auto with_float32_extremes = [tensor] {
    std::vector<double> values(tensor.count());
    if (!values.empty()) std::memcpy(values.data(), tensor.bytes().data(), tensor.size_bytes());
    for (double& value : values)
      if (std::abs(value) == std::numeric_limits<double>::max())
        value = std::copysign(std::numeric_limits<float>::max(), value);
    return Bytes::owning(std::move(values));
  };
  return cast(Tensor::deferred(DType::Float64, tensor.shape(), with_float32_extremes),
              DType::Float32);
}

std::pair<double, double> integer_range(DType dtype) {
  const double levels = std::ldexp(1, bits_of(dtype));
  const double low = is_signed_integer(dtype) ? -levels / 2 : 0;
  return {low, low + levels - 1};
}

Lowerer::Lowerer(const Prepared& prepared, Package& package)
    : TensorOps(package), LoweringDriver(prepared, find_lowering) {
  for_each_node(graph.main, [&](const Node& node) {
    const Tensor* table = node.is("Gather") ? graph.constant(node.input(0)) : nullptr;
    if (table != nullptr && table->rank() == 2) tables.emplace(node.input(0), *table);
  });
}

bool Lowerer::stand_in_for(const std::string& name) {
  const ValueType type = graph.type_of(name);
  if (!type.dims || (type.dtype != DType::Float32 && type.dtype != DType::Float16)) return false;
  values_[name] = {"refused", *type.dtype, *type.sizes()};
  return true;
}

void Lowerer::lower_node(const NodeView& site) {
  const Node& node = site.node;
  const LoweringRow* row = find_lowering(node);
  if (values_.contains(node.output())) return;  // an earlier node took it in
  if (define_if_empty(node)) return;
  node_ = &node;
  if (moves_flexible_high_rank(site)) return define(node.output(), lower_flexible_high_rank(*this));
  if (!takes_any_rank(node))
    for (const auto* names : {&node.inputs, &node.outputs})
      for (const std::string& name : *names)
        if (const int rank = rank_of(graph.type_of(name)); rank > kHighestRank)
          fail("has a tensor of rank {} that cannot be folded, and Core ML stops at rank {}", rank,
               kHighestRank);
  mil_op_ = row->mil_ops.substr(0, row->mil_ops.find(' '));
  define(node.output(), row->lower(*this));
  for (size_t i = 1; i < node.outputs.size(); ++i)
    if (site.wants(i) && !values_.contains(node.outputs[i]))
      fail("its output number {} is not supported", i + 1);
}

/// A size of 0 means something else to several ops of MIL.
bool Lowerer::define_if_empty(const Node& node) {
  const auto is_empty = [&](const std::string& name) {
    const ValueType type = graph.type_of(name);
    const std::optional<Shape> shape = type.static_shape();
    return type.dtype && shape && shape->size() <= kHighestRank && element_count(*shape) == 0;
  };
  if (!std::ranges::all_of(node.outputs, is_empty)) return false;
  for (const std::string& name : node.outputs) {
    const ValueType type = graph.type_of(name);
    values_[name] = constant(zeros(program_type(*type.dtype), *type.static_shape()));
  }
  return true;
}

Var Lowerer::value(const std::string& name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  const Tensor* tensor = graph.constant(name);
  if (tensor == nullptr) fail("reads \"{}\", which is no tensor that Core ML can hold", name);
  return weight(name, "",
                tensor->rank() > kHighestRank ? tensor->reshaped({tensor->count()}) : *tensor);
}

Var Lowerer::weight(const std::string& name, std::string_view form, const Tensor& values) {
  const std::pair key(name, std::string(form));
  if (const auto found = weights_.find(key); found != weights_.end()) return found->second;
  const Var var = in_context(fmt::format("constant \"{}\"", name), [&] {
    const Tensor stored = program_constant(values);
    // Integers are narrowed now, so that one that does not fit is refused before any writing.
    return constant(name, is_float(stored.dtype())
                              ? stored
                              : Tensor(stored.dtype(), stored.shape(), stored.bytes()));
  });
  origins_[var.name] = name;
  return weights_[key] = var;
}

void Lowerer::define(const std::string& name, Var var) {
  if (name.empty()) return;
  const ValueType type = graph.type_of(name);
  if (type.dtype && program_type(*type.dtype) != var.dtype)
    var = cast(var, program_type(*type.dtype));
  if (const std::optional<Shape> shape = type.sizes(); shape && shape->size() <= kHighestRank) {
    if (!may_be_equal(*shape, var.shape))
      fail("should give the shape {}, but would give {}", shape_text(*shape),
           shape_text(var.shape));
    refine(var, *shape);
  }
  suggest_name(var, name);
  values_[name] = std::move(var);
}

Var Lowerer::in(size_t input) {
  if (!has(input)) fail("lacks its input number {}", input + 1);
  return value(node_->input(input));
}

std::optional<Shape> Lowerer::integers(size_t input, std::string_view what) const {
  return has(input) ? std::optional(to_integers(view().require_constant(input, what)))
                    : std::nullopt;
}

Var Lowerer::real(const std::string& attribute, float otherwise) {
  return scalar(in(0).dtype, node_->get(attribute, otherwise));
}

Shape Lowerer::result_shape(size_t output) const {
  std::optional<Shape> shape = graph.type_of(node_->output(output)).sizes();
  if (!shape) fail("the rank of its result is not known before it runs");
  return *shape;
}

std::optional<DType> Lowerer::narrow_result_type() const {
  const std::optional<DType> dtype = graph.type_of(node_->output()).dtype;
  return dtype && is_integer(*dtype) && bits_of(*dtype) < 32 ? dtype : std::nullopt;
}

void Lowerer::refuse_wrapping() const {
  if (const std::optional<DType> dtype = narrow_result_type())
    fail("its {} result may wrap around, and Core ML computes in int32", *dtype);
}

Var Lowerer::wrapped(const Var& result) {
  const std::optional<DType> dtype = narrow_result_type();
  if (!dtype) return result;
  const auto [low, high] = integer_range(*dtype);
  const double levels = high - low + 1;
  const Var turns = binary("floor_div", low == 0 ? result : binary("sub", result, low), levels);
  return binary("sub", result, binary("mul", turns, levels));
}

}  // namespace snugfit::coreml
