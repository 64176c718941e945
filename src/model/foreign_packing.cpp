#include "model/foreign_packing.h"

#include <algorithm>

#include "base/cast.h"
#include "model/checkpoint_config.h"

namespace snugfit {
namespace {

constexpr int64_t kWordBits = 32;

bool is_matrix(const Tensor* tensor) {
  return tensor != nullptr && tensor->rank() == 2 && tensor->count() > 0;
}

Shape with_last(Shape shape, int64_t size) {
  shape.back() = size;
  return shape;
}

/// Each `read_` function describes the weight and returns true if it is packed in that way.
class Recognizer {
 public:
  Recognizer(const Model& model, ForeignWeight& weight, std::optional<Json>& config)
      : model_(model),
        weight_(weight),
        config_(config),
        name_(model.constants[weight.codes].name),
        codes_(model.constants[weight.codes].values) {}

  void run() {
    if (read_bitsandbytes() || read_gptq_or_awq() || read_compressed_tensors() || read_mlx() ||
        read_float4_pairs())
      return;
    // Bytes with no sign may hold several codes each.
    const bool is_plain = bits_of(codes_.dtype()) <= 8 && codes_.dtype() != DType::UInt8;
    weight_.packing = is_plain ? Packing::OnePerElement : Packing::Unknown;
    weight_.shape = codes_.shape();
    weight_.bits = bits_of(codes_.dtype());
    weight_.label =
        is_plain ? fmt::format("{}{}", codes_.dtype(), weight_.tables.empty() ? "" : "-scaled")
                 : fmt::format("packed-{}", codes_.dtype());
  }

 private:
  const Tensor* table(std::string_view ending) const { return weight_.table(model_, ending); }

  bool describe(Packing packing, std::string_view type, int64_t bits, Shape shape) {
    if (bits < 1 || bits > 8) return false;
    weight_.packing = packing;
    weight_.label = fmt::format("{}{}", type, bits);
    weight_.bits = static_cast<int>(bits);
    weight_.shape = std::move(shape);
    return true;
  }

  /// The shape is in a tensor of bytes that holds JSON.
  bool read_bitsandbytes() {
    if (table(".absmax") == nullptr) return false;
    const Tensor* nf4 = table("bitsandbytes__nf4");
    const Tensor* state = nf4 != nullptr ? nf4 : table("bitsandbytes__fp4");
    if (state == nullptr) return false;
    const Shape shape = in_context(fmt::format("tensor \"{}\"", name_), [&] {
      return reading_json("its quant_state", [&] {
        return json_integers(parse_sorted_json(text_of(state->bytes().span())).at("shape"));
      });
    });
    return divide_up(element_count(shape), 2) == codes_.size_bytes() &&
           describe(Packing::BitsAndBytes4, nf4 != nullptr ? "bnb-nf" : "bnb-fp", 4, shape);
  }

  /// Scales are [groups, outputs]. GPTQ packs codes along the inputs, and AWQ along the outputs.
  bool read_gptq_or_awq() {
    const Tensor* scales = table("scales");
    const Tensor* zeros = table("qzeros");
    if (!is_matrix(scales) || !is_matrix(zeros) || codes_.rank() != 2 ||
        codes_.dtype() != DType::Int32 || zeros->shape()[0] != scales->shape()[0])
      return false;
    const int64_t outputs = scales->shape()[1];
    const int64_t bits = zeros->shape()[1] * kWordBits / outputs;
    if (bits == 0) return false;
    if (codes_.shape()[1] == outputs)
      return describe(Packing::Gptq, "gptq-int", bits,
                      {outputs, codes_.shape()[0] * kWordBits / bits});
    return codes_.shape()[1] == zeros->shape()[1] &&
           describe(Packing::Awq, "awq-int", bits, {outputs, codes_.shape()[0]});
  }

  bool read_compressed_tensors() {
    const Tensor* sizes = table("_shape");
    if (codes_.dtype() != DType::Int32 || sizes == nullptr || !is_integer(sizes->dtype()) ||
        sizes->count() != codes_.rank())
      return false;
    const int64_t inputs = to_integers(*sizes).back();
    return inputs > 0 &&
           describe(Packing::CompressedTensors, "packed-int",
                    codes_.shape().back() * kWordBits / inputs, with_last(codes_.shape(), inputs));
  }

  /// The shapes give only the product of a code's bits and the group size.
  bool read_mlx() {
    const Tensor* scales = table("scales");
    if (codes_.dtype() != DType::UInt32 || scales == nullptr || scales->rank() != codes_.rank() ||
        scales->count() == 0)
      return false;
    const int64_t row_bits = codes_.shape().back() * kWordBits;
    const int64_t group_bits = row_bits / scales->shape().back();
    const bool is_affine = is_float(scales->dtype());
    std::vector<int64_t> possible;  // MLX's default group size first
    for (const int64_t group : is_affine ? Shape{64, 32, 128} : Shape{32, 16})
      for (const int64_t bits : is_affine ? Shape{2, 3, 4, 5, 6, 8} : Shape{4, 8})
        if (bits * group == group_bits) possible.push_back(bits);
    if (possible.empty()) return false;
    const auto stated = std::ranges::find(possible, configured_mlx_bits());
    const int64_t bits = stated != possible.end() ? *stated : possible.front();
    weight_.bits_are_assumed = stated == possible.end() && possible.size() > 1;
    return describe(Packing::Mlx, is_affine ? "mlx-int" : "mlx-fp", bits,
                    with_last(codes_.shape(), row_bits / bits));
  }

  /// Zero if the config does not say. A layer may have settings of its own.
  int64_t configured_mlx_bits() {
    if (!config_) config_ = config_beside(model_).value("quantization", Json::object());
    const auto own = config_->find(name_.substr(0, name_.rfind('.')));
    const Json& settings = own != config_->end() && own->is_object() ? *own : *config_;
    const auto bits = settings.find("bits");
    return bits != settings.end() && bits->is_number_integer() ? bits->get<int64_t>() : 0;
  }

  /// MXFP4 and NVFP4.
  bool read_float4_pairs() {
    const bool is_named_so = name_.ends_with("_blocks") || name_.ends_with("weight_packed") ||
                             table("weight_scale_2") != nullptr;
    return codes_.dtype() == DType::UInt8 && is_named_so &&
           describe(Packing::Float4Pairs, "packed-fp", 4,
                    with_last(codes_.shape(), 2 * codes_.shape().back()));
  }

  const Model& model_;
  ForeignWeight& weight_;
  std::optional<Json>& config_;  // read on first use
  const std::string& name_;
  const Tensor& codes_;
};

}  // namespace

void recognize_packings(const Model& model, std::vector<ForeignWeight>& weights) {
  std::optional<Json> config;
  for (ForeignWeight& weight : weights) Recognizer(model, weight, config).run();
}

}  // namespace snugfit
