#include "architectures/whisper/config.h"

#include <algorithm>
#include <string>
#include <vector>

#include "architectures/attention_decoder.h"
#include "architectures/settings.h"

namespace snugfit::whisper {
namespace {

/// English-only models have one class fewer.
constexpr int64_t kMultilingualClasses = 51865;

Json json_in(const fs::path& folder, const char* name) {
  return fs::exists(folder / name) ? read_json_file(folder / name) : Json::object();
}

nn::Transformer read_stack(Settings& settings, const std::string& name) {
  nn::Transformer stack{.name = name,
                        .names = {"self_attn_layer_norm", "encoder_attn_layer_norm",
                                  "final_layer_norm", "", "out_proj"},
                        .layers = 4,
                        .width = 384,
                        .heads = 6,
                        .feed_forward_width = 1536,
                        .key_bias = nn::Bias::Absent};
  settings.read("d_model", stack.width);
  settings.read(name + "_layers", stack.layers);
  settings.read(name + "_attention_heads", stack.heads);
  settings.read(name + "_ffn_dim", stack.feed_forward_width);
  return stack;
}

void read_model(Settings settings, Config& config) {
  config.encoder = read_stack(settings, "encoder");
  config.decoder = read_stack(settings, "decoder");
  settings.read("vocab_size", config.classes);
  settings.read("num_mel_bins", config.recognizer.front_end->mels);
  settings.read("max_source_positions", config.encoded_frames);
  settings.read("max_target_positions", config.recognizer.max_tokens);
  settings.require("activation_function", {"gelu"});
  settings.require("scale_embedding", {false});
  settings.ignore_only(
      "activation_dropout apply_spec_augment attention_dropout begin_suppress_tokens bos_token_id "
      "classifier_proj_size decoder_layerdrop decoder_start_token_id dropout encoder_layerdrop "
      "eos_token_id forced_decoder_ids init_std mask_feature_length mask_feature_min_masks "
      "mask_feature_prob mask_time_length mask_time_min_masks mask_time_prob max_length "
      "median_filter_width model_type num_hidden_layers pad_token_id suppress_tokens "
      "tie_word_embeddings use_weighted_layer_sum");
}

void read_front_end(Settings settings, const Recognizer& recognizer) {
  const FrontEnd& mel = *recognizer.front_end;
  settings.require("feature_extractor_type", {"WhisperFeatureExtractor"});
  settings.require("feature_size", {mel.mels});
  settings.require("sampling_rate", {recognizer.sample_rate});
  settings.require("n_fft", {mel.fft_size});
  settings.require("hop_length", {mel.hop});
  settings.require("padding_side", {"right"});
  settings.require("padding_value", {0});
  // The encoder's positions decide the length. transformers computes the filters anew, too.
  settings.ignore_only(
      "chunk_length dither mel_filters n_samples nb_max_frames return_attention_mask");
}

/// "en" for "<|en|>".
std::string bare(const std::string& token) {
  const bool is_special = token.size() > 4 && token.starts_with("<|") && token.ends_with("|>");
  return is_special ? token.substr(2, token.size() - 4) : token;
}

/// A fine-tuned model may name its language, or force that language's token.
std::string own_language(const Json& generation, const Recognizer& recognizer) {
  if (const Json named = generation.value("language", Json()); named.is_string()) {
    const std::string code = bare(named.get<std::string>());
    return recognizer.languages.contains(code) ? code : "";
  }
  for (const Json& forced : generation.value("forced_decoder_ids", Json::array()))
    for (const auto& [code, token] : recognizer.languages)
      if (forced == Json::array({1, token})) return code;
  return "";
}

/// Settings for sampling and for beams are passed over, since we and the clients decode greedily.
void read_generation(const Json& model, const Json& generation, Config& config,
                     Problems& problems) {
  Recognizer& recognizer = config.recognizer;
  int64_t start = -1;
  int64_t no_timestamps = -1;
  bool is_multilingual =
      config.classes >= kMultilingualClasses || generation.contains("lang_to_id");
  for (const Json* json : {&model, &generation}) {
    Settings settings(*json, problems);
    settings.read("decoder_start_token_id", start);
    settings.read("eos_token_id", recognizer.end_token);
    settings.read("no_timestamps_token_id", no_timestamps);
    settings.read("is_multilingual", is_multilingual);
    settings.read("suppress_tokens", recognizer.suppressed);
    settings.read("begin_suppress_tokens", recognizer.suppressed_at_first);
  }
  if (no_timestamps < 0 || (is_multilingual && !generation.contains("lang_to_id")))
    return problems.add(
        "generation_config.json is missing, or lacks no_timestamps_token_id or lang_to_id; copy it "
        "from the model that this one was trained from");

  // These keep their distances from one another in every vocabulary of Whisper's.
  const Json tasks = generation.value("task_to_id", Json::object());
  const int64_t translate = tasks.value("translate", std::max<int64_t>(no_timestamps - 5, 0));
  const int64_t transcribe = tasks.value("transcribe", std::max<int64_t>(no_timestamps - 4, 0));
  const int64_t no_speech = std::max<int64_t>(no_timestamps - 1, 0);

  std::vector<std::string> codes;
  Shape language_tokens;
  Shape start_sequence{start};
  recognizer.prompt = {start, no_timestamps};
  if (is_multilingual) {
    for (const auto& [token, id] : generation.at("lang_to_id").items()) {
      codes.push_back(bare(token));
      language_tokens.push_back(id.get<int64_t>());
      recognizer.languages[codes.back()] = language_tokens.back();
    }
    if (codes.empty()) return problems.add("lang_to_id lists no languages");
    recognizer.default_language = own_language(generation, recognizer);
    const int64_t task = generation.value("task", Json()) == "translate" ? translate : transcribe;
    recognizer.prompt = {start, Recognizer::kLanguage, task, no_timestamps};
    start_sequence = {start, std::ranges::min(language_tokens), task};
  }

  const auto is_class = [&](int64_t token) { return token >= 0 && token < config.classes; };
  const Shape specials{start, recognizer.end_token, no_timestamps, translate, transcribe};
  if (!std::ranges::all_of(specials, is_class) || !std::ranges::all_of(language_tokens, is_class))
    problems.add(fmt::format("a special token is not among its {} classes", config.classes));
  for (Shape* tokens : {&recognizer.suppressed, &recognizer.suppressed_at_first})
    std::erase_if(*tokens, [&](int64_t token) { return !is_class(token); });

  constexpr int64_t kSpaceToken = 220;
  config.facts = {{"start_token", start},
                  {"start_sequence", start_sequence},
                  {"space_token", kSpaceToken},
                  {"translate_token", translate},
                  {"transcribe_token", transcribe},
                  {"no_timestamps_token", no_timestamps},
                  {"no_speech_token", no_speech},
                  {"is_multilingual", is_multilingual},
                  {"language_tokens", language_tokens},
                  {"language_codes", codes}};
}

}  // namespace

Config read_config(const Json& json, const fs::path& folder) {
  Config config;
  Recognizer& recognizer = config.recognizer;
  recognizer.front_end = {.kind = FrontEnd::Kind::Whisper, .fft_size = 400, .preemphasis = 0};
  recognizer.max_tokens = 448;

  Problems problems;
  read_model({json, problems}, config);
  read_front_end({json_in(folder, "preprocessor_config.json"), problems}, recognizer);
  read_front_end(
      Settings(json_in(folder, "processor_config.json"), problems).section("feature_extractor"),
      recognizer);
  read_generation(json, json_in(folder, "generation_config.json"), config, problems);
  check_transformer(config.encoder, config.encoded_frames, problems);
  check_transformer(config.decoder, recognizer.max_tokens, problems);
  problems.check_sizes({config.classes, recognizer.front_end->mels});
  problems.throw_if_any();
  return config;
}

}  // namespace snugfit::whisper
