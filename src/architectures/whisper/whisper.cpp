#include "architectures/whisper/whisper.h"

#include <array>
#include <vector>

#include "architectures/attention_decoder.h"
#include "architectures/whisper/config.h"
#include "model/checkpoint_config.h"
#include "nn/log_mel.h"

namespace snugfit::whisper {
namespace {

using namespace nn;
using namespace signals;

constexpr auto kRenamings = std::to_array<Renaming>({{"^model.", ""}});
constexpr int64_t kStride = 2;

void encode(Signals& signals, const Config& config) {
  const int64_t width = config.encoder.width;
  Value x = signals[kFeatures];
  x = activate(Activation::Gelu, convolve("encoder.conv1", x, {width, 3}));
  x = swap_axes(activate(Activation::Gelu, convolve("encoder.conv2", x, {width, 3, kStride})));
  const RowSizes sizes{size_of(x, 0), size_of(x, 1)};
  const Value positions =
      x.net->weight("encoder.embed_positions.weight", {config.encoded_frames, width});
  x = transformer_encoder(config.encoder, to_rows(x + slice(positions, 0, 0, sizes.frames)), sizes);
  const Value encoded = layer_norm("encoder.layer_norm", x);
  give_cross_signals(signals, cross_keys_and_values(config.decoder, encoded, sizes));
}

void decode(Signals& signals, const Config& config) {
  Network& net = *signals[kToken].net;
  const int64_t width = config.decoder.width;
  net.prefix = "decoder.embedding";
  DecoderStep step = take_decoder_step(signals);
  const Value tokens = net.weight("decoder.embed_tokens.weight", {config.classes, width});
  const Value positions =
      net.weight("decoder.embed_positions.weight", {config.recognizer.max_tokens, width});
  Value x = embed_tokens(signals[kToken], tokens, positions, step);
  x = layer_norm("decoder.layer_norm", transformer_decoder(config.decoder, x, step));
  const char* head =
      net.weights().has("proj_out.weight") ? "proj_out.weight" : "decoder.embed_tokens.weight";
  give_decoder_step(signals, step, affine(x, head, "", config.classes));
}

void suppress(Signals& signals, const Config& config) {
  // It is finite in fp16, even where both lists have a token.
  constexpr float kSuppressed = -30000;
  const Recognizer& recognizer = config.recognizer;
  Value& scores = signals[kScores];
  Network& net = *scores.net;
  net.prefix = "decoder.suppression";
  const auto mask_of = [&](const Shape& tokens) {
    std::vector<float> mask(config.classes);
    for (const int64_t token : tokens) mask[token] = kSuppressed;
    return net.table(net.prefix, Tensor::of(DType::Float32, {config.classes}, std::move(mask)));
  };
  const Value ends_prompt =
      binary("Equal", signals[kToken], static_cast<double>(recognizer.prompt.back()));
  const Value at_first = unsqueeze(cast(ends_prompt, DType::Float32), {2});
  scores = scores + mask_of(recognizer.suppressed);
  scores = scores + at_first * mask_of(recognizer.suppressed_at_first);
}

}  // namespace

BuiltModel build(const Model& checkpoint, const Json& json, const BuildRequest& request) {
  const FolderLayout layout = find_layout(request.layout, Family::Whisper);
  const fs::path folder = folder_of(checkpoint);
  const Config config = read_config(json, folder);
  const FrontEnd& mel = *config.recognizer.front_end;
  Weights weights(checkpoint, kRenamings);
  require_layers(config.decoder, weights);
  // The number of mels sizes the filter bank, so the checkpoint must bear it out beforehand.
  weights.take("encoder.conv1.weight", {config.encoder.width, mel.mels, 3});

  // It was trained on whole windows, so their length is never left open for its own sake.
  const int64_t window = config.encoded_frames * kStride * mel.hop;
  const InputAxes axes = input_axes(layout, {.shapes = request.shapes}, window);
  const int64_t longest = axes.time.most().value_or(window);
  if (longest > window || longest < mel.fft_size)
    fail("--shape asks for {} samples, but Whisper takes from {} to {}", longest, mel.fft_size,
         window);
  const auto frames_in = [&](int64_t samples) { return divide_up(samples, mel.hop); };
  const Axis features = takes_audio(layout) ? axes.time.mapped("frames", frames_in) : axes.time;

  SpeechModel model{.recognizer = config.recognizer, .facts = config.facts};
  model.recognizer.max_samples = longest;
  if (!axes.time.most())
    model.recognizer.padded_lengths.push_back(takes_audio(layout) ? window : frames_in(window));
  model.facts.update(
      {{"name", "whisper"}, {"classes", config.classes}, {"usual_mel_tables", true}});
  model.vocabulary = tokenizer_in(folder, config.recognizer.end_token);
  model.axes[kAudio] = {axes.batch, axes.time};
  model.axes[kFeatures] = {axes.batch, mel.mels, features};
  declare_attention_decoder(
      model, config.decoder, axes,
      features.mapped("encoded_frames", [](int64_t frames) { return divide_up(frames, kStride); }));

  model.stages[Stage::FrontEnd] = [&](Signals& signals) {
    const MelTables tables = usual_mel_tables(mel, config.recognizer.sample_rate);
    signals[kFeatures] = whisper_log_mel(signals[kAudio], mel, tables);
  };
  model.stages[Stage::Padding] = [&](Signals& signals) {
    signals[kFeatures] = pad_with_silence(signals[kFeatures], frames_in(window));
  };
  model.stages[Stage::Suppression] = [&](Signals& signals) { suppress(signals, config); };
  model.stages[Stage::Encoder] = [&](Signals& signals) { encode(signals, config); };
  model.stages[Stage::Decoder] = [&](Signals& signals) { decode(signals, config); };
  return lay_out(model, layout, weights);
}

}  // namespace snugfit::whisper
