#include "architectures/fastconformer/mel_tables.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/cast.h"

namespace snugfit::fastconformer {
namespace {

bool differ_only_by_rounding(const std::vector<float>& stored, const std::vector<float>& usual) {
  const float tolerance = std::ranges::max(usual) / 128;  // bfloat16 has 8 bits
  return std::ranges::equal(stored, usual,
                            [&](float a, float b) { return std::abs(a - b) <= tolerance; });
}

}  // namespace

StoredMelTables mel_tables(nn::Weights& weights, const Config& config) {
  // The number of mels sizes the filter bank, so the checkpoint must bear it out beforehand.
  const EncoderConfig& encoder = config.encoder;
  const int64_t bands = divide_up(encoder.mels, encoder.subsampling_factor);
  weights.take("encoder.subsampling.linear.weight",
               {encoder.width, encoder.subsampling_channels * bands});

  const nn::MelTables usual = nn::usual_mel_tables(config.mel, config.sample_rate);
  nn::MelTables tables = usual;
  if (const char* name = "preprocessor.featurizer.fb"; weights.has(name))
    tables.filter_bank = weights.take(name, usual.filter_bank.shape()).tensor;
  if (const char* name = "preprocessor.featurizer.window"; weights.has(name)) {
    const int64_t size = config.mel.window_size;
    std::ranges::copy(to_floats(weights.take(name, {size}).tensor),
                      tables.window.begin() + (config.mel.fft_size - size) / 2);
  }
  return {tables,
          differ_only_by_rounding(tables.window, usual.window) &&
              differ_only_by_rounding(to_floats(tables.filter_bank), to_floats(usual.filter_bank))};
}

}  // namespace snugfit::fastconformer
