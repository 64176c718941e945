#include <algorithm>
#include <array>

#include "architectures/attention_decoder.h"
#include "architectures/fastconformer/encoder.h"
#include "architectures/fastconformer/fastconformer.h"
#include "architectures/fastconformer/mel_tables.h"
#include "architectures/settings.h"
#include "model/checkpoint_config.h"
#include "nn/attention.h"

namespace snugfit::fastconformer {
namespace {

using namespace nn;
using namespace signals;

constexpr int64_t kUsualFrames = 3001;
constexpr auto kLanguages = std::to_array<const char*>(
    {"ar", "de", "el", "en", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt", "vi", "zh"});
/// It asks for punctuation, and for nothing else. An empty token stands for the language.
constexpr auto kPrompt = std::to_array<std::string_view>(
    {"▁", "<|startofcontext|>", "<|startoftranscript|>", "<|emo:undefined|>", "", "", "<|pnc|>",
     "<|noitn|>", "<|notimestamp|>", "<|nodiarize|>"});

struct DecoderConfig {
  Transformer stack{
      .name = "decoder",
      .names = {"input_layernorm", "post_attention_layernorm", "final_layernorm", "mlp.", "o_proj"},
      .layers = 8,
      .width = 1024,
      .heads = 8,
      .feed_forward_width = 4096,
      .activation = Activation::Relu};
  int64_t max_tokens = 1024;
  int64_t end_token = 3;
};

void read_transformers_decoder(Settings& settings, DecoderConfig& config) {
  Transformer& stack = config.stack;
  bool has_biases = true;
  settings.read("num_hidden_layers", stack.layers);
  settings.read("hidden_size", stack.width);
  settings.read("num_attention_heads", stack.heads);
  settings.read("intermediate_size", stack.feed_forward_width);
  settings.read("max_position_embeddings", config.max_tokens);
  settings.read("eos_token_id", config.end_token);
  settings.read("attention_bias", has_biases);
  stack.attention_bias = stack.key_bias = has_biases ? Bias::Present : Bias::Absent;
  settings.require("hidden_act", {"relu"});
  settings.require("num_key_value_heads", {stack.heads, nullptr});
  settings.require("head_dim", {stack.width / std::max<int64_t>(stack.heads, 1), nullptr});
}

void read_nemo_decoder(Settings settings, DecoderConfig& config) {
  settings.read("num_layers", config.stack.layers);
  settings.read("hidden_size", config.stack.width);
  settings.read("num_attention_heads", config.stack.heads);
  settings.read("inner_size", config.stack.feed_forward_width);
  settings.read("max_sequence_length", config.max_tokens);
  settings.require("hidden_act", {"relu"});
  settings.require("pre_ln", {true});
  settings.require("num_token_types", {0});
  settings.ignore_only(
      "attn_layer_dropout attn_score_dropout embedding_dropout ffn_dropout "
      "learn_positional_encodings lm_dec_hidden vocab_size");
}

DecoderConfig decoder_config(const Json& json) {
  Problems problems;
  Settings settings(json, problems);
  DecoderConfig config;
  read_transformers_decoder(settings, config);
  // The top of a config in NeMo's naming also describes training, serving and the tokenizer.
  if (json.contains("encoder"))
    read_nemo_decoder(settings.section("transf_decoder").section("config_dict"), config);
  else
    settings.ignore_only(
        "attention_dropout bos_token_id decoder_start_token_id encoder_config model_type "
        "pad_token_id tie_word_embeddings vocab_size");
  check_transformer(config.stack, config.max_tokens, problems);
  problems.throw_if_any();
  return config;
}

void set_prompt(Recognizer& recognizer, const Vocabulary& vocabulary) {
  const auto find = [&](std::string_view token) {
    return std::ranges::find(vocabulary.tokens, token) - vocabulary.tokens.begin();
  };
  const int64_t missing = std::ssize(vocabulary.tokens);
  for (const std::string_view token : kPrompt) {
    recognizer.prompt.push_back(token.empty() ? Recognizer::kLanguage : find(token));
    if (recognizer.prompt.back() == missing)
      fail("its tokenizer lacks the token {}, which the decoder's prompt needs", token);
  }
  for (const char* language : kLanguages)
    if (const int64_t token = find(fmt::format("<|{}|>", language)); token != missing)
      recognizer.languages[language] = token;
  if (!recognizer.languages.contains("en")) fail("its tokenizer lacks the token <|en|>");
  recognizer.default_language = "en";
}

void decode(Signals& signals, const DecoderConfig& config, int64_t subsampling_factor) {
  Network& net = *signals[kToken].net;
  const int64_t width = config.stack.width;
  const int64_t classes = net.weights().rows_of("decoder.embed_tokens.weight");
  net.prefix = "decoder.embedding";
  DecoderStep step = take_decoder_step(signals);
  const Value valid =
      valid_places(size_of(step.cross.keys[0], 3), signals[kFeaturesLength], subsampling_factor);
  step.cross_mask = unsqueeze(attention_mask(valid), {1, 2});

  const Value tokens = net.weight("decoder.embed_tokens.weight", {classes, width});
  const Value positions = net.weight("decoder.pos_emb.weight", {config.max_tokens, width});
  Value x = embed_tokens(signals[kToken], tokens, positions, step);
  x = transformer_decoder(config.stack, layer_norm("decoder.embedding_layernorm", x), step);
  const char* head =
      net.weights().has("proj_out.weight") ? "proj_out.weight" : "decoder.embed_tokens.weight";
  give_decoder_step(signals, step,
                    affine(layer_norm("decoder.norm", x), head, "proj_out.bias", classes));
}

void add_decoder(SpeechModel& model, const DecoderConfig& config, const InputAxes& axes,
                 int64_t subsampling_factor) {
  const Axis frames = axes.time.mapped(
      "encoded_frames", [&](int64_t count) { return divide_up(count, subsampling_factor); });
  model.recognizer.max_tokens = config.max_tokens;
  model.recognizer.end_token = config.end_token;
  declare_attention_decoder(model, config.stack, axes, frames);
  model.axes[kEncoded] = {axes.batch, frames, config.stack.width};
  model.stages[Stage::Head] = [config](Signals& signals) {
    const Value& encoded = signals[kEncoded];
    const RowSizes sizes{size_of(encoded, 0), size_of(encoded, 1)};
    give_cross_signals(signals, cross_keys_and_values(config.stack, to_rows(encoded), sizes));
  };
  model.stages[Stage::Decoder] = [config, subsampling_factor](Signals& signals) {
    decode(signals, config, subsampling_factor);
  };
}

}  // namespace

BuiltModel build_cohere(const Model& checkpoint, const Json& json, const BuildRequest& request) {
  FolderLayout layout = find_layout(request.layout, Family::Cohere);
  const fs::path folder = folder_of(checkpoint);
  const Config config = cohere_config(json, folder);
  Weights weights(checkpoint, renamings());
  const InputAxes axes = input_axes(layout, request, kUsualFrames);

  SpeechModel model;
  model.recognizer = {.sample_rate = config.sample_rate,
                      .max_samples = (axes.time.most().value_or(kUsualFrames) - 1) * config.mel.hop,
                      .front_end = config.mel};
  model.facts["usual_mel_tables"] = mel_tables(weights, config).are_usual;
  model.axes[kFeatures] = {axes.batch, config.encoder.mels, axes.time};
  model.axes[kFeaturesLength] = {axes.batch};
  model.stages[Stage::Encoder] = [&](Signals& signals) {
    const Encoded encoded =
        encode({signals[kFeatures], signals[kFeaturesLength]}, config.encoder, axes.time.most());
    signals[kEncoded] = encoded.padded_with_zeros(
        linear("decoder.proj", encoded.rows, weights.rows_of("decoder.proj.weight")));
  };

  if (request.is_for_one_file || !weights.has("decoder.embed_tokens.weight")) {
    layout.parts = {*layout.whole};
    for (const char* decoder : {"decoder.*", "proj_out.*"}) weights.pass_over(decoder);
    return lay_out(model, layout, weights);
  }
  const DecoderConfig decoder = decoder_config(json);
  require_layers(decoder.stack, weights);
  add_decoder(model, decoder, axes, config.encoder.subsampling_factor);
  model.vocabulary = tokenizer_in(folder, weights.rows_of("decoder.embed_tokens.weight"));
  if (model.vocabulary) set_prompt(model.recognizer, model.vocabulary());
  return lay_out(model, layout, weights);
}

}  // namespace snugfit::fastconformer
