#include "formats/coreml/raise_version.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "formats/coreml/builder.h"
#include "formats/coreml/constexpr_ops.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

bool is_gather_or_scatter(const std::string& type) {
  return type.starts_with("gather") || type.starts_with("scatter");
}

class Raiser {
 public:
  Raiser(pb::Model& spec, Blobs& blobs, int from, int to)
      : program_(*spec.mutable_program()),
        index_(program_),
        names_(program_),
        blobs_(blobs),
        from_(from),
        to_(to) {}

  void run() {
    if (crosses(kIos17)) refuse_incompatible_ops();
    for_each_block(program_, [&](pb::Block& block) {
      Builder builder(block, names_, blobs_, to_);
      edit_block(block, [&](pb::Operation& op) {
        // This one reads the op's bindings through the index, so it comes before any are added.
        if (crosses(kIos17) && is_gather_or_scatter(op.type())) wrap_negative_indices(op, builder);
        add_new_parameters(op, builder);
        if (crosses(kIos18)) move_operands_to_inputs(op);
        return true;
      });
    });
  }

 private:
  bool crosses(int version) const { return from_ < version && version <= to_; }

  void refuse_incompatible_ops() const {
    std::vector<std::string> found;
    for (const pb::Operation* op : index_.operations())
      if (op->type() == "crop_resize" || op->type() == "non_maximum_suppression")
        found.push_back(fmt::format("{} \"{}\"", op->type(), index_.output(*op).declared->name()));
    if (!found.empty())
      fail(
          "cannot move to {}, which redefines {}; convert the source model for that OS, or use a "
          "scheme that iOS 16 has (int8, or lut1, lut2, lut4, lut6 or lut8)",
          minimum_os(to_), fmt::join(found, ", "));
  }

  /// The runtime does not fill in defaults.
  void add_new_parameters(pb::Operation& op, Builder& builder) const {
    const std::string& type = op.type();
    const auto add = [&](int since, const char* key, const Operand& value) {
      if (crosses(since) && find_binding(op, key) == nullptr) builder.bind(op, key, value);
    };
    if (type == "gather" || type == "gather_nd") add(kIos16, "batch_dims", int_scalar(0));
    if (is_gather_or_scatter(type)) add(kIos17, "validate_indices", bool_scalar(false));
    if (type == "reduce_argmax" || type == "reduce_argmin")
      add(kIos17, "output_dtype", std::string("int32"));
    if (type == "crop_resize")
      add(kIos16, "pad_value", float_tensor(index_.operand(op, "x").dtype, {}, {0}));
    if (type == "topk") {
      add(kIos16, "sort", bool_scalar(true));
      add(kIos16, "return_indices", bool_scalar(true));
      if (op.outputs_size() > 1) add(kIos17, "output_indices_dtype", std::string("int32"));
    }
  }

  /// The sizes of the axes that the op's indices run along: a scalar, or a vector for `*_nd`.
  Var indexed_sizes(const pb::Operation& op, const Var& indices, Builder& builder) const {
    const Var data = index_.operand(op, op.type().starts_with("gather") ? "x" : "data");
    const auto rank = std::ssize(data.shape);
    const bool nd = op.type().ends_with("_nd");
    const Shape start = index_.integers(op, nd ? "batch_dims" : "axis", blobs_, {0});
    const int64_t count = nd && !indices.shape.empty() ? indices.shape.back() : 1;
    const int64_t first = start.size() != 1 ? -1 : start[0] < 0 ? start[0] + rank : start[0];
    if (first < 0 || count < 1 || count > rank - first)
      fail("a {} op indexes axes that its data lacks", op.type());
    const Shape sizes(data.shape.begin() + first, data.shape.begin() + first + count);
    const Shape shape = nd ? Shape{count} : Shape{};
    if (std::ranges::count(sizes, kUnknownSize) == 0)
      return builder.constant("size", int_vector(sizes).reshaped(shape));
    const Tensor no = bool_scalar(false).reshaped({1});
    const Var all = builder.op("shape", {{"x", data}}, Var{"shape", DType::Int32, {rank}});
    return builder.op("slice_by_index",
                      {{"x", all},
                       {"begin", int_vector({first})},
                       {"end", int_vector({first + count})},
                       {"stride", int_vector({1})},
                       {"begin_mask", no},
                       {"end_mask", no},
                       {"squeeze_mask", bool_scalar(!nd).reshaped({1})}},
                      Var{"size", DType::Int32, shape});
  }

  /// Negative indices count from the end up to iOS 16, and are undefined after it.
  void wrap_negative_indices(pb::Operation& op, Builder& builder) const {
    const Shape known = index_.integers(op, "indices", blobs_, {-1});
    if (std::ranges::none_of(known, [](int64_t i) { return i < 0; })) return;
    Var indices = index_.operand(op, "indices");
    if (indices.name.empty())
      indices =
          builder.constant("indices", tensor_of(find_binding(op, "indices")->value(), blobs_));
    const Var sizes = indexed_sizes(op, indices, builder);
    const auto like = [&](const char* suffix, DType dtype) {
      return Var{indices.name + suffix, dtype, indices.shape};
    };
    const Var valid = builder.op("greater_equal", {{"x", indices}, {"y", int_scalar(0)}},
                                 like("_valid", DType::Bool));
    const Var shifted =
        builder.op("add", {{"x", indices}, {"y", sizes}}, like("_shifted", indices.dtype));
    const Var wrapped = builder.op("select", {{"cond", valid}, {"a", indices}, {"b", shifted}},
                                   like("_wrapped", indices.dtype));
    for (pb::Input& input : *op.mutable_inputs())
      if (input.key() == "indices")
        input.mutable_value()->mutable_bindings(0)->set_name(wrapped.name);
  }

  void move_operands_to_inputs(pb::Operation& op) const {
    if (!is_constexpr(op) || op.type() == "constexpr_affine_dequantize") return;
    std::vector<NamedTensor> retyped;
    if (op.type() == "constexpr_lut_to_dense") {
      const auto [indices, palettes] = palette_operands(op, index_, blobs_);
      retyped = {{"indices", indices}, {"lut", palettes}};
    } else if (op.type() == "constexpr_sparse_to_dense") {
      retyped = {{"mask", sparse_mask(op, index_, blobs_)}};
    }
    const auto attributes = op.attributes();
    op.clear_attributes();
    for (const pb::Attribute& attribute : attributes) {
      if (attribute.key() == "shape") continue;
      const std::string& key = attribute.key();
      pb::Value& value =
          key == "name" ? add_attribute(op, key) : *add_binding(op, key).mutable_value();
      value = attribute.value();
      const auto tensor = std::ranges::find(retyped, key, &NamedTensor::name);
      if (tensor == retyped.end()) continue;
      if (value.has_blob())  // the same bytes, so that they stay shared
        set_type(*value.mutable_type(), tensor->tensor.dtype(), tensor->tensor.shape());
      else
        set_tensor(value, tensor->tensor, to_, blobs_);
    }
  }

  pb::Program& program_;
  ProgramIndex index_;
  Names names_;
  Blobs& blobs_;
  int from_;
  int to_;
};

}  // namespace

void raise_version(pb::Model& spec, Blobs& blobs, int from, int to) {
  if (to == from) return;
  Raiser(spec, blobs, from, to).run();
  spec.set_specification_version(to);
  for (auto& function : *spec.mutable_program()->mutable_functions()) {
    function.mutable_value()->set_opset(opset_name(to));
    function.mutable_value()->mutable_blocks(0)->set_key(opset_name(to));
  }
}

}  // namespace snugfit::coreml
