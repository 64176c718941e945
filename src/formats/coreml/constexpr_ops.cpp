#include "formats/coreml/constexpr_ops.h"

#include <algorithm>
#include <bit>

#include "base/cast.h"
#include "base/error.h"
#include "codec/blockwise.h"
#include "codec/scheme_names.h"

namespace snugfit::coreml {
namespace {

constexpr size_t kLongestChain = 16;

class Operands {
 public:
  Operands(const pb::Operation& op, const ProgramIndex& index, const Blobs& blobs)
      : op_(op), index_(index), blobs_(blobs) {}

  std::optional<Tensor> find(std::string_view key) const {
    if (const pb::Value* value = index_.constant_operand(op_, key))
      return tensor_of(*value, blobs_);
    if (const pb::Binding* binding = find_binding(op_, key))
      return constant_value(index_.source(*binding), index_, blobs_);
    return std::nullopt;
  }
  Tensor operator[](std::string_view key) const {
    std::optional<Tensor> tensor = find(key);
    if (!tensor) fail("a {} op lacks its \"{}\"", op_.type(), key);
    return *tensor;
  }
  int axis(std::string_view key) const {
    const Shape values = index_.integers(op_, key, blobs_, {0});
    if (values.size() != 1) fail("the \"{}\" of a {} op is not one number", key, op_.type());
    return static_cast<int>(values[0]);
  }

  /// The scale or zero point of `constexpr_affine_dequantize`, as a table of the data's rank.
  Tensor along_axis(std::string_view key) const {
    const int rank = (*this)["quantized_data"].rank();
    const int64_t size = std::max((*this)["scale"].count(), (*this)["zero_point"].count());
    const int channel_axis = axis("axis");
    if (channel_axis < -rank || channel_axis >= rank) fail("axis {} is out of range", channel_axis);
    Shape shape(rank, 1);
    shape[(channel_axis + rank) % rank] = size;
    const Tensor table = (*this)[key];
    if (table.count() != 1) return table.reshaped(shape);
    return float_tensor(DType::Float32, shape, std::vector<float>(size, to_floats(table)[0]));
  }

 private:
  const pb::Operation& op_;
  const ProgramIndex& index_;
  const Blobs& blobs_;
};

Tensor expand_sparse_op(const pb::Operation& op, const Operands& in, int output_index,
                        const Var& declared) {
  const bool palette = op.type() == "constexpr_lut_to_sparse";
  const Tensor mask = in[palette ? "indices_mask" : "data_mask"];
  const Tensor stored = in[palette ? "indices_nonzero_data" : "nonzero_data"];
  if (palette && (in["lut"].rank() == 0 || in["lut"].shape().back() != 1))
    fail("pruned palettes of vectors are not supported");
  if (output_index == 0) return mask;
  const Tensor dense = scatter_by_mask(mask, stored);
  const Tensor values =
      palette ? look_up(dense, bits_of(stored.dtype()), in["lut"], 0)
              : shift_and_scale(dense, in["scale"], in.find("offset"), declared.dtype);
  return gather_by_mask(mask, values, stored.count());
}

Tensor expand(const Definition& output, const Var& declared, const ProgramIndex& index,
              const Blobs& blobs) {
  const pb::Operation& op = *output.op;
  const Operands in(op, index, blobs);
  const std::string& type = op.type();
  if (type == "const") return in["val"];
  if (type == "constexpr_cast") return in["source_val"];
  if (type == "constexpr_affine_dequantize")
    return shift_and_scale(in["quantized_data"], in.along_axis("scale"),
                           in.along_axis("zero_point"), declared.dtype);
  if (type == "constexpr_blockwise_shift_scale")
    return shift_and_scale(in["data"], in["scale"], in.find("offset"), declared.dtype);
  if (type == "constexpr_lut_to_dense") {
    const auto [indices, palettes] = palette_operands(op, index, blobs);
    return look_up(indices, bits_of(indices.dtype()), palettes, in.axis("vector_axis"));
  }
  if (type == "constexpr_sparse_to_dense")
    return scatter_by_mask(sparse_mask(op, index, blobs), in["nonzero_data"]);
  if (type == "constexpr_lut_to_sparse" || type == "constexpr_sparse_blockwise_shift_scale")
    return expand_sparse_op(op, in, output.output_index, declared);
  fail("the op {} is unknown to this release", type);
}

/// Gives the scheme the grouping of a table, where one of ours describes it.
std::string scheme_label(Scheme scheme, const Shape& table, const std::optional<Layout>& layout) {
  const bool palette = scheme.has_palettes();
  if (element_count(table) == 1) return format_as(scheme);
  if (layout && table.size() == layout->shape().size()) {
    const int64_t row_groups = table[layout->out_axis()];
    const int64_t blocks = table[layout->in_axis()];
    if (row_groups * blocks == element_count(table) &&
        (palette ? blocks == 1 : row_groups == layout->rows())) {
      scheme.grouping = palette      ? Grouping::Channels
                        : blocks > 1 ? Grouping::Block
                                     : Grouping::Channel;
      scheme.group_size = palette ? layout->rows() / row_groups : layout->inputs() / blocks;
      return format_as(scheme);
    }
  }
  return fmt::format("{}{} with {} tables", palette ? "lut" : "int", scheme.bits,
                     shape_text(table));
}

bool any_nonzero(const std::optional<Tensor>& tensor) {
  return tensor &&
         std::ranges::any_of(tensor->bytes().span(), [](uint8_t byte) { return byte != 0; });
}

bool is_ternary(const Tensor& palettes) {
  const std::vector<float> entries = to_floats(palettes);
  for (size_t i = 0; i + 3 < entries.size(); i += 4)
    if (entries[i] != -entries[i + 2] || entries[i + 1] != 0 || entries[i + 3] != entries[i + 2])
      return false;
  return true;
}

Compression describe_palette(const pb::Operation& op, const std::optional<Layout>& layout,
                             const ProgramIndex& index, const Blobs& blobs) {
  const auto [indices, palettes] = palette_operands(op, index, blobs);
  const int bits = bits_of(indices.dtype());
  const int64_t vector_size = palettes.shape().back();
  if (vector_size > 1)
    return {fmt::format("lut{} of {}-vectors", bits, vector_size),
            static_cast<double>(bits) / static_cast<double>(vector_size)};
  const Shape tables(palettes.shape().begin(), palettes.shape().end() - 2);
  if (bits == 2 && is_ternary(palettes))
    return {element_count(tables) == 1 ? "ternary" : "ternary-channel",
            kTernary.information_bits()};
  return {scheme_label({Method::Palette, bits}, tables, layout), static_cast<double>(bits)};
}

const pb::Operation* feeding_constexpr(const pb::Operation& op, std::string_view key,
                                       const ProgramIndex& index) {
  const pb::Binding* binding = find_binding(op, key);
  const pb::Operation* source =
      binding != nullptr && !binding->has_value() ? index.source(*binding).op : nullptr;
  return source != nullptr && is_constexpr(*source) ? source : nullptr;
}

}  // namespace

std::optional<DType> index_type(int bits) { return dtype_named(fmt::format("uint{}", bits)); }

std::pair<Tensor, Tensor> palette_operands(const pb::Operation& op, const ProgramIndex& index,
                                           const Blobs& blobs) {
  const Operands in(op, index, blobs);
  if (!in.find("shape")) return {in["indices"], in["lut"]};
  const Shape shape = to_integers(in["shape"]);
  const auto entries = static_cast<uint64_t>(in["lut"].count());
  const std::optional<DType> dtype = index_type(std::countr_zero(entries));
  if (!dtype || !std::has_single_bit(entries)) fail("a palette has {} entries", entries);
  Shape table_shape(shape.size() + 2, 1);
  table_shape[shape.size()] = static_cast<int64_t>(entries);
  return {in["indices"].viewed_as(*dtype, shape), in["lut"].reshaped(table_shape)};
}

Tensor sparse_mask(const pb::Operation& op, const ProgramIndex& index, const Blobs& blobs) {
  const Operands in(op, index, blobs);
  return in.find("shape") ? in["mask"].viewed_as(DType::UInt1, to_integers(in["shape"]))
                          : in["mask"];
}

Tensor constant_value(const Definition& output, const ProgramIndex& index, const Blobs& blobs) {
  const std::string& name = output.declared->name();
  return in_context(fmt::format("constant \"{}\"", name), [&] {
    const std::optional<Var> declared = var_of(name, output.declared->type());
    if (!declared || output.op == nullptr || !is_constant(*output.op))
      fail("is not a constant tensor");
    constexpr_chain(*output.op, index);  // bounds the recursion below
    const Tensor value = expand(output, *declared, index, blobs);
    if (value.shape() != declared->shape)
      fail("is declared as {} but holds {}", shape_text(declared->shape),
           shape_text(value.shape()));
    return bits_of(declared->dtype) < 8 ? value : cast(value, declared->dtype);
  });
}

std::vector<const pb::Operation*> constexpr_chain(const pb::Operation& op,
                                                  const ProgramIndex& index) {
  std::vector<const pb::Operation*> chain{&op};
  for (size_t i = 0; i < chain.size(); ++i) {
    if (i == kLongestChain) fail("more than {} constexpr ops feed one another", kLongestChain);
    for (const pb::Input& input : chain[i]->inputs())
      if (const pb::Operation* source = feeding_constexpr(*chain[i], input.key(), index))
        chain.push_back(source);
  }
  std::vector<const pb::Operation*> distinct;
  for (const pb::Operation* link : chain)
    if (std::ranges::count(distinct, link) == 0) distinct.push_back(link);
  return distinct;
}

std::vector<std::pair<std::string, const pb::Value*>> stored_operands(const pb::Operation& op,
                                                                      const ProgramIndex& index) {
  std::vector<std::pair<std::string, const pb::Value*>> operands;
  const auto add = [&](const std::string& key) {
    const pb::Value* value = index.constant_operand(op, key);
    if (value != nullptr && key != "name" && key != "output_dtype")
      operands.emplace_back(key, value);
  };
  for (const pb::Attribute& attribute : op.attributes()) add(attribute.key());
  for (const pb::Input& input : op.inputs()) add(input.key());
  std::ranges::sort(operands);
  return operands;
}

Compression describe_compression(const pb::Operation& op, const std::optional<Layout>& layout,
                                 const ProgramIndex& index, const Blobs& blobs) {
  const Operands in(op, index, blobs);
  const std::string& type = op.type();
  if (type == "constexpr_cast") return {"float16", 16};
  if (type == "constexpr_lut_to_dense") return describe_palette(op, layout, index, blobs);
  if (type == "constexpr_sparse_to_dense") {
    const pb::Operation* joint = feeding_constexpr(op, "nonzero_data", index);
    const Operands inner(joint != nullptr ? *joint : op, index, blobs);
    const std::optional<Tensor> indices = inner.find("indices_nonzero_data");
    const Tensor stored =
        indices ? *indices : inner.find("nonzero_data").value_or(in["nonzero_data"]);
    const int bits = bits_of(stored.dtype());
    const auto count =
        static_cast<double>(std::max<int64_t>(1, sparse_mask(op, index, blobs).count()));
    return {indices ? fmt::format("sparse lut{}", bits) : fmt::format("sparse {}", stored.dtype()),
            1 + bits * static_cast<double>(stored.count()) / count};
  }
  if (const pb::Operation* source = feeding_constexpr(op, "data", index)) {
    Compression inner = describe_compression(*source, layout, index, blobs);
    const Shape table = in["scale"].shape();
    const int64_t blocks =
        layout && table.size() == layout->shape().size() ? table[layout->in_axis()] : 1;
    const bool has_blocks = layout && blocks > 1 && table[layout->out_axis()] == layout->rows();
    inner.label += has_blocks ? fmt::format("-b{}", layout->inputs() / blocks) : "-scaled";
    return inner;
  }
  const bool legacy = type == "constexpr_affine_dequantize";
  Scheme scheme{Method::Affine, bits_of(in[legacy ? "quantized_data" : "data"].dtype())};
  scheme.asymmetric = any_nonzero(in.find(legacy ? "zero_point" : "offset"));
  return {scheme_label(scheme, (legacy ? in.along_axis("scale") : in["scale"]).shape(), layout),
          scheme.information_bits()};
}

}  // namespace snugfit::coreml
