#include <cmath>

#include "architectures/fastconformer/network.h"
#include "base/error.h"

namespace snugfit::fastconformer {
namespace {

/// Finite in fp16, so that a row with nothing to attend to gives no NaN.
constexpr float kMasked = -30000;
constexpr float kEpsilon = 1e-5F;

/// A row for each distance from `frames` down to 1 - `frames`, with sines and cosines interleaved.
/// The first row is one more than attention needs; it stands in for the padding of its shift.
/// Each column is centred. That moves all of a query's scores alike, which Softmax undoes, and
/// leaves more of fp16's digits for what tells them apart.
Tensor position_table(int64_t frames, int64_t width) {
  std::vector<float> rates;
  for (int64_t i = 0; i < width; i += 2)
    rates.push_back(1 / std::pow(10000.0F, static_cast<float>(i) / static_cast<float>(width)));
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

class Encoder {
 public:
  Encoder(Network& net, const EncoderConfig& config)
      : net_(net), config_(config), width_(config.width) {}

  Encoded build(const Sequence& features, int64_t most_frames) {
    net_.prefix = "encoder.masks";
    const std::string input_frames = net_.size_of(features.values, 2);
    const std::string valid =
        net_.valid_places(input_frames, config_.subsampling_factor, features.length);
    const std::string length = net_.count(valid);
    const std::string valid_rows = net_.add_with_axes("Unsqueeze", valid, {1});
    row_mask_ = net_.cast(valid_rows, DType::Float32);
    key_mask_ = net_.add(
        "Mul", {net_.cast(net_.add("Not", {valid}), DType::Float32), net_.number(kMasked)});

    std::string x = subsample(features, input_frames);
    // Trained Parakeets overflow fp16 if their input is scaled up. Only norms read the first
    // block's running sum, so that block scales down what it adds instead.
    const float first_scale = config_.scales_input ? 1 / std::sqrt(static_cast<float>(width_)) : 1;
    add_positions(x, divide_up(most_frames, config_.subsampling_factor));
    for (int64_t layer = 0; layer < config_.layers; ++layer)
      x = block(fmt::format("encoder.layers.{}.", layer), x, layer == 0 ? first_scale : 1);
    return {x, valid_rows, length};
  }

 private:
  std::string convolve(const std::string& layer, const std::string& x, const Shape& shape,
                       int64_t stride, int64_t groups, bool has_bias) {
    net_.prefix = layer;
    const size_t axes = shape.size() - 2;
    std::vector<std::string> operands{x, net_.weight(layer + ".weight", shape)};
    if (has_bias) operands.push_back(net_.weight(layer + ".bias", {shape[0]}));
    return net_.add("Conv", operands,
                    {{"strides", Shape(axes, stride)},
                     {"pads", Shape(2 * axes, shape.back() / 2)},
                     {"group", groups}});
  }

  /// Each strided convolution must see zeros past the end, as it would without padding.
  std::string subsample(const Sequence& features, const std::string& frames) {
    const int64_t channels = config_.subsampling_channels;
    const auto layer = [](int64_t index) {
      return fmt::format("encoder.subsampling.layers.{}", index);
    };
    net_.prefix = "encoder.subsampling";
    std::string x = net_.add(
        "Where", {net_.valid_places(frames, 1, features.length), features.values, net_.number(0)});
    x = net_.add_with_axes("Unsqueeze", net_.transpose(x, {0, 2, 1}), {1});
    x = net_.add("Relu", {convolve(layer(0), x, {channels, 1, 3, 3}, 2, 1, true)});
    for (int64_t step = 2, index = 2; step < config_.subsampling_factor; step *= 2, index += 3) {
      const std::string valid =
          net_.add_with_axes("Unsqueeze", net_.valid_places(frames, step, features.length), {1});
      x = net_.add("Mul", {x, net_.cast(valid, DType::Float32)});
      x = convolve(layer(index), x, {channels, 1, 3, 3}, 2, channels, true);
      x = net_.add("Relu", {convolve(layer(index + 1), x, {channels, channels, 1, 1}, 1, 1, true)});
    }
    const int64_t flat = channels * divide_up(config_.mels, config_.subsampling_factor);
    return net_.linear("encoder.subsampling.linear",
                       net_.reshape(net_.transpose(x, {0, 2, 1, 3}), {-1, flat}), flat, width_);
  }

  void add_positions(const std::string& rows, int64_t most_frames) {
    net_.prefix = "encoder.positions";
    frames_ = net_.size_of(rows, 0);
    const std::string most = net_.integers({most_frames});
    positions_ = net_.slice(net_.constant("encoder.positions", position_table(most_frames, width_)),
                            0, net_.add("Sub", {most, frames_}), net_.add("Add", {most, frames_}));
    const std::string heads = net_.integers({config_.heads});
    const std::string rest = net_.integers({-1});
    frames_last_ = net_.add("Concat", {heads, rest, frames_}, {{"axis", int64_t{0}}});
    frames_first_ = net_.add("Concat", {heads, frames_, rest}, {{"axis", int64_t{0}}});
  }

  /// Of `x` over `scale`.
  std::string norm(const std::string& layer, const std::string& x, float scale) {
    net_.prefix = layer;
    return net_.add(
        "LayerNormalization",
        {x, net_.weight(layer + ".weight", {width_}), net_.weight(layer + ".bias", {width_})},
        {{"epsilon", kEpsilon * scale * scale}});
  }

  std::string silu(const std::string& x) { return net_.add("Mul", {x, net_.add("Sigmoid", {x})}); }

  std::string feed_forward(const std::string& layer, const std::string& x) {
    const int64_t inner = config_.feed_forward_width;
    const std::string hidden =
        silu(net_.linear(layer + ".linear1", x, width_, inner, config_.linear_biases));
    return net_.linear(layer + ".linear2", hidden, inner, width_, config_.linear_biases);
  }

  /// From [heads, frames, 2 * frames] by distance to [heads, frames, frames] by key.
  std::string shift(const std::string& scores) {
    const std::string skewed = net_.slice(net_.add("Reshape", {scores, frames_last_}), 1,
                                          net_.integers({1}), net_.integers({INT64_MAX}));
    return net_.slice(net_.add("Reshape", {skewed, frames_first_}), 2, net_.integers({0}), frames_);
  }

  std::string attention(const std::string& layer, const std::string& x) {
    const int64_t heads = config_.heads;
    const int64_t size = width_ / heads;
    const auto project = [&](const char* name, const std::string& rows, const Shape& order,
                             bool has_bias) {
      return net_.transpose(net_.reshape(net_.linear(layer + name, rows, width_, width_, has_bias),
                                         {-1, heads, size}),
                            order);
    };
    const std::string query = project(".q_proj", x, {1, 0, 2}, config_.linear_biases);
    const std::string key = project(".k_proj", x, {1, 2, 0}, config_.linear_biases);
    const std::string value = project(".v_proj", x, {1, 0, 2}, config_.linear_biases);
    const std::string places = project(".relative_k_proj", positions_, {1, 2, 0}, false);

    // Scaling before the products keeps them within fp16.
    net_.prefix = layer;
    const std::string scale = net_.number(1 / std::sqrt(static_cast<float>(size)));
    const std::string scaled = net_.add("Mul", {query, scale});
    const auto scores = [&](const char* bias, const std::string& keys) {
      const std::string offset =
          net_.add("Mul", {net_.weight(layer + bias, {heads, 1, size}), scale});
      return net_.add("MatMul", {net_.add("Add", {scaled, offset}), keys});
    };
    const std::string by_content = scores(".bias_u", key);
    const std::string total = net_.add("Add", {by_content, shift(scores(".bias_v", places))});
    const std::string mixed =
        net_.add("MatMul", {net_.add("Softmax", {net_.add("Add", {total, key_mask_})}), value});
    return net_.linear(layer + ".o_proj",
                       net_.reshape(net_.transpose(mixed, {1, 0, 2}), {-1, width_}), width_, width_,
                       config_.linear_biases);
  }

  std::string convolution(const std::string& layer, const std::string& x) {
    const bool biases = config_.convolution_biases;
    const std::string both = net_.linear(layer + ".pointwise_conv1", x, width_, 2 * width_, biases);
    const auto half = [&](int64_t index) {
      return net_.slice(both, 1, net_.integers({index * width_}),
                        net_.integers({(index + 1) * width_}));
    };
    std::string y =
        net_.add("Mul", {net_.add("Mul", {half(0), net_.add("Sigmoid", {half(1)})}), row_mask_});
    y = net_.reshape(net_.transpose(y, {1, 0}), {1, width_, -1});
    std::vector<std::string> operands{convolve(
        layer + ".depthwise_conv", y, {width_, 1, config_.kernel_size}, 1, width_, biases)};
    for (const char* part : {"weight", "bias", "running_mean", "running_var"})
      operands.push_back(net_.weight(fmt::format("{}.norm.{}", layer, part), {width_}));
    y = net_.transpose(net_.reshape(silu(net_.add("BatchNormalization", operands)), {width_, -1}),
                       {1, 0});
    return net_.linear(layer + ".pointwise_conv2", y, width_, width_, biases);
  }

  /// `x` is the block's input times `scale`.
  std::string block(const std::string& name, std::string x, float scale) {
    const auto normed = [&](const char* layer) { return norm(name + layer, x, scale); };
    const auto add = [&](std::string branch, float share) {
      if (share != 1) branch = net_.add("Mul", {branch, net_.number(share)});
      x = net_.add("Add", {x, branch});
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
  std::string row_mask_;
  std::string key_mask_;
  std::string positions_;
  std::string frames_;
  std::string frames_first_;
  std::string frames_last_;
};

}  // namespace

Encoded add_encoder(Network& net, const Sequence& features, const EncoderConfig& config,
                    int64_t most_frames) {
  return Encoder(net, config).build(features, most_frames);
}

}  // namespace snugfit::fastconformer
