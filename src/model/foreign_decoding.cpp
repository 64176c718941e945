#include "model/foreign_decoding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "base/narrow_floats.h"
#include "base/parallel.h"
#include "base/strided.h"
#include "model/checkpoint.h"
#include "model/checkpoint_config.h"
#include "model/foreign_weights.h"

namespace snugfit {
namespace {

constexpr std::string_view kWithoutConfig = " without its config.json";

/// The value of each byte, as an fp8 type or as int8.
std::vector<float> byte_values(DType dtype) {
  if (dtype != DType::Int8) return values_by_code(dtype, NAN);
  std::vector<float> values;
  for (int byte = 0; byte < 256; ++byte) values.push_back(static_cast<int8_t>(byte));
  return values;
}

/// A weight as scale * (level[code] - zero) + offset, with one entry of each table for a block.
struct Grid {
  Bytes codes;  ///< one byte each
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  std::vector<float> levels;  ///< empty if a code is its own value
  std::vector<float> scales;
  std::vector<float> zeros;    ///< may be empty
  std::vector<float> offsets;  ///< may be empty
  std::function<int64_t(int64_t row, int64_t column)> entry;
};

Tensor decoded(const Shape& shape, std::function<Grid()> make_grid) {
  return Tensor::deferred(DType::Float32, shape, [shape, make_grid = std::move(make_grid)] {
    const Grid grid = make_grid();
    const int64_t columns = element_count(shape) / shape[0];
    const Buffer out(element_count(shape) * sizeof(float));
    parallel_ranges(
        shape[0], divide_up(kElementsPerTask, columns), [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            for (int64_t column = 0; column < columns; ++column) {
              const uint8_t code =
                  grid.codes.data()[row * grid.row_stride + column * grid.column_stride];
              const int64_t entry = grid.entry(row, column);
              float value = grid.levels.empty() ? code : grid.levels[code];
              if (!grid.zeros.empty()) value -= grid.zeros[entry];
              value *= grid.scales[entry];
              if (!grid.offsets.empty()) value += grid.offsets[entry];
              out.as<float>()[row * columns + column] = value;
            }
          }
        });
    return out.share();
  });
}

/// Every tool fills its words from the lowest bit.
Bytes unpacked(const Tensor& words, int bits) {
  return unpack_bits(words.bytes(), words.size_bytes() * 8 / bits, bits);
}

class Decoder {
 public:
  Decoder(const Model& model, const ForeignWeight& weight, const Json& config)
      : model_(model),
        weight_(weight),
        config_(config),
        codes_(model.constants[weight.codes].values),
        rows_(weight.shape.empty() ? 0 : weight.shape[0]),
        columns_(rows_ == 0 ? 0 : element_count(weight.shape) / rows_) {}

  Tensor run() {
    require(columns_ > 0);
    Tensor values = decode();
    // Scales of activations do not change the weight. Any other table that was not used would.
    for (const size_t index : weight_.tables) {
      const Constant& table = model_.constants[index];
      const auto ends_with = [&](const char* ending) { return table.name.ends_with(ending); };
      require(std::ranges::count(used_, &table.values) > 0 ||
              std::ranges::any_of(std::array{"input_scale", "input_zero_point", "output_scale",
                                             "activation_scale", "scale_input", "weight_shape"},
                                  ends_with));
    }
    return values;
  }

 private:
  void require(bool holds, std::string_view condition = {}) const {
    if (!holds)
      fail(
          "tensor \"{}\" was quantized by another tool ({}) in a form that snugfit cannot "
          "decode{}; "
          "use the checkpoint that it was made from",
          model_.constants[weight_.codes].name, weight_.label, condition);
  }

  const Tensor* take(std::string_view ending) {
    return used_.emplace_back(weight_.table(model_, ending));
  }

  /// A table of floats that has this many entries.
  Tensor floats(const Tensor* table, int64_t count) const {
    require(table != nullptr && is_float(table->dtype()) && table->count() == count);
    return *table;
  }

  Tensor decode() {
    if (weight_.packing == Packing::OnePerElement) return scaled_elements();
    require(weight_.shape.size() == 2);
    if (weight_.packing == Packing::BitsAndBytes4) return bitsandbytes_4bit();
    if (weight_.packing == Packing::Gptq || weight_.packing == Packing::Awq) return gptq_or_awq();
    require(weight_.packing == Packing::Mlx || weight_.packing == Packing::CompressedTensors);
    return packed_rows();
  }

  /// The size of the blocks, of which `count` cover an axis. Only the config can say it if the last
  /// block is short.
  int64_t block_size(int64_t size, int64_t count, int axis) const {
    const Json stated = config_.value("weight_block_size", Json());
    if (stated.is_array() && stated.size() == 2 && stated[axis].is_number_integer()) {
      const auto block = stated[axis].get<int64_t>();
      if (block > 0 && block <= size && divide_up(size, block) == count) return block;
    }
    constexpr int64_t kUsualBlock = 128;
    const bool may_be_short =
        count > 1 && size % kUsualBlock != 0 && divide_up(size, kUsualBlock) == count;
    require(count > 0 && size % count == 0 && !may_be_short);
    return size / count;
  }

  Tensor scaled_elements() {
    const DType dtype = codes_.dtype();
    require(dtype == DType::Int8 || dtype == DType::Float8E4M3 || dtype == DType::Float8E5M2);
    const Tensor one = float_tensor(DType::Float32, {}, {1});
    const Tensor* found = nullptr;
    for (const char* name : {"weight_scale", "weight_scale_inv", "scale_weight", "SCB"})
      if (found == nullptr) found = take(name);
    const Tensor scales = found != nullptr ? floats(found, found->count()) : one;
    // bitsandbytes stores each row's largest magnitude, and may have reordered the codes.
    const float factor = take("SCB") != nullptr ? 1.0F / INT8_MAX : 1;
    if (const Tensor* order = take("weight_format"))
      require(is_integer(order->dtype()) && to_integers(*order) == Shape{0});
    const int64_t table_rows = scales.rank() == 0 ? 1 : scales.shape()[0];
    require(table_rows > 0 && (codes_.rank() == 2 || table_rows == scales.count()));
    const int64_t table_columns = scales.count() / table_rows;
    const int64_t height = block_size(rows_, table_rows, 0);
    const int64_t width = block_size(columns_, table_columns, 1);
    require(scales.rank() != 1 || height == 1 || table_rows == 1);
    std::optional<Tensor> zeros;
    if (const Tensor* table = take("weight_zero_point")) {
      require(table->count() == scales.count() && is_numeric(table->dtype()));
      zeros = *table;
    }
    return decoded(weight_.shape, [=, codes = codes_, columns = columns_] {
      Grid grid{codes.bytes(), columns, 1, byte_values(dtype), to_floats(scales)};
      for (float& scale : grid.scales) scale *= factor;
      if (zeros) grid.zeros = to_floats(*zeros);
      grid.entry = [=](int64_t row, int64_t column) {
        return row / height * table_columns + column / width;
      };
      return grid;
    });
  }

  /// MLX adds a bias to each group. compressed-tensors has zero in the middle of the range.
  Tensor packed_rows() {
    const bool is_mlx = weight_.packing == Packing::Mlx;
    const Tensor* table = take(is_mlx ? "scales" : "weight_scale");
    const int bits = weight_.bits;
    require(table != nullptr && table->count() >= rows_ && table->shape()[0] == rows_ &&
            codes_.shape()[1] * 32 == columns_ * bits);
    const int64_t groups = table->count() / rows_;
    require(columns_ % groups == 0);
    const Tensor scales = floats(table, rows_ * groups);
    require(!weight_.bits_are_assumed, kWithoutConfig);
    const Tensor biases = is_mlx ? floats(take("biases"), scales.count()) : Tensor();
    return decoded(weight_.shape, [=, codes = codes_, columns = columns_] {
      Grid grid{unpacked(codes, bits), columns, 1, {}, to_floats(scales), {}, to_floats(biases)};
      if (!is_mlx) grid.zeros.assign(grid.scales.size(), static_cast<float>(1 << (bits - 1)));
      grid.entry = [=](int64_t row, int64_t column) {
        return row * groups + column / (columns / groups);
      };
      return grid;
    });
  }

  /// The group of each input.
  Shape input_groups(int64_t groups) {
    Shape of_input;
    if (const Tensor* listed = take("g_idx")) {
      require(is_integer(listed->dtype()) && listed->count() == columns_);
      of_input = to_integers(*listed);
      require(std::ranges::min(of_input) >= 0 && std::ranges::max(of_input) < groups);
      return of_input;
    }
    require(columns_ % groups == 0);
    for (int64_t input = 0; input < columns_; ++input)
      of_input.push_back(input / (columns_ / groups));
    return of_input;
  }

  /// GPTQ's first format stores each zero point less one, and its second stores it as it is.
  int gptq_zero_shift(ByteSpan zeros) const {
    const int middle = 1 << (weight_.bits - 1);
    const auto [low, high] = std::ranges::minmax(zeros);
    if (config_.empty()) {  // only a symmetric grid shows which format it is in
      require(low == high && (low == middle || low == middle - 1), kWithoutConfig);
      return middle - low;
    }
    const Json format = config_.value("checkpoint_format", config_.value("format", Json("gptq")));
    if (format == "gptq_v2") return 0;
    // Runtimes disagree on whether the largest code wraps around to zero.
    require(format == "gptq" && high < 2 * middle - 1);
    return 1;
  }

  /// Both store the weight and its tables as [inputs, outputs].
  Tensor gptq_or_awq() {
    const bool is_awq = weight_.packing == Packing::Awq;
    const int bits = weight_.bits;
    const Tensor zeros = *take("qzeros");
    const int64_t groups = zeros.shape()[0];
    const Tensor scales = floats(take("scales"), groups * rows_);
    require(zeros.size_bytes() * 8 == scales.count() * bits &&
            codes_.size_bytes() * 8 == rows_ * columns_ * bits && (!is_awq || bits == 4));
    const int zero_shift = is_awq ? 0 : gptq_zero_shift(unpacked(zeros, bits).span());
    const Shape group_of = input_groups(groups);
    return decoded(weight_.shape, [=, codes = codes_, rows = rows_, columns = columns_] {
      Grid grid{.scales = to_floats(scales)};
      grid.codes = is_awq ? awq_codes(codes) : unpacked(permuted(codes, {1, 0}), bits);
      grid.row_stride = is_awq ? 1 : columns;
      grid.column_stride = is_awq ? rows : 1;
      const Bytes stored_zeros = is_awq ? awq_codes(zeros) : unpacked(zeros, bits);
      for (const uint8_t zero : stored_zeros.span())
        grid.zeros.push_back(static_cast<float>(zero + zero_shift));
      grid.entry = [&group_of, rows](int64_t row, int64_t column) {
        return group_of[column] * rows + row;
      };
      return grid;
    });
  }

  /// A word has its four even outputs first, and then the odd ones.
  static Bytes awq_codes(const Tensor& words) {
    const Tensor nibbles(DType::UInt8, {words.count(), 2, 4}, unpacked(words, 4));
    return permuted(nibbles, {0, 2, 1}).bytes();
  }

  /// Blocks run through the flattened weight. Their scales may be quantized in turn.
  Tensor bitsandbytes_4bit() {
    const Tensor* nf4 = take("bitsandbytes__nf4");
    const Bytes text = (nf4 != nullptr ? nf4 : take("bitsandbytes__fp4"))->bytes();
    const SortedJson state = parse_sorted_json(text_of(text.span()));
    const auto block = state.at("blocksize").get<int64_t>();
    require(block > 0 && block <= INT32_MAX);
    const int64_t count = rows_ * columns_;
    const Tensor levels = floats(take(".quant_map"), 16);
    std::vector<float> scales;
    const Tensor* stored = take(".absmax");
    require(stored->count() == divide_up(count, block));
    if (const Tensor* outer = take(".nested_absmax")) {
      const auto outer_block = state.at("nested_blocksize").get<int64_t>();
      const auto offset = state.at("nested_offset").get<float>();
      require(outer_block > 0 && outer_block <= INT32_MAX && stored->dtype() == DType::UInt8);
      const std::vector<float> outer_scales =
          to_floats(floats(outer, divide_up(stored->count(), outer_block)));
      const std::vector<float> outer_levels = to_floats(floats(take(".nested_quant_map"), 256));
      for (const int64_t code : to_integers(*stored))
        scales.push_back(outer_levels[code] * outer_scales[scales.size() / outer_block] + offset);
    } else {
      scales = to_floats(floats(stored, stored->count()));
    }
    return decoded(weight_.shape, [=, codes = codes_, columns = columns_] {
      Grid grid{unpack_bits_high_first(codes.bytes(), count, 4), columns, 1, to_floats(levels),
                scales};
      grid.entry = [=](int64_t row, int64_t column) { return (row * columns + column) / block; };
      return grid;
    });
  }

  const Model& model_;
  const ForeignWeight& weight_;
  const Json& config_;
  const Tensor& codes_;
  int64_t rows_;
  int64_t columns_;
  std::vector<const Tensor*> used_;
};

/// transformers keeps it in config.json, and AutoGPTQ in a file of its own.
Json quantization_config(const Model& checkpoint) {
  Json config = config_beside(checkpoint).value("quantization_config", Json());
  const fs::path own_file = folder_of(checkpoint) / "quantize_config.json";
  if (!config.is_object() && !checkpoint.path.empty() && fs::is_regular_file(own_file))
    config = read_json_file(own_file);
  return config.is_object() ? config : Json::object();
}

std::string name_before_quantizing(std::string name) {
  for (const std::string_view ending : {"qweight", "weight_packed"})
    if (name.ends_with(ending))
      return name.replace(name.size() - ending.size(), ending.size(), "weight");
  return name;
}

}  // namespace

std::vector<Constant> constants_with_foreign_decoded(const Model& checkpoint) {
  const std::vector<ForeignWeight> weights = find_foreign_weights(checkpoint);
  const Json config = weights.empty() ? Json() : quantization_config(checkpoint);
  std::vector<Constant> constants;
  std::vector<bool> is_part(checkpoint.constants.size());
  for (const ForeignWeight& weight : weights) {
    const Constant& codes = checkpoint.constants[weight.codes];
    const Tensor values = reading_json(fmt::format("the description of \"{}\"", codes.name),
                                       [&] { return Decoder(checkpoint, weight, config).run(); });
    Constant& constant =
        constants.emplace_back(checkpoint_constant(name_before_quantizing(codes.name), values));
    std::ranges::transform(codes.aliases, std::back_inserter(constant.aliases),
                           name_before_quantizing);
    constant.stored_bytes = weight.size_bytes(checkpoint);
    constant.compression = {weight.label, static_cast<double>(weight.bits)};
    is_part[weight.codes] = true;
    for (const size_t table : weight.tables) is_part[table] = true;
  }
  for (size_t i = 0; i < is_part.size(); ++i) {
    const Constant& constant = checkpoint.constants[i];
    if (is_part[i]) continue;
    if (is_foreign(checkpoint, constant) &&
        constant.name.substr(constant.name.rfind('.') + 1).find("weight") != std::string::npos)
      fail(
          "tensor \"{}\" is another tool's scale, but its weight is not stored as codes, so it is "
          "unknown whether the scale was applied; use the checkpoint that it was made from",
          constant.name);
    constants.push_back(constant);
  }
  return constants;
}

}  // namespace snugfit
