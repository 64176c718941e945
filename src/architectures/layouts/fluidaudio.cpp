#include "architectures/layouts/layout.h"
#include "model/recognizer.h"

namespace snugfit {

std::vector<FolderLayout> fluidaudio_layouts() {
  using namespace signals;
  using enum DType;
  const std::vector<PortLayout> features{{"mel", kFeatures},
                                         {"mel_length", kFeaturesLength, Int32}};
  const auto state = [](const char* name, const char* signal) {
    return PortLayout{name, signal, Float32, Layers::Stacked};
  };
  // Its loader for Parakeet TDT v3 has these sizes as constants. A fork can change them.
  const auto constant = [](const char* fact, int64_t value) {
    return Assumption{.fact = fact, .value = value, .only_warns = true};
  };
  return {{.family = Family::Transducer,
           .parts = {{"Preprocessor",
                      roles::kFrontEnd,
                      {Stage::FrontEnd},
                      {{"audio_signal", kAudio}, {"audio_length", kAudioLength, Int32}},
                      features},
                     {"Encoder",
                      roles::kEncoder,
                      {Stage::Encoder},
                      features,
                      {{"encoder", kEncoded}, {"encoder_length", kEncodedLength, Int32}}},
                     {"Decoder",
                      roles::kDecoder,
                      {Stage::Decoder},
                      {{"targets", kToken, Int32},
                       {"target_length", kTokenCount, Int32},
                       state("h_in", kHidden),
                       state("c_in", kCell)},
                      {{"decoder", kPredicted}, state("h_out", kHidden), state("c_out", kCell)}},
                     {"JointDecisionv3",
                      roles::kJoint,
                      {Stage::Joint, Stage::Decision},
                      {{"encoder_step", kFrame}, {"decoder_step", kPredicted}},
                      {{"token_id", kChosenToken, Int32},
                       {"token_prob", kChosenProbability},
                       {"duration", kChosenDuration, Int32},
                       {"top_k_ids", kBestTokens, Int32},
                       {"top_k_logits", kBestScores}}}},
           .sizing = Sizing::Usual,
           .assumptions = {{"durations", Json::array({0, 1, 2, 3, 4})},
                           {"sample_rate", 16000},
                           {"samples_per_frame", 1280},
                           constant("encoder_width", 1024),
                           constant("decoder_width", 640),
                           constant("decoder_layers", 2),
                           constant("blank_id", 8192)},
           .vocabulary_file = "parakeet_vocab.json",
           .vocabulary_form = VocabularyForm::JsonById}};
}

}  // namespace snugfit
