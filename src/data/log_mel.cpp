#include "data/log_mel.h"

#include <algorithm>

#include "base/json.h"
#include "base/strided.h"
#include "nn/log_mel.h"

namespace snugfit {
namespace {

Graph front_end_graph(FrontEnd front_end, int64_t sample_rate) {
  const bool is_whisper = front_end.kind == FrontEnd::Kind::Whisper;
  if (is_whisper) front_end.window_size = front_end.fft_size;
  const auto& [kind, mels, fft_size, window_size, hop, preemphasis] = front_end;
  if (mels < 1 || mels > 4096 || fft_size > 8192 || hop < 1 || hop > fft_size || window_size < 2 ||
      window_size > fft_size)
    fail("has sizes that no front end has");
  const nn::MelTables tables = nn::usual_mel_tables(front_end, sample_rate);
  Graph graph;
  nn::Network net(graph, nullptr);
  const nn::Sequence audio{net.input("audio", DType::Float32, {{1}, {nn::kOpen, "samples"}}),
                           net.input("length", DType::Int32, {{1}})};
  net.output("features", is_whisper ? nn::whisper_log_mel(audio.values, front_end, tables)
                                    : nn::nemo_log_mel(audio, front_end, tables).values);
  net.finish();
  return graph;
}

}  // namespace

LogMel::LogMel(const FrontEnd& front_end, int64_t sample_rate)
    : is_whisper_(front_end.kind == FrontEnd::Kind::Whisper),
      mels_(front_end.mels),
      hop_(front_end.hop),
      session_(std::make_shared<Session>(front_end_graph(front_end, sample_rate),
                                         Session::Use::InParallel)) {}

LogMel LogMel::from_config(const std::string& config_text) {
  const Json config = parse_json(config_text);
  return reading_json("preprocessor_config.json", [&] {
    const std::string type = config.value("feature_extractor_type", "");
    const bool is_whisper = type.starts_with("Whisper");
    if (!is_whisper && !type.starts_with("Parakeet") && !type.starts_with("CohereAsr"))
      fail(
          "its config's feature_extractor_type, \"{}\", is none of Whisper's, Parakeet's and "
          "Cohere's; pass features as .npz files",
          type);
    const FrontEnd front_end{
        .kind = is_whisper ? FrontEnd::Kind::Whisper : FrontEnd::Kind::Nemo,
        .mels = config.value("feature_size", type.starts_with("CohereAsr") ? 128 : 80),
        .fft_size = config.value("n_fft", is_whisper ? 400 : 512),
        .window_size = config.value("win_length", 400),
        .hop = config.value("hop_length", 160),
        .preemphasis = is_whisper ? 0 : config.value("preemphasis", 0.97)};
    return in_context("preprocessor_config.json",
                      [&] { return LogMel(front_end, config.value("sampling_rate", 16000)); });
  });
}

Tensor LogMel::features(std::vector<float> audio, int64_t frames, int64_t& used) const {
  used = std::ssize(audio) / hop_;
  if (used < 2) fail("is too short to give features");
  if (frames <= 0) frames = is_whisper_ ? used : used + 1;
  const auto length = static_cast<int32_t>(audio.size());
  const int64_t samples =
      is_whisper_ ? samples_for(frames) : std::max<int64_t>(length, samples_for(frames));
  audio.resize(samples);
  const Sample inputs{{"audio", Tensor::of(DType::Float32, {1, samples}, std::move(audio))},
                      {"length", Tensor::of(DType::Int32, {1}, std::vector{length})}};
  const Tensor all = session_->run(inputs).front();
  return strided_view(all, 0, {1, mels_, frames}, row_major_strides(all.shape()));
}

}  // namespace snugfit
