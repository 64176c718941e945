#include <algorithm>
#include <numeric>

#include "architectures/fastconformer/encoder.h"
#include "architectures/fastconformer/fastconformer.h"
#include "architectures/fastconformer/mel_tables.h"
#include "architectures/speech_model.h"
#include "model/checkpoint_config.h"
#include "nn/layers.h"
#include "nn/lstm.h"

namespace snugfit::fastconformer {
namespace {

using namespace nn;
using namespace signals;

constexpr int64_t kUsualSeconds = 15;
/// The longest window that we decode at once if no shape bounds it. Attention's memory follows the
/// square of the length.
constexpr int64_t kLongestSeconds = 120;

/// Adds the front end and the encoder.
SpeechModel encoder_model(const Config& config, const InputAxes& axes, bool time_is_samples,
                          Weights& weights) {
  const FrontEnd& mel = config.mel;
  const EncoderConfig& encoder = config.encoder;
  const auto features_in = [&](int64_t samples) { return samples / mel.hop + 1; };
  const auto frames_in = [&](int64_t count) {
    return divide_up(count, encoder.subsampling_factor);
  };
  const Axis features = time_is_samples ? axes.time.mapped("features", features_in) : axes.time;
  const StoredMelTables stored = mel_tables(weights, config);

  SpeechModel model;
  model.axes[kAudio] = {axes.batch, axes.time};
  model.axes[kFeatures] = {axes.batch, encoder.mels, features};
  model.axes[kEncoded] = {axes.batch, encoder.width, features.mapped("frames", frames_in)};
  for (const char* length : {kAudioLength, kFeaturesLength}) model.axes[length] = {axes.batch};

  model.stages[Stage::FrontEnd] = [mel, tables = stored.tables](Signals& signals) {
    const Sequence result = nemo_log_mel({signals[kAudio], signals[kAudioLength]}, mel, tables);
    signals[kFeatures] = result.values;
    signals[kFeaturesLength] = result.lengths;
  };
  model.stages[Stage::Encoder] = [encoder, most = features.most()](Signals& signals) {
    const Encoded encoded = encode({signals[kFeatures], signals[kFeaturesLength]}, encoder, most);
    signals[kEncodedLength] = count_valid(encoded.valid);
    signals[kEncoded] = swap_axes(encoded.padded_with_zeros(encoded.rows));
  };

  const int64_t max_samples = axes.time.most().value_or(kLongestSeconds * config.sample_rate);
  model.recognizer = {
      .sample_rate = config.sample_rate, .max_samples = max_samples, .front_end = mel};
  model.facts = {{"max_frames", frames_in(features_in(max_samples))},
                 {"samples_per_frame", mel.hop * encoder.subsampling_factor},
                 {"subsampling_factor", encoder.subsampling_factor},
                 {"encoder_width", encoder.width},
                 {"normalization", "per_feature"},
                 {"usual_mel_tables", stored.are_usual}};
  return model;
}

/// A blank that is the last class is not among the vocabulary's tokens.
void set_classes(SpeechModel& model, const Config& config, int64_t classes, int64_t blank) {
  if (blank < 0 || blank >= classes)
    fail("its config makes token {} the blank, but it has {} classes", blank, classes);
  const int64_t tokens = blank == classes - 1 ? classes - 1 : classes;
  model.recognizer.blank = blank;
  model.facts["classes"] = classes;
  model.facts["vocab_size"] = tokens;
  model.vocabulary = config.vocabulary(tokens);
}

void add_ctc_head(SpeechModel& model, const Config& config, const Weights& weights) {
  const int64_t classes = weights.rows_of("ctc_head.weight");
  set_classes(model, config, classes, config.blank_id.value_or(classes - 1));
  model.facts["nemo_class"] = "EncDecCTCModelBPE";
  model.stages[Stage::Head] = [classes](Signals& signals) {
    const Value frames = swap_axes(signals[kEncoded]);
    const RowSizes sizes{size_of(frames, 0), size_of(frames, 1)};
    const Value logits = linear("ctc_head", to_rows(frames), classes);
    signals[kScores] = unary("LogSoftmax", sizes.unflatten(logits));
  };
}

/// Gives `kPredicted` as [batch, width, 1]. An item whose count of tokens is 0 keeps its state.
void predict(Signals& signals, int64_t classes) {
  std::vector<Value>& hidden = signals.by_layer[kHidden];
  std::vector<Value>& cell = signals.by_layer[kCell];
  Network& net = *signals[kToken].net;
  net.prefix = "decoder.embedding";
  const Value table = net.weight("decoder.embedding.weight", {classes, hidden.front().width()});
  Value x = gather(table, 0, squeeze(signals[kToken], 1));
  std::optional<Value> has_token;
  if (signals.single.contains(kTokenCount)) has_token = valid_places(1, signals[kTokenCount]);
  for (int64_t layer = 0; layer < std::ssize(hidden); ++layer) {
    const LstmState next = lstm_step("decoder.lstm", layer, x, {hidden[layer], cell[layer]});
    x = hidden[layer] = has_token ? where(*has_token, next.hidden, hidden[layer]) : next.hidden;
    cell[layer] = has_token ? where(*has_token, next.cell, cell[layer]) : next.cell;
  }
  signals[kPredicted] = unsqueeze(x, {2});
}

/// Gives `kScores` as [batch, 1, 1, outputs].
void join(Signals& signals, int64_t outputs) {
  const int64_t width = signals[kFrame].net->weights().rows_of("encoder_projector.weight");
  const Value heard = linear("encoder_projector", squeeze(signals[kFrame], 2), width);
  const Value expected =
      linear("decoder.decoder_projector", squeeze(signals[kPredicted], 2), width);
  signals[kScores] =
      unsqueeze(linear("joint.head", unary("Relu", heard + expected), outputs), {1, 2});
}

/// Chooses within the graph, so that a step need not hand thousands of scores to its client.
void decide(Signals& signals, int64_t classes) {
  constexpr int64_t kRunnersUp = 64;
  const Value& scores = signals[kScores];
  Network& net = *scores.net;
  net.prefix = "joint.decision";
  const Value tokens = slice(scores, 3, 0, classes);
  signals[kChosenToken] = arg_max(tokens);
  signals[kChosenDuration] = arg_max(slice(scores, 3, classes, kEnd));
  signals[kChosenProbability] = squeeze(reduce("ReduceMax", unary("Softmax", tokens), {3}), 3);
  const Largest best = largest(tokens, std::min(kRunnersUp, classes));
  signals[kBestScores] = best.values;
  signals[kBestTokens] = best.indices;
}

void add_transducer(SpeechModel& model, const Config& config, const Axis& batch, Weights& weights) {
  const TransducerConfig& transducer = *config.transducer;
  const Shape& durations = transducer.durations;
  const int64_t classes = transducer.classes;
  // Ports are made for each layer, so the checkpoint must bear out their number beforehand.
  weights.require(fmt::format("decoder.lstm.weight_ih_l{}", transducer.layers - 1));
  set_classes(model, config, classes, classes - 1);
  model.decoder_layers = transducer.layers;
  model.recognizer.decoding = Decoding::Transducer;
  model.recognizer.durations = durations;
  model.recognizer.max_tokens_per_frame = transducer.max_tokens_per_frame;

  Shape counted(durations.size());
  std::iota(counted.begin(), counted.end(), 0);
  model.facts.update({{"name", durations.empty() ? "parakeet-rnnt" : "parakeet-tdt"},
                      {"nemo_class", "EncDecRNNTBPEModel"},
                      {"decoder_width", transducer.width},
                      {"durations_count_from_zero", durations == counted}});

  model.axes[kToken] = {batch, 1};
  model.axes[kTokenCount] = {batch};
  for (const char* state : {kHidden, kCell}) model.axes[state] = {batch, transducer.width};
  model.axes[kPredicted] = {batch, transducer.width, 1};
  model.axes[kFrame] = {batch, config.encoder.width, 1};
  const int64_t outputs = classes + std::ssize(durations);
  model.stages[Stage::Decoder] = [classes](Signals& signals) { predict(signals, classes); };
  model.stages[Stage::Joint] = [outputs](Signals& signals) { join(signals, outputs); };
  model.stages[Stage::Decision] = [classes](Signals& signals) { decide(signals, classes); };
}

}  // namespace

BuiltModel build_parakeet(const Model& checkpoint, const Json& json, const BuildRequest& request) {
  Weights weights(checkpoint, renamings());
  // A hybrid has both decoders. Our own layout takes its CTC head, and clients get the better one.
  const bool has_ctc_head = weights.has("ctc_head.weight");
  const bool is_transducer =
      describes_transducer(json) && !(has_ctc_head && request.layout.empty());
  const Family family = is_transducer ? Family::Transducer : Family::Ctc;
  const FolderLayout layout = find_layout(request.layout, family);
  const Config config = parakeet_config(json, folder_of(checkpoint), family);

  const InputAxes axes = input_axes(layout, request, kUsualSeconds * config.sample_rate);
  SpeechModel model = encoder_model(config, axes, takes_audio(layout), weights);
  if (is_transducer)
    add_transducer(model, config, axes.batch, weights);
  else
    add_ctc_head(model, config, weights);
  if (has_ctc_head && describes_transducer(json))
    for (const char* decoder : {"ctc_head.*", "decoder.*", "joint.*", "encoder_projector.*"})
      weights.pass_over(decoder);
  return lay_out(model, layout, weights);
}

}  // namespace snugfit::fastconformer
