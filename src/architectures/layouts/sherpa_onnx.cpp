#include "architectures/layouts/layout.h"
#include "model/recognizer.h"

/// sherpa-onnx finds ports by their order. The names are those of its own exporters, which other
/// clients of the same files rely on.
namespace snugfit {
namespace {

using namespace signals;
using enum DType;

/// It computes the features itself, and reads none of these settings.
std::vector<Assumption> usual_features(int64_t fft_size, double preemphasis) {
  return {{"sample_rate", 16000}, {"window_size", 400},         {"hop", 160},
          {"fft_size", fft_size}, {"preemphasis", preemphasis}, {"usual_mel_tables", true}};
}

FolderLayout nemo(Family family) {
  return {.family = family,
          .sizing = Sizing::Open,
          .assumptions = usual_features(512, 0.97),
          .vocabulary_file = "tokens.txt",
          .vocabulary_form = VocabularyForm::Lines,
          .blank_token = "<blk>",
          .metadata = {{"model_type", "nemo_class"},
                       {"subsampling_factor"},
                       {"normalize_type", "normalization"},
                       {"feat_dim", "mels"}}};
}

std::vector<PortLayout> feature_ports() {
  return {{"audio_signal", kFeatures}, {"length", kFeaturesLength, Int64}};
}

FolderLayout ctc() {
  FolderLayout layout = nemo(Family::Ctc);
  layout.parts = {{"model",
                   roles::kEncoder,
                   {Stage::Encoder, Stage::Head},
                   feature_ports(),
                   {{"logprobs", kScores}, {"encoded_lengths", kEncodedLength, Int64}}}};
  layout.metadata.push_back({"vocab_size", "classes"});
  return layout;
}

FolderLayout transducer() {
  FolderLayout layout = nemo(Family::Transducer);
  layout.parts = {{"encoder",
                   roles::kEncoder,
                   {Stage::Encoder},
                   feature_ports(),
                   {{"outputs", kEncoded}, {"encoded_lengths", kEncodedLength, Int64}}},
                  {"decoder",
                   roles::kDecoder,
                   {Stage::Decoder},
                   {{"targets", kToken, Int32},
                    {"target_length", kTokenCount, Int32},
                    {"input_states_1", kHidden, Float32, Layers::Stacked},
                    {"input_states_2", kCell, Float32, Layers::Stacked}},
                   {{"outputs", kPredicted},
                    {"prednet_lengths", kTokenCount, Int32},
                    {"output_states_1", kHidden, Float32, Layers::Stacked},
                    {"output_states_2", kCell, Float32, Layers::Stacked}}},
                  {"joiner",
                   roles::kJoint,
                   {Stage::Joint},
                   {{"encoder_outputs", kFrame}, {"decoder_outputs", kPredicted}},
                   {{"outputs", kScores}}}};
  layout.assumptions.push_back({"durations_count_from_zero", true});
  // It takes a model for a TDT if its url contains "tdt".
  layout.metadata.insert(layout.metadata.end(), {{"vocab_size"},
                                                 {"pred_rnn_layers", "decoder_layers"},
                                                 {"pred_hidden", "decoder_width"},
                                                 {"url", "name"}});
  return layout;
}

/// Its Whisper pads features with zeros, which are not silence, and suppresses no tokens. The
/// graphs make up for both.
FolderLayout whisper() {
  const auto stacked = [](const char* name, const char* signal) {
    return PortLayout{name, signal, Float32, Layers::Stacked};
  };
  const PortLayout cross_keys = stacked("n_layer_cross_k", kCrossKeys);
  const PortLayout cross_values = stacked("n_layer_cross_v", kCrossValues);
  return {.family = Family::Whisper,
          .parts = {{"encoder",
                     roles::kEncoder,
                     {Stage::Padding, Stage::Encoder},
                     {{"mel", kFeatures}},
                     {cross_keys, cross_values}},
                    {"decoder",
                     roles::kDecoder,
                     {Stage::Decoder, Stage::Suppression},
                     {{"tokens", kToken, Int64},
                      stacked("in_n_layer_self_k_cache", kSelfKeys),
                      stacked("in_n_layer_self_v_cache", kSelfValues),
                      cross_keys,
                      cross_values,
                      {"offset", kPosition, Int64}},
                     {{"logits", kScores},
                      stacked("out_n_layer_self_k_cache", kSelfKeys),
                      stacked("out_n_layer_self_v_cache", kSelfValues)}}},
          .sizing = Sizing::Open,
          .assumptions = usual_features(400, 0),
          .vocabulary_file = "tokens.txt",
          .vocabulary_form = VocabularyForm::Base64Lines,
          .metadata = {{"model_type", "name"},
                       {"n_mels", "mels"},
                       {"n_vocab", "classes"},
                       {"n_text_layer", "decoder_layers"},
                       {"n_text_ctx", "max_tokens"},
                       {"n_text_state", "decoder_width"},
                       {"sot", "start_token"},
                       {"sot_sequence", "start_sequence"},
                       {"eot", "end_token"},
                       {"blank_id", "space_token"},
                       {"translate", "translate_token"},
                       {"transcribe", "transcribe_token"},
                       {"no_timestamps", "no_timestamps_token"},
                       {"no_speech", "no_speech_token"},
                       {"is_multilingual"},
                       {"all_language_tokens", "language_tokens"},
                       {"all_language_codes", "language_codes"}}};
}

}  // namespace

std::vector<FolderLayout> sherpa_onnx_layouts() { return {ctc(), transducer(), whisper()}; }

}  // namespace snugfit
