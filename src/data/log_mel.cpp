#include "data/log_mel.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/json.h"
#include "graph/dft_kernel.h"

namespace snugfit {

LogMel::LogMel(const FrontEnd& front_end, int64_t sample_rate)
    : is_whisper_(front_end.kind == FrontEnd::Kind::Whisper),
      mels_(front_end.mels),
      hop_(front_end.hop),
      preemphasis_(is_whisper_ ? 0 : static_cast<float>(front_end.preemphasis)) {
  const int64_t fft_size = front_end.fft_size;
  const int64_t size = is_whisper_ ? fft_size : front_end.window_size;
  if (mels_ < 1 || mels_ > 4096 || fft_size > 8192 || hop_ < 1 || hop_ > fft_size || size < 2 ||
      size > fft_size)
    fail("has sizes that no front end has");
  spectrum_.emplace(hann_window(fft_size, size, is_whisper_ ? size : size - 1), hop_, sample_rate,
                    mels_);
}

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
  for (size_t i = audio.size(); i-- > 1;) audio[i] -= preemphasis_ * audio[i - 1];
  if (is_whisper_) audio.resize(samples_for(frames));
  std::vector<float> values = spectrum_->energies(
      audio, frames, is_whisper_ ? MelSpectrum::Ends::Reflected : MelSpectrum::Ends::Silent);
  if (is_whisper_) {
    const float floor = std::log10(std::max(std::ranges::max(values), 1e-10F)) - 8;
    for (float& value : values)
      value = (std::max(std::log10(std::max(value, 1e-10F)), floor) + 4) / 4;
    return float_tensor(DType::Float32, {1, mels_, frames}, std::move(values));
  }
  for (int64_t mel = 0; mel < mels_; ++mel) {
    const std::span<float> band = std::span(values).subspan(mel * frames, used);
    for (float& value : band) value = std::log(value + 0x1p-24F);
    const double mean = std::accumulate(band.begin(), band.end(), 0.0) / static_cast<double>(used);
    double variance = 0;
    for (const float value : band)
      variance += (value - mean) * (value - mean) / static_cast<double>(used - 1);
    for (float& value : band)
      value = static_cast<float>((value - mean) / (std::sqrt(variance) + 1e-5));
    std::ranges::fill(std::span(values).subspan(mel * frames + used, frames - used), 0.0F);
  }
  return float_tensor(DType::Float32, {1, mels_, frames}, std::move(values));
}

}  // namespace snugfit
