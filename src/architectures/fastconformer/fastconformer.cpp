#include "architectures/fastconformer/fastconformer.h"

#include <algorithm>

#include "architectures/fastconformer/encoder.h"
#include "model/checkpoint_config.h"
#include "nn/layers.h"
#include "nn/log_mel.h"

namespace snugfit::fastconformer {
namespace {

using namespace nn;

constexpr int64_t kCohereFrames = 3001;
constexpr int64_t kParakeetSeconds = 15;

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

Sequence sequence_input(Network& net, const std::string& name, const std::string& length_name,
                        const std::vector<Dim>& dims) {
  return {net.input(name, DType::Float32, dims), net.input(length_name, DType::Int32, {{1}})};
}

Dim time_dim(const SizeChoice& sizes, const char* symbol) {
  return {sizes.fixed_size(), sizes.fixed_size() == kOpen ? symbol : ""};
}

class Parakeet {
 public:
  Parakeet(const Config& config, Weights& weights, const std::vector<ShapeOption>& shapes)
      : config_(config),
        weights_(weights),
        samples_(time_sizes(shapes, "audio", kParakeetSeconds * config.sample_rate)),
        frames_(samples_) {
    if (!weights.has("ctc_head.weight"))
      fail("has no CTC head; a transducer's decoder cannot be built");
    classes_ = weights.rows_of("ctc_head.weight");
    for (int64_t& size : frames_.sizes)
      size = divide_up(mel_frames(size), config.encoder.subsampling_factor);
  }

  BuiltModel build() {
    BuiltModel built{
        {"parakeet_ctc"}, {{"parakeet_ctc_mel_encoder"}, {"parakeet_ctc_decoder"}}, side_files()};
    for (ModelPart* part : {&built.whole, &built.parts[0]}) part->vocabulary = vocabulary();
    Network whole(built.whole.graph, &weights_);
    const Encoded first = encode_audio(whole);
    whole.output("log_probs", decode(first.padded_with_zeros(first.rows)));
    finish_with_length(whole, first);

    Network encoder(built.parts[0].graph, &weights_);
    const Encoded second = encode_audio(encoder);
    encoder.output("encoded", swap_axes(second.padded_with_zeros(second.rows)));
    finish_with_length(encoder, second);

    Network decoder(built.parts[1].graph, &weights_);
    const Value encoded =
        decoder.input("encoded", DType::Float32, {{1}, {width()}, {kOpen, "frames"}});
    decoder.output("log_probs", decode(swap_axes(encoded)));
    decoder.finish();
    built.parts[1].own_shapes = {
        ShapeOption{"encoded", {SizeChoice{{1}}, SizeChoice{{width()}}, frames_}}};
    return built;
  }

 private:
  int64_t width() const { return config_.encoder.width; }
  int64_t mel_frames(int64_t samples) const { return samples / config_.mel.hop + 1; }

  Encoded encode_audio(Network& net) const {
    const Sequence audio =
        sequence_input(net, "audio", "audio_length", {{1}, time_dim(samples_, "samples")});
    const MelTables tables = usual_mel_tables(config_.mel, config_.sample_rate);
    return encode(nemo_log_mel(audio, config_.mel, tables), config_.encoder,
                  mel_frames(std::ranges::max(samples_.sizes)));
  }

  Value decode(const Value& frames) const {
    const RowSizes sizes{size_of(frames, 0), size_of(frames, 1)};
    return unary("LogSoftmax", sizes.unflatten(linear("ctc_head", to_rows(frames), classes_)));
  }

  static void finish_with_length(Network& net, const Encoded& encoded) {
    net.output("encoded_length", count_valid(encoded.valid));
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
    const Json metadata{{"sample_rate", config_.sample_rate},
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

BuiltModel build_parakeet(const Model& checkpoint, const Json& json,
                          const std::vector<ShapeOption>& shapes) {
  const Config config = parakeet_config(json, folder_of(checkpoint));
  Weights weights(checkpoint, renamings());
  require_mels(weights, config.encoder);
  BuiltModel built = Parakeet(config, weights, shapes).build();
  for (const char* unused : {"preprocessor.*", "decoder.*", "joint.*"}) weights.pass_over(unused);
  weights.require_all_taken();
  if (!config.vocabulary)
    built.warnings.emplace_back(
        "there is no tokenizer.json beside the checkpoint, so no vocab.json is written");
  return built;
}

BuiltModel build_cohere(const Model& checkpoint, const Json& json,
                        const std::vector<ShapeOption>& shapes) {
  const EncoderConfig config = cohere_config(json).encoder;
  Weights weights(checkpoint, renamings());
  const SizeChoice frames = time_sizes(shapes, "input_features", kCohereFrames);
  ModelPart part{"cohere_encoder"};
  Network net(part.graph, &weights);
  const Sequence features = sequence_input(net, "input_features", "feature_length",
                                           {{1}, {config.mels}, time_dim(frames, "frames")});
  const Encoded encoded = encode(features, config, std::ranges::max(frames.sizes));
  const Value rows = linear("decoder.proj", encoded.rows, weights.rows_of("decoder.proj.weight"));
  net.output("hidden_states", encoded.padded_with_zeros(rows));
  net.finish();
  for (const char* unused : {"preprocessor.*", "*decoder.*", "proj_out.*", "log_softmax.*"})
    weights.pass_over(unused);
  weights.require_all_taken();
  return {part, {part}};
}

}  // namespace snugfit::fastconformer
