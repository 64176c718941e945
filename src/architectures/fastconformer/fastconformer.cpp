#include "architectures/fastconformer/fastconformer.h"

#include <algorithm>

#include "architectures/fastconformer/network.h"
#include "base/json.h"
#include "graph/shape_options.h"

namespace snugfit::fastconformer {
namespace {

constexpr int64_t kCohereFrames = 3001;
constexpr int64_t kParakeetSeconds = 15;
/// After subsampling. Attention holds the square of it for each head.
constexpr int64_t kMostFrames = 1 << 15;

/// What --shape says of the last axis of an input.
SizeChoice time_sizes(const std::vector<ShapeOption>& shapes, const std::string& input,
                      int64_t usual) {
  SizeChoice sizes{{usual}};
  for (const auto& [name, axes] : shapes)
    if (name == input) sizes = axes.back();
  if (sizes.sizes.empty() || std::ranges::min(sizes.sizes) < 1)
    fail("--shape {}: give its last axis a size of 1 or more, a list or a range", input);
  return sizes;
}

void require_within_reach(int64_t frames, const Config& config) {
  if (frames / config.encoder.subsampling_factor > kMostFrames)
    fail("--shape asks for {} frames; the most is {}", frames,
         kMostFrames * config.encoder.subsampling_factor);
}

/// The width of a layer's output, which the configs give under several names.
int64_t outputs_of(const Weights& weights, const std::string& layer) {
  const Shape& shape = weights.find(layer + ".weight").values.shape();
  return shape.empty() ? 1 : shape[0];
}

BuiltModel build_cohere(const Config& config, Weights& weights,
                        const std::vector<ShapeOption>& shapes) {
  const SizeChoice frames = time_sizes(shapes, "input_features", kCohereFrames);
  const int64_t most = std::ranges::max(frames.sizes);
  require_within_reach(most, config);
  ModelPart part{"cohere_encoder"};
  Network net(part.graph, weights);
  const Sequence features{net.input("input_features", DType::Float32,
                                    {1, config.encoder.mels, frames.fixed_size()}, "frames"),
                          net.input("feature_length", DType::Int32, {1})};
  const Encoded encoded = add_encoder(net, features, config.encoder, most);
  const int64_t width = outputs_of(weights, "decoder.proj");
  const std::string rows = net.linear("decoder.proj", encoded.rows, config.encoder.width, width);
  net.add_with_axes("Unsqueeze", net.add("Where", {encoded.valid, rows, net.number(0)}), {0});
  net.output("hidden_states", DType::Float32,
             {1, frames.fixed_size() < 0 ? -1 : divide_up(most, config.encoder.subsampling_factor),
              width});
  net.finish();
  return {part, {part}};
}

class Parakeet {
 public:
  Parakeet(const Config& config, Weights& weights, const std::vector<ShapeOption>& shapes)
      : config_(config),
        weights_(weights),
        samples_(time_sizes(shapes, "audio", kParakeetSeconds * config.mel.sample_rate)),
        frames_(samples_) {
    if (!weights.has("ctc_head.weight"))
      fail("has no CTC head; a transducer's decoder cannot be built");
    classes_ = outputs_of(weights, "ctc_head");
    require_within_reach(std::ranges::max(samples_.sizes) / config.mel.hop, config);
    for (int64_t& size : frames_.sizes)
      size = divide_up(mel_frames(size), config.encoder.subsampling_factor);
  }

  BuiltModel build() {
    BuiltModel built{
        {"parakeet_ctc"}, {{"parakeet_ctc_mel_encoder"}, {"parakeet_ctc_decoder"}}, side_files()};
    for (ModelPart* part : {&built.whole, &built.parts[0]}) part->vocabulary = vocabulary();
    Network whole(built.whole.graph, weights_);
    const Encoded first = encode(whole);
    decode(whole, first.rows, frames_.fixed_size());
    finish_with_length(whole, first);

    Network encoder(built.parts[0].graph, weights_);
    const Encoded second = encode(encoder);
    encoder.add_with_axes("Unsqueeze", encoder.transpose(second.rows, {1, 0}), {0});
    encoder.output("encoded", DType::Float32, {1, width(), frames_.fixed_size()});
    finish_with_length(encoder, second);

    Network decoder(built.parts[1].graph, weights_);
    const std::string encoded =
        decoder.input("encoded", DType::Float32, {1, width(), -1}, "frames");
    decode(decoder, decoder.transpose(decoder.reshape(encoded, {width(), -1}), {1, 0}), -1);
    decoder.finish();
    built.parts[1].own_shapes = {
        ShapeOption{"encoded", {SizeChoice{{1}}, SizeChoice{{width()}}, frames_}}};
    return built;
  }

 private:
  int64_t width() const { return config_.encoder.width; }
  int64_t mel_frames(int64_t samples) const { return samples / config_.mel.hop + 1; }

  Encoded encode(Network& net) const {
    const Sequence audio{net.input("audio", DType::Float32, {1, samples_.fixed_size()}, "samples"),
                         net.input("audio_length", DType::Int32, {1})};
    const Sequence features = add_mel_front_end(net, audio, config_.mel, config_.encoder.mels);
    Encoded encoded =
        add_encoder(net, features, config_.encoder, mel_frames(std::ranges::max(samples_.sizes)));
    encoded.rows = net.add("Where", {encoded.valid, encoded.rows, net.number(0)});
    return encoded;
  }

  void decode(Network& net, const std::string& rows, int64_t frames) const {
    net.add("LogSoftmax",
            {net.add_with_axes("Unsqueeze", net.linear("ctc_head", rows, width(), classes_), {0})});
    net.output("log_probs", DType::Float32, {1, frames, classes_});
  }

  static void finish_with_length(Network& net, const Encoded& encoded) {
    net.add("Identity", {encoded.length});
    net.output("encoded_length", DType::Int32, {1});
    net.finish();
  }

  int64_t blank() const { return config_.blank_id.value_or(classes_ - 1); }
  int64_t tokens() const { return blank() == classes_ - 1 ? classes_ - 1 : classes_; }

  std::function<std::string()> vocabulary() const {
    if (!config_.vocabulary) return {};
    return [read = config_.vocabulary, count = tokens()] {
      return json_text(Json(read(count)), 0) + "\n";
    };
  }

  std::function<std::vector<TextFile>()> side_files() const {
    const int64_t hop = config_.mel.hop * config_.encoder.subsampling_factor;
    const Json metadata{{"sample_rate", config_.mel.sample_rate},
                        {"max_audio_samples", std::ranges::max(samples_.sizes)},
                        {"max_frames", std::ranges::max(frames_.sizes)},
                        {"samples_per_frame", hop},
                        {"encoder_width", width()},
                        {"vocab_size", tokens()},
                        {"blank_id", blank()}};
    return [metadata, vocabulary = vocabulary()] {
      std::vector<TextFile> files{{"metadata.json", json_text(metadata, 2) + "\n"}};
      if (vocabulary) files.push_back({"vocab.json", vocabulary()});
      return files;
    };
  }

  const Config& config_;
  Weights& weights_;
  SizeChoice samples_;
  SizeChoice frames_;
  int64_t classes_ = 0;
};

}  // namespace

std::optional<BuiltModel> build(const Model& checkpoint, const std::vector<ShapeOption>& shapes) {
  const std::optional<Config> config = read_config(checkpoint);
  if (!config) return std::nullopt;
  Weights weights(checkpoint);
  // The filter bank comes first, so the checkpoint must bear out its size beforehand.
  const EncoderConfig& encoder = config->encoder;
  weights.take("encoder.subsampling.linear.weight",
               {encoder.width, encoder.subsampling_channels *
                                   divide_up(encoder.mels, encoder.subsampling_factor)});
  BuiltModel built = config->family == Family::CohereTranscribe
                         ? build_cohere(*config, weights, shapes)
                         : Parakeet(*config, weights, shapes).build();
  weights.require_all_taken();
  if (config->family == Family::ParakeetCtc && !config->vocabulary)
    built.warnings.emplace_back(
        "there is no tokenizer.json beside the checkpoint, so no vocab.json is written");
  return built;
}

}  // namespace snugfit::fastconformer
