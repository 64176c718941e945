#include "architectures/fastconformer/config.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "architectures/settings.h"
#include "architectures/speech_model.h"

namespace snugfit::fastconformer {
namespace {

EncoderConfig transformers_encoder(Settings section, EncoderConfig config) {
  section.read("num_hidden_layers", config.layers);
  section.read("hidden_size", config.width);
  section.read("num_attention_heads", config.heads);
  section.read("intermediate_size", config.feed_forward_width);
  section.read("num_mel_bins", config.mels);
  section.read("conv_kernel_size", config.kernel_size);
  section.read("subsampling_factor", config.subsampling_factor);
  section.read("subsampling_conv_channels", config.subsampling_channels);
  section.read("scale_input", config.scales_input);
  section.read("attention_bias", config.linear_biases);
  section.read("convolution_bias", config.convolution_biases);
  section.require("model_type", {"parakeet_encoder"});
  section.require("hidden_act", {"silu", "swish"});
  section.require("subsampler_hidden_act", {"relu"});
  section.require("subsampling_conv_kernel_size", {3});
  section.require("subsampling_conv_stride", {2});
  section.require("num_key_value_heads", {config.heads, nullptr});
  section.require("head_dim", {config.width / std::max<int64_t>(config.heads, 1), nullptr});
  section.ignore_only(
      "activation_dropout attention_dropout dropout dropout_positions layerdrop "
      "max_position_embeddings");
  return config;
}

EncoderConfig nemo_encoder(Settings section, EncoderConfig config) {
  double expansion = 4;
  section.read("n_layers", config.layers);
  section.read("d_model", config.width);
  section.read("n_heads", config.heads);
  section.read("ff_expansion_factor", expansion);
  section.read("feat_in", config.mels);
  section.read("conv_kernel_size", config.kernel_size);
  section.read("subsampling_factor", config.subsampling_factor);
  section.read("subsampling_conv_channels", config.subsampling_channels);
  section.read("xscaling", config.scales_input);
  section.read("use_bias", config.linear_biases);
  config.convolution_biases = config.linear_biases;
  config.feed_forward_width = std::llround(expansion * static_cast<double>(config.width));
  if (config.subsampling_channels == -1) config.subsampling_channels = config.width;
  const int64_t reach = (config.kernel_size - 1) / 2;
  const Json everything = Json::array({-1, -1});
  section.require("feat_out", {-1, config.width, nullptr});
  section.require("subsampling", {"dw_striding"});
  section.require("causal_downsampling", {false});
  section.require("self_attention_model", {"rel_pos"});
  section.require("att_context_size", {everything, Json::array({everything}), nullptr});
  section.require("att_context_style", {"regular"});
  section.require("untie_biases", {true});
  section.require("conv_norm_type", {"batch_norm"});
  section.require("conv_context_size", {nullptr, Json::array({reach, reach})});
  section.require("reduction", {nullptr});
  section.require("reduction_factor", {1, nullptr});
  section.require("global_tokens", {0});
  section.ignore_only(
      "_target_ att_context_probs dropout dropout_att dropout_emb dropout_pre_encoder "
      "global_attn_separate global_tokens_spacing pos_emb_max_len reduction_position "
      "stochastic_depth_drop_prob stochastic_depth_mode stochastic_depth_start_layer "
      "subsampling_conv_chunking_factor sync_max_audio_length use_pytorch_sdpa "
      "use_pytorch_sdpa_backends");
  return config;
}

/// transformers has kept the front end's settings in either of two files.
Settings front_end_settings(const fs::path& folder, Problems& problems) {
  if (const fs::path file = folder / "preprocessor_config.json"; fs::exists(file))
    return {read_json_file(file), problems};
  if (const fs::path file = folder / "processor_config.json"; fs::exists(file))
    return Settings(read_json_file(file), problems).section("feature_extractor");
  return {Json::object(), problems};
}

void read_transformers_mel(Settings& section, Config& config) {
  FrontEnd& mel = config.mel;
  section.read("sampling_rate", config.sample_rate);
  section.read("n_fft", mel.fft_size);
  section.read("win_length", mel.window_size);
  section.read("hop_length", mel.hop);
  if (section.is_null("preemphasis")) mel.preemphasis = 0;
  section.read("preemphasis", mel.preemphasis);
}

void read_nemo_mel(Settings section, Config& config) {
  FrontEnd& mel = config.mel;
  double window_seconds = 0.02;
  double hop_seconds = 0.01;
  section.read("sample_rate", config.sample_rate);
  section.read("window_size", window_seconds);
  section.read("window_stride", hop_seconds);
  mel.window_size = std::llround(window_seconds * static_cast<double>(config.sample_rate));
  mel.hop = std::llround(hop_seconds * static_cast<double>(config.sample_rate));
  mel.fft_size = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(mel.window_size, 1, INT32_MAX))));
  section.read("n_fft", mel.fft_size);
  if (section.is_null("preemph")) mel.preemphasis = 0;
  section.read("preemph", mel.preemphasis);
  section.require("features", {config.encoder.mels});
  section.require("normalize", {"per_feature"});
  section.require("window", {"hann"});
  section.require("log", {true});
  section.require("log_zero_guard_type", {"add"});
  section.require("log_zero_guard_value", {0x1p-24});
  section.require("frame_splicing", {1});
  section.require("lowfreq", {0});
  section.require("highfreq", {nullptr, config.sample_rate / 2});
  section.require("mag_power", {2});
  section.require("mel_norm", {"slaney"});
  section.require("exact_pad", {false});
  section.require("stft_conv", {false});
  section.require("stft_exact_pad", {false});
  section.require("n_window_size", {nullptr});
  section.require("n_window_stride", {nullptr});
  section.require("use_torchaudio", {false});
  section.ignore_only("_target_ dither nb_augmentation_prob nb_max_freq pad_to pad_value rng");
}

TransducerConfig transformers_transducer(Settings& settings, bool has_durations) {
  TransducerConfig config{.classes = 8193, .layers = 2, .width = 640};
  settings.read("vocab_size", config.classes);
  settings.read("num_decoder_layers", config.layers);
  settings.read("decoder_hidden_size", config.width);
  settings.read("max_symbols_per_step", config.max_tokens_per_frame);
  if (has_durations) {
    config.durations = {0, 1, 2, 3, 4};
    settings.read("durations", config.durations);
  }
  settings.require("hidden_act", {"relu"});
  settings.require("blank_token_id", {std::max<int64_t>(config.classes, 1) - 1});
  settings.ignore_only("bos_token_id decoder_start_token_id eos_token_id model_type pad_token_id");
  return config;
}

TransducerConfig nemo_transducer(Settings& settings) {
  TransducerConfig config;
  Settings decoder = settings.section("decoder");
  int64_t tokens = 0;
  decoder.read("vocab_size", tokens);
  config.classes = std::min<int64_t>(tokens, INT32_MAX) + 1;
  decoder.require("blank_as_pad", {true});
  decoder.require("normalization_mode", {nullptr});
  Settings network = decoder.section("prednet");
  network.read("pred_hidden", config.width);
  network.read("pred_rnn_layers", config.layers);
  network.require("rnn_hidden_size", {-1, config.width, nullptr});
  network.ignore_only("dropout forget_gate_bias hidden_hidden_bias_scale t_max weights_init_scale");
  decoder.ignore_only("_target_ random_state_sampling");

  // Of the ways to decode, only the greedy one concerns us.
  Settings decoding = settings.section("decoding");
  decoding.read("durations", config.durations);
  decoding.require("big_blank_durations", {nullptr, Json::array()});
  decoding.section("greedy").read("max_symbols", config.max_tokens_per_frame);

  Settings joint = settings.section("joint");
  joint.require("num_classes", {tokens});
  joint.require("num_extra_outputs", {config.durations.size()});
  Settings layers = joint.section("jointnet");
  layers.require("activation", {"relu"});
  layers.ignore_only("dropout encoder_hidden joint_hidden pred_hidden");
  joint.ignore_only(
      "_target_ experimental_fuse_loss_wer fuse_loss_wer fused_batch_size log_softmax masking_prob "
      "preserve_memory vocabulary");
  return config;
}

Vocabulary nemo_vocabulary(const Json& config, int64_t count) {
  for (const char* place :
       {"/aux_ctc/decoder/vocabulary", "/decoder/vocabulary", "/joint/vocabulary", "/labels"}) {
    const Json::json_pointer pointer(place);
    if (!config.contains(pointer) || !config[pointer].is_array() ||
        std::ssize(config[pointer]) != count)
      continue;
    std::vector<std::string> tokens;
    for (const Json& token : config[pointer])
      tokens.push_back(token.is_string() ? token.get<std::string>() : json_text(token));
    return {tokens};
  }
  fail("its config lists no vocabulary of {} tokens", count);
}

void check_sizes(const Config& config, Problems& problems) {
  constexpr int64_t kLongestTransform = 1 << 13;
  const EncoderConfig& encoder = config.encoder;
  const FrontEnd& mel = config.mel;
  if (!problems.check_sizes({encoder.layers, encoder.width, encoder.heads,
                             encoder.feed_forward_width, encoder.mels, encoder.kernel_size,
                             encoder.subsampling_factor, encoder.subsampling_channels,
                             config.sample_rate, mel.window_size, mel.hop}))
    return;
  if (encoder.width % encoder.heads != 0 || encoder.width % 2 != 0)
    problems.add("the width must be even and a multiple of the heads");
  if (encoder.kernel_size % 2 == 0) problems.add("conv_kernel_size must be odd");
  if (encoder.subsampling_factor < 2 ||
      !std::has_single_bit(static_cast<uint64_t>(encoder.subsampling_factor)))
    problems.add("subsampling_factor must be a power of two");
  if (mel.fft_size < mel.window_size || mel.fft_size % 2 != 0 || mel.fft_size > kLongestTransform ||
      mel.window_size < 2)
    problems.add(
        fmt::format("n_fft must be even, and from the window's size to {}", kLongestTransform));
}

Config checked(Config config, Problems& problems) {
  check_sizes(config, problems);
  if (const std::optional<TransducerConfig>& transducer = config.transducer) {
    problems.check_sizes({transducer->classes, transducer->layers, transducer->width,
                          transducer->max_tokens_per_frame});
    if (std::ranges::any_of(transducer->durations, [](int64_t n) { return n < 0 || n > 1000; }))
      problems.add("each duration must be from 0 to 1000 frames");
  }
  problems.throw_if_any();
  config.mel.mels = config.encoder.mels;
  return config;
}

Config transformers_parakeet(const Json& json, const fs::path& folder, Family family,
                             Problems& problems) {
  const EncoderConfig usual{
      .layers = 24, .width = 1024, .heads = 8, .feed_forward_width = 4096, .mels = 80};
  Settings settings(json, problems);
  Config config{transformers_encoder(settings.section("encoder_config"), usual)};
  Settings front_end = front_end_settings(folder, problems);
  read_transformers_mel(front_end, config);
  front_end.require("feature_size", {config.encoder.mels});
  front_end.require("feature_extractor_type", {"ParakeetFeatureExtractor"});
  front_end.require("padding_side", {"right"});
  front_end.ignore_only("padding_value return_attention_mask");
  if (family == Family::Transducer)
    config.transducer = transformers_transducer(settings, json.at("model_type") == "parakeet_tdt");
  else if (json.contains("pad_token_id") && !json["pad_token_id"].is_null())
    config.blank_id = json["pad_token_id"].get<int64_t>();
  config.vocabulary = [folder](int64_t count) { return tokenizer_in(folder, count); };
  return config;
}

Config nemo_parakeet(const Json& json, Family family, Problems& problems) {
  // These are NeMo's own defaults, which are those of the older Conformer.
  const EncoderConfig usual{
      .heads = 4, .kernel_size = 31, .subsampling_factor = 4, .subsampling_channels = -1};
  Settings settings(json, problems);
  Config config{nemo_encoder(settings.section("encoder"), usual)};
  read_nemo_mel(settings.section("preprocessor"), config);
  if (family == Family::Transducer) config.transducer = nemo_transducer(settings);
  config.vocabulary = [json](int64_t count) {
    return [json, count] { return nemo_vocabulary(json, count); };
  };
  return config;
}

}  // namespace

bool describes_transducer(const Json& json) {
  const Json type = json.value("model_type", Json());
  return type == "parakeet_tdt" || type == "parakeet_rnnt" || json.contains("joint");
}

Config parakeet_config(const Json& json, const fs::path& folder, Family family) {
  Problems problems;
  return checked(json.contains("encoder") ? nemo_parakeet(json, family, problems)
                                          : transformers_parakeet(json, folder, family, problems),
                 problems);
}

Config cohere_config(const Json& json, const fs::path& folder) {
  const EncoderConfig usual{.layers = 48,
                            .width = 1280,
                            .heads = 8,
                            .feed_forward_width = 5120,
                            .mels = 128,
                            .scales_input = false};
  Problems problems;
  Settings settings(json, problems);
  Config config{transformers_encoder(settings.section("encoder_config"), usual)};
  if (json.contains("encoder")) {
    const EncoderConfig other = nemo_encoder(settings.section("encoder"), usual);
    if (json.contains("encoder_config") && other != config.encoder)
      problems.add("encoder and encoder_config disagree");
    config.encoder = other;
  }
  // Its front end is the client's, so only the sizes concern us.
  Settings front_end = front_end_settings(folder, problems);
  read_transformers_mel(front_end, config);
  return checked(config, problems);
}

}  // namespace snugfit::fastconformer
