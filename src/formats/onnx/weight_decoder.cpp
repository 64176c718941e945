#include "formats/onnx/weight_decoder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "codec/rotation.h"
#include "graph/rotate_last_axis.h"

namespace snugfit::onnx_format {
namespace {

/// A weight's sizes in matrix order, and the permutation that leads from there to its own order.
struct MatrixAxes {
  Shape sizes;
  Shape to_own_order;
};

/// With several `blocks`, the axis of the inputs becomes two.
MatrixAxes matrix_axes(const Layout& layout, int64_t blocks) {
  MatrixAxes axes;
  std::vector<int> own_axes;
  for (const int axis : layout.order()) {
    const bool splits = axis == layout.in_axis() && blocks > 1;
    if (splits) axes.sizes.push_back(blocks);
    axes.sizes.push_back(layout.shape()[axis] / (splits ? blocks : 1));
    own_axes.resize(axes.sizes.size(), axis);
  }
  axes.to_own_order.resize(own_axes.size());
  std::iota(axes.to_own_order.begin(), axes.to_own_order.end(), 0);
  std::ranges::stable_sort(axes.to_own_order, {}, [&](int64_t place) { return own_axes[place]; });
  return axes;
}

std::string transpose(GraphBuilder& builder, const std::string& value, const Shape& order) {
  return std::ranges::is_sorted(order) ? value
                                       : builder.add("Transpose", {value}, {{"perm", order}});
}

}  // namespace

std::string add_rotation_matrix(GraphBuilder& builder) {
  const char* signs = "snugfit.rotation";
  builder.graph().constants.try_emplace(signs, rotation_signs());
  return builder.add(
      "Mul", {builder.cast(signs, DType::Float32), builder.scalar(DType::Float32, kRotationEntry)});
}

std::string WeightDecoder::expand(const std::string& gate) {
  if (encoding_.scheme.is_float()) return builder_.cast(part(".q"), encoding_.decoded_type);
  const int64_t blocks = encoding_.scale_columns();
  const MatrixAxes axes = matrix_axes(encoding_.layout, blocks);
  const auto after_gate = [&](const std::string& bytes) { return after(gate, bytes); };
  if (encoding_.is_rotated) {
    const std::string rows = decode(after_gate, [&](const std::string& value, bool /*is_table*/) {
      return reshape(value, {encoding_.layout.rows(), -1});
    });
    const std::string own = rotate_last_axis(rows, add_rotation_matrix(builder_), builder_);
    return to_decoded_type(transpose(builder_, reshape(own, axes.sizes), axes.to_own_order));
  }
  const std::string floats = decode(after_gate, [&](const std::string& value, bool is_table) {
    Shape sizes = axes.sizes;
    if (is_table) {
      std::fill(sizes.begin() + (blocks > 1 ? 2 : 1), sizes.end(), 1);
      sizes[0] = -1;  // a table with one row applies to all
    }
    return transpose(builder_, reshape(value, sizes), axes.to_own_order);
  });
  return to_decoded_type(blocks > 1 ? reshape(floats, encoding_.layout.shape()) : floats);
}

std::string WeightDecoder::dequantize() {
  // ONNX Runtime never folds DequantizeLinear. Here each of its rows has one scale.
  // Without zero points it would take signed codes for unsigned, when it moves the op past Reshape.
  const std::vector<std::string> inputs{
      reshape(plane_codes(packed_.planes().front(), part(".q")), {encoding_.scale_count(), -1}),
      reshape(scales(DType::Float32), {-1}), zero_points()};
  const std::string groups = builder_.add("DequantizeLinear", inputs, {{"axis", int64_t{0}}});
  const MatrixAxes axes = matrix_axes(encoding_.layout, 1);
  return to_decoded_type(transpose(builder_, reshape(groups, axes.sizes), axes.to_own_order));
}

std::string WeightDecoder::look_up(const std::string& indices) {
  const Layout& layout = encoding_.layout;
  const int64_t blocks = encoding_.scale_columns();
  const std::string indices_shape = builder_.add("Shape", {indices});
  const auto rows_of = [&](const std::string& table) {
    return builder_.add("Gather", {table, indices});
  };
  const auto reshape_rows = [&](const std::string& value, const Shape& row) {
    return builder_.add("Reshape",
                        {value, builder_.add("Concat", {indices_shape, builder_.integers(row)},
                                             {{"axis", int64_t{0}}})});
  };
  const bool has_one_grid = encoding_.scale_count() == 1 && encoding_.palette_count() == 0;
  const std::string floats = decode(rows_of, [&](const std::string& value, bool is_table) {
    if (!is_table) return reshape_rows(value, {blocks, layout.columns() / blocks});
    return has_one_grid ? value : rows_of(reshape(value, {layout.rows(), blocks, 1}));
  });
  return to_decoded_type(reshape_rows(floats, {layout.shape().begin() + 1, layout.shape().end()}));
}

std::string WeightDecoder::columns(bool with_taps, const std::string& gate) {
  const Layout& layout = encoding_.layout;
  Shape sizes{layout.rows(), layout.inputs()};
  if (with_taps) sizes.push_back(layout.taps());
  if (!packed_.storage().by_columns)
    return builder_.add(
        "Transpose",
        {reshape(plane_codes(packed_.planes().front(), after(gate, part(".q"))), sizes)});
  if (!with_taps || layout.taps() > 1) return part(".q");
  return reshape(part(".q"), {sizes.rbegin(), sizes.rend()});
}

std::string WeightDecoder::scales(DType dtype) {
  return encoding_.table_type == dtype ? part(".s") : builder_.cast(part(".s"), dtype);
}

std::string WeightDecoder::zero_points() {
  if (encoding_.scheme.asymmetric) return reshape(stored_zeros(), {-1});
  const bool is_signed = packed_.has_signed_codes();
  const auto zero = static_cast<uint8_t>(is_signed ? 0 : encoding_.middle_code());
  const Tensor value = Tensor::of(is_signed ? DType::Int8 : DType::UInt8, {1}, std::vector{zero});
  return builder_.add("ConstantOfShape", {builder_.integers({encoding_.scale_count()})},
                      {{"value", value}});
}

std::string WeightDecoder::reshape(const std::string& value, const Shape& shape) {
  return builder_.add("Reshape", {value, builder_.integers(shape)});
}

std::string WeightDecoder::after(const std::string& gate, const std::string& bytes) {
  return gate.empty() ? bytes : builder_.add("Expand", {bytes, gate});
}

std::string WeightDecoder::first_of(const std::string& value, int64_t count, int64_t axis) {
  return builder_.add("Slice", {value, builder_.integers({0}), builder_.integers({count}),
                                builder_.integers({axis})});
}

// Each byte becomes its codes, along a new last axis, by look-up in a table that weights share.
// The table also moves the codes to their place among the bits, and subtracts `zero`.
std::string WeightDecoder::unpack(const std::string& bytes, int per_byte, int lowest_bit,
                                  int zero) {
  const std::string table = fmt::format("snugfit.unpack{}.{}.{}", per_byte, lowest_bit, zero);
  if (!builder_.graph().constants.contains(table)) {
    const int base = per_byte == 5 ? 3 : 1 << (8 / per_byte);
    std::vector<uint8_t> codes;
    for (int byte = 0; byte < 256; ++byte)
      for (int i = 0, rest = byte; i < per_byte; ++i, rest /= base)
        codes.push_back(static_cast<uint8_t>(((rest % base) << lowest_bit) - zero));
    builder_.graph().constants[table] =
        Tensor::of(zero > 0 ? DType::Int8 : DType::UInt8, {256, per_byte}, std::move(codes));
  }
  return builder_.add("Gather", {table, builder_.cast(bytes, DType::Int32)});
}

// One byte for each code of a plane, in matrix order and in no particular shape.
std::string WeightDecoder::plane_codes(const PackedWeight::Plane& plane, const std::string& bytes) {
  if (plane.codes_per_byte == 1)
    return packed_.storage().by_columns ? builder_.add("Transpose", {bytes}) : bytes;
  const int zero =
      packed_.has_signed_codes() && plane.lowest_bit == 0 ? encoding_.middle_code() : 0;
  std::string codes = unpack(bytes, plane.codes_per_byte, plane.lowest_bit, zero);
  if (packed_.has_whole_byte_rows()) return codes;
  return first_of(reshape(codes, {-1}), encoding_.layout.count(), 0);
}

std::string WeightDecoder::stored_zeros() {
  if (!packed_.has_nibble_zeros()) return part(".z");
  return first_of(reshape(unpack(part(".z"), 2, 0, 0), {encoding_.scale_rows(), -1}),
                  encoding_.scale_columns(), 1);
}

// For each row, where its palette starts among all of them.
std::string WeightDecoder::palette_starts() {
  const auto integer = [&](int64_t value) {
    return builder_.constant(
        builder_.prefix + "/integer",
        Tensor::of(DType::Int32, {}, std::vector{static_cast<int32_t>(value)}));
  };
  const int64_t rows = encoding_.layout.rows();
  const std::string row = builder_.add("Range", {integer(0), integer(rows), integer(1)});
  const std::string group = builder_.add("Div", {row, integer(rows / encoding_.palette_count())});
  return builder_.add("Mul", {group, integer(encoding_.levels())});
}

// `select` gives the bytes of a stored plane that are to be decoded. The result is fp32.
std::string WeightDecoder::decode(const std::function<std::string(const std::string&)>& select,
                                  const Arrange& arrange) {
  const bool has_palettes = encoding_.scheme.has_palettes();
  std::string values;
  for (const PackedWeight::Plane& plane : packed_.planes()) {
    const std::string codes =
        builder_.cast(arrange(plane_codes(plane, select(name_ + plane.suffix)), false),
                      has_palettes ? DType::Int32 : DType::Float32);
    values = values.empty() ? codes : builder_.add("Add", {values, codes});
  }
  if (has_palettes) {
    if (encoding_.palette_count() > 1) {
      std::string starts = palette_starts();
      if (const int64_t blocks = encoding_.scale_columns(); blocks > 1)
        starts = builder_.add("Tile", {reshape(starts, {-1, 1}), builder_.integers({1, blocks})});
      values = builder_.add("Add", {values, arrange(starts, true)});
    }
    values = builder_.add("Gather", {builder_.cast(part(".p"), DType::Float32), values});
  } else if (encoding_.scheme.asymmetric) {
    values =
        builder_.add("Sub", {values, builder_.cast(arrange(stored_zeros(), true), DType::Float32)});
  } else if (!packed_.has_signed_codes()) {
    const auto middle = static_cast<float>(encoding_.middle_code());
    values = builder_.add("Sub", {values, builder_.scalar(DType::Float32, middle)});
  }
  if (encoding_.scale_count() == 0) return values;
  const std::string scales = arrange(part(".s"), true);
  return builder_.add("Mul", {values, encoding_.table_type == DType::Float32
                                          ? scales
                                          : builder_.cast(scales, DType::Float32)});
}

std::string WeightDecoder::to_decoded_type(const std::string& floats) {
  return encoding_.decoded_type == DType::Float32 ? floats
                                                  : builder_.cast(floats, encoding_.decoded_type);
}

}  // namespace snugfit::onnx_format
