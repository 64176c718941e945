#include "architectures/fastconformer/encoder.h"

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "base/error.h"
#include "nn/attention.h"
#include "nn/layers.h"

namespace snugfit::fastconformer {
namespace {

using namespace nn;

constexpr auto kRenamings = std::to_array<Renaming>({
    {"^model.", ""},
    {".pre_encode.conv.", ".subsampling.layers."},
    {".pre_encode.out.", ".subsampling.linear."},
    {".linear_q.", ".q_proj."},
    {".linear_k.", ".k_proj."},
    {".linear_v.", ".v_proj."},
    {".linear_out.", ".o_proj."},
    {".linear_pos.", ".relative_k_proj."},
    {".pos_bias_", ".bias_"},
    {".conv.batch_norm.", ".conv.norm."},
    {"encoder_decoder_proj.", "decoder.proj."},
    {"^ctc_decoder.decoder_layers.0.", "ctc_head."},
    {"^decoder.decoder_layers.0.", "ctc_head."},
    // A transducer's. The joint's last layer comes after its activation, and perhaps a dropout.
    {"^decoder.prediction.embed.", "decoder.embedding."},
    {"^decoder.prediction.dec_rnn.lstm.", "decoder.lstm."},
    {"^joint.pred.", "decoder.decoder_projector."},
    {"^joint.enc.", "encoder_projector."},
    {"^joint.joint_net.1.", "joint.head."},
    {"^joint.joint_net.2.", "joint.head."},
    // Those of Cohere Transcribe's decoder.
    {"^transf_decoder._embedding.position_embedding.pos_enc", "decoder.pos_emb.weight"},
    {"^transf_decoder._embedding.token_embedding.", "decoder.embed_tokens."},
    {"^transf_decoder._embedding.layer_norm.", "decoder.embedding_layernorm."},
    {"^transf_decoder._decoder.final_layer_norm.", "decoder.norm."},
    {"^transf_decoder._decoder.", "decoder."},
    {".first_sub_layer.", ".self_attn."},
    {".second_sub_layer.", ".encoder_attn."},
    {".query_net.", ".q_proj."},
    {".key_net.", ".k_proj."},
    {".value_net.", ".v_proj."},
    {".out_projection.", ".o_proj."},
    {".third_sub_layer.dense_in.", ".mlp.fc1."},
    {".third_sub_layer.dense_out.", ".mlp.fc2."},
    {".layer_norm_1.", ".input_layernorm."},
    {".layer_norm_2.", ".post_attention_layernorm."},
    {".layer_norm_3.", ".final_layernorm."},
    {"^log_softmax.mlp.layer0.", "proj_out."},
});

std::vector<float> position_rates(int64_t width) {
  std::vector<float> rates;
  for (int64_t i = 0; i < width; i += 2)
    rates.push_back(1 / std::pow(10000.0F, static_cast<float>(i) / static_cast<float>(width)));
  return rates;
}

/// A row for each distance from `frames` down to 1 - `frames`, with sines and cosines interleaved.
/// The first row is one more than attention needs; it stands in for the padding of its shift.
/// Each column is centred. That moves all of a query's scores alike, which Softmax undoes, and
/// leaves more of fp16's digits for what tells them apart.
Tensor position_table(int64_t frames, int64_t width) {
  const std::vector<float> rates = position_rates(width);
  std::vector<float> table;
  for (int64_t distance = frames; distance > -frames; --distance)
    for (const float rate : rates)
      table.insert(table.end(), {std::sin(static_cast<float>(distance) * rate),
                                 std::cos(static_cast<float>(distance) * rate)});
  std::vector<double> sums(width);
  for (size_t i = 0; i < table.size(); ++i) sums[i % width] += table[i];
  for (size_t i = 0; i < table.size(); ++i)
    table[i] -= static_cast<float>(sums[i % width] / static_cast<double>(2 * frames));
  return Tensor::of(DType::Float32, {2 * frames, width}, std::move(table));
}

/// `position_table` at run time.
Value computed_positions(Network& net, const Size& frames, int64_t width) {
  const Value places = count_up(net, frames + frames);
  const Value distances = cast(cast(frames.value_in(net), DType::Int32) - places, DType::Float32);
  const Value rates = net.table("encoder.positions/rates",
                                Tensor::of(DType::Float32, {width / 2, 1}, position_rates(width)));
  const Value angles = unsqueeze(distances, {1, 2}) * rates;
  const Value table =
      reshape(concat({unary("Sin", angles), unary("Cos", angles)}, 2), {kRest, width});
  return table - reduce("ReduceMean", table, {0});
}

Bias bias_if(bool present) { return present ? Bias::Present : Bias::Absent; }

class Encoder {
 public:
  Encoder(Network& net, const EncoderConfig& config)
      : net_(net), config_(config), width_(config.width) {}

  Encoded build(const Sequence& features, std::optional<int64_t> most_frames) {
    Value x = subsample(features);

    net_.prefix = "encoder.masks";
    const Value valid = valid_places(sizes_.frames, features.lengths, config_.subsampling_factor);
    row_mask_ = reshape(cast(valid, DType::Float32), {kRest, 1});
    key_mask_ = unsqueeze(attention_mask(valid), {1, 2});
    positions_ = positions(most_frames);

    // Trained Parakeets overflow fp16 if their input is scaled up. Only norms read the first
    // block's running sum, so that block scales down what it adds instead.
    const float first_scale = config_.scales_input ? 1 / std::sqrt(static_cast<float>(width_)) : 1;
    for (int64_t layer = 0; layer < config_.layers; ++layer)
      x = block(fmt::format("encoder.layers.{}.", layer), x, layer == 0 ? first_scale : 1);
    return {x, sizes_, valid};
  }

 private:
  /// Each strided convolution must see zeros past the end, as it would without padding.
  Value subsample(const Sequence& features) {
    const int64_t channels = config_.subsampling_channels;
    const auto layer = [](int64_t index) {
      return fmt::format("encoder.subsampling.layers.{}", index);
    };
    net_.prefix = "encoder.subsampling";
    const Value valid_features = valid_places(size_of(features.values, 2), features.lengths);
    Value x = unsqueeze(swap_axes(masked(features.values, unsqueeze(valid_features, {1}))), {1});
    x = unary("Relu", convolve(layer(0), x, {channels, 3, 2}));
    for (int64_t step = 2, index = 2; step < config_.subsampling_factor; step *= 2, index += 3) {
      const Value valid = valid_places(size_of(x, 2), features.lengths, step);
      x = x * unsqueeze(cast(valid, DType::Float32), {1, 3});
      x = convolve(layer(index), x, {channels, 3, 2, channels});
      x = unary("Relu", convolve(layer(index + 1), x, {channels, 1}));
    }
    sizes_ = {size_of(x, 0), size_of(x, 2)};
    const Value rows = reshape(transpose(x, {0, 2, 1, 3}), {kRest, channels * x.width()});
    return linear("encoder.subsampling.linear", rows, width_);
  }

  Value positions(std::optional<int64_t> most_features) {
    // Attention holds the square of this number for each head.
    constexpr int64_t kMostFrames = 1 << 15;
    net_.prefix = "encoder.positions";
    if (!most_features) return computed_positions(net_, sizes_.frames, width_);
    const int64_t most = divide_up(*most_features, config_.subsampling_factor);
    if (most > kMostFrames)
      fail("--shape asks for {} frames; the most is {}", *most_features,
           kMostFrames * config_.subsampling_factor);
    const Size begin = Size(most) - sizes_.frames;
    const Size end = Size(most) + sizes_.frames;
    return slice(net_.table("encoder.positions", position_table(most, width_)), 0, begin, end);
  }

  Value feed_forward(const std::string& layer, const Value& x) const {
    const Bias bias = bias_if(config_.linear_biases);
    const Value hidden = linear(layer + ".linear1", x, config_.feed_forward_width, bias);
    return linear(layer + ".linear2", activate(Activation::Silu, hidden), width_, bias);
  }

  /// Turns scores by distance, [batch, heads, frames, 2 * frames], into scores by key.
  Value shift(const Value& scores) const {
    const auto& [batch, frames] = sizes_;
    const Value skewed = slice(reshape(scores, {batch, config_.heads, kRest, frames}), 2, 1, kEnd);
    return slice(reshape(skewed, {batch, config_.heads, frames, kRest}), 3, 0, frames);
  }

  Value attention(const std::string& layer, const Value& x) const {
    const int64_t heads = config_.heads;
    const Bias bias = bias_if(config_.linear_biases);
    const auto project = [&](const char* name) { return linear(layer + name, x, width_, bias); };
    const Value query = scale_query(split_heads(project(".q_proj"), sizes_, heads));
    const Value keys = split_key_heads(project(".k_proj"), sizes_, heads);
    const Value values = split_heads(project(".v_proj"), sizes_, heads);
    const Value distances = split_key_heads(
        linear(layer + ".relative_k_proj", positions_, width_, Bias::Absent), {1, kRest}, heads);

    net_.prefix = layer;
    const auto scores = [&](const char* offset, const Value& targets) {
      return matmul(query + scale_query(net_.weight(layer + offset, {heads, 1, query.width()})),
                    targets);
    };
    const Value by_content = scores(".bias_u", keys);
    const Value total = by_content + shift(scores(".bias_v", distances)) + key_mask_;
    return linear(layer + ".o_proj", mix_values(total, values), width_, bias);
  }

  Value convolution(const std::string& layer, const Value& x) const {
    const Bias bias = bias_if(config_.convolution_biases);
    const Value both = linear(layer + ".pointwise_conv1", x, 2 * width_, bias);
    const Value gate = unary("Sigmoid", slice(both, 1, width_, 2 * width_));
    Value y = swap_axes(sizes_.unflatten(slice(both, 1, 0, width_) * gate * row_mask_));
    y = convolve(layer + ".depthwise_conv", y, {width_, config_.kernel_size, 1, width_, bias});
    y = activate(Activation::Silu, batch_norm(layer + ".norm", y));
    return linear(layer + ".pointwise_conv2", to_rows(swap_axes(y)), width_, bias);
  }

  /// `x` is the block's input times `scale`.
  Value block(const std::string& name, Value x, float scale) const {
    const auto normed = [&](const char* layer) {
      return layer_norm(name + layer, x, kUsualEpsilon * scale * scale);
    };
    const auto add = [&](const Value& branch, float share) {
      x = x + (share == 1 ? branch : branch * share);
    };
    add(feed_forward(name + "feed_forward1", normed("norm_feed_forward1")), scale / 2);
    add(attention(name + "self_attn", normed("norm_self_att")), scale);
    add(convolution(name + "conv", normed("norm_conv")), scale);
    add(feed_forward(name + "feed_forward2", normed("norm_feed_forward2")), scale / 2);
    return normed("norm_out");
  }

  Network& net_;
  const EncoderConfig& config_;
  const int64_t width_;
  RowSizes sizes_;
  Value row_mask_;
  Value key_mask_;
  Value positions_;
};

}  // namespace

std::span<const Renaming> renamings() { return kRenamings; }

Value Encoded::padded_with_zeros(const Value& like_rows) const {
  const Value is_valid = unsqueeze(valid, {2});
  return masked(sizes.unflatten(like_rows), is_valid);
}

Encoded encode(const Sequence& features, const EncoderConfig& config,
               std::optional<int64_t> most_frames) {
  Network& net = *features.values.net;
  for (const char* table : {"encoder.pos_enc.pe", "encoder.encode_positions.inv_freq"})
    net.weights().pass_over(table);
  return Encoder(net, config).build(features, most_frames);
}

}  // namespace snugfit::fastconformer
