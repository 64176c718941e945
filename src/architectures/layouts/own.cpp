#include "architectures/layouts/layout.h"
#include "model/recognizer.h"

namespace snugfit {
namespace {

using namespace signals;
using enum DType;

PortLayout port(const char* signal, DType dtype = Float32, Layers layers = Layers::None) {
  return {signal, signal, dtype, layers};
}

PortLayout for_each_layer(const char* signal) { return port(signal, Float32, Layers::Apart); }

/// The output that gives the next value of an input.
PortLayout next(PortLayout input) {
  input.name = "out_" + input.name;
  return input;
}

PartLayout parakeet_encoder(const char* stem) {
  return {stem,
          roles::kEncoder,
          {Stage::FrontEnd, Stage::Encoder},
          {port(kAudio), port(kAudioLength, Int32)},
          {port(kEncoded), port(kEncodedLength, Int32)}};
}

std::vector<MetadataEntry> parakeet_metadata() {
  return {{"sample_rate"},   {"max_audio_samples"}, {"max_frames"}, {"samples_per_frame"},
          {"encoder_width"}, {"vocab_size"},        {"blank_id"}};
}

FolderLayout ctc() {
  const PortLayout scores{"log_probs", kScores};
  PartLayout whole = parakeet_encoder("parakeet_ctc");
  whole.stages.push_back(Stage::Head);
  whole.outputs.front() = scores;
  return {
      .family = Family::Ctc,
      .parts = {parakeet_encoder("parakeet_ctc_mel_encoder"),
                {"parakeet_ctc_decoder", roles::kHead, {Stage::Head}, {port(kEncoded)}, {scores}}},
      .whole = whole,
      .vocabulary_file = "vocab.json",
      .metadata = parakeet_metadata(),
      .metadata_file = "metadata.json"};
}

FolderLayout transducer() {
  const PortLayout hidden = port(kHidden, Float32, Layers::Stacked);
  const PortLayout cell = port(kCell, Float32, Layers::Stacked);
  std::vector<MetadataEntry> metadata = parakeet_metadata();
  metadata.insert(metadata.end(), {{"durations"}, {"max_tokens_per_frame"}});
  return {.family = Family::Transducer,
          .parts = {parakeet_encoder("parakeet_mel_encoder"),
                    {"parakeet_decoder",
                     roles::kDecoder,
                     {Stage::Decoder},
                     {port(kToken, Int32), hidden, cell},
                     {port(kPredicted), next(hidden), next(cell)}},
                    {"parakeet_joint",
                     roles::kJoint,
                     {Stage::Joint},
                     {port(kFrame), port(kPredicted)},
                     {{"logits", kScores}}}},
          .vocabulary_file = "vocab.json",
          .metadata = metadata,
          .metadata_file = "metadata.json"};
}

std::vector<PortLayout> cross_ports() {
  return {for_each_layer(kCrossKeys), for_each_layer(kCrossValues)};
}

PartLayout attention_decoder(const char* stem) {
  const PortLayout keys = for_each_layer(kSelfKeys);
  const PortLayout values = for_each_layer(kSelfValues);
  return {.stem = stem,
          .role = roles::kDecoder,
          .stages = {Stage::Decoder},
          .inputs = {port(kToken, Int32), port(kPosition, Int32), for_each_layer(kCrossKeys),
                     for_each_layer(kCrossValues), keys, values},
          .outputs = {{"logits", kScores}, next(keys), next(values)},
          .has_states = true};
}

std::vector<MetadataEntry> attention_metadata() {
  return {{"sample_rate"}, {"max_audio_samples"}, {"prompt"},     {"languages"},
          {"end_token"},   {"max_tokens"},        {"suppressed"}, {"suppressed_at_first"}};
}

FolderLayout whisper() {
  const PortLayout features{"input_features", kFeatures};
  return {
      .family = Family::Whisper,
      .parts = {{"whisper_mel", roles::kFrontEnd, {Stage::FrontEnd}, {port(kAudio)}, {features}},
                {"whisper_encoder", roles::kEncoder, {Stage::Encoder}, {features}, cross_ports()},
                attention_decoder("whisper_decoder")},
      .vocabulary_file = "tokens.txt",
      .vocabulary_form = VocabularyForm::Base64Lines,
      .metadata = attention_metadata(),
      .metadata_file = "metadata.json"};
}

FolderLayout cohere() {
  const PortLayout length{"feature_length", kFeaturesLength, Int32};
  const PortLayout encoded{"hidden_states", kEncoded};
  const PartLayout encoder{"cohere_encoder",
                           roles::kEncoder,
                           {Stage::Encoder},
                           {{"input_features", kFeatures}, length},
                           {encoded}};
  PartLayout alone = encoder;
  alone.role.clear();
  PartLayout decoder = attention_decoder("cohere_decoder");
  decoder.inputs.push_back(length);
  return {
      .family = Family::Cohere,
      .parts = {encoder,
                {"cohere_cross_attention", roles::kHead, {Stage::Head}, {encoded}, cross_ports()},
                decoder},
      .whole = alone,
      .assumptions = {{.fact = "usual_mel_tables", .value = true, .only_warns = true}},
      .vocabulary_file = "vocab.json",
      .metadata = attention_metadata(),
      .metadata_file = "metadata.json"};
}

}  // namespace

std::vector<FolderLayout> own_layouts() { return {ctc(), transducer(), whisper(), cohere()}; }

}  // namespace snugfit
