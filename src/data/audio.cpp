#include "data/audio.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/json.h"
#include "base/strided.h"
#include "base/text.h"
#include "data/log_mel.h"
#include "engine/spool.h"

namespace snugfit {
namespace {

void normalize(std::span<float> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double variance = 0;
  for (const float value : values) variance += (value - mean) * (value - mean) / count;
  for (float& value : values)
    value = static_cast<float>((value - mean) / std::sqrt(variance + 1e-7));
}

/// The words of a name in any style: "audioLength" and "audio_length" both have "length".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words{""};
  for (size_t i = 0; i < name.size(); ++i) {
    const auto c = static_cast<unsigned char>(name[i]);
    const bool starts_word =
        i > 0 && std::isupper(c) != 0 && std::islower(static_cast<unsigned char>(name[i - 1])) != 0;
    if (starts_word || std::isalpha(c) == 0) words.emplace_back();
    if (std::isalpha(c) != 0) words.back() += static_cast<char>(std::tolower(c));
  }
  return words;
}

bool is_named(const TypedName& input, std::initializer_list<std::string_view> words) {
  const std::vector<std::string> own = words_of(input.name);
  return std::ranges::find_first_of(own, words) != own.end();
}

/// Masks, states and settings such as a speed are floats too.
bool can_take_sound(const TypedName& input) {
  const Shape sizes = input.type.sizes().value_or(Shape{});
  return is_float(input.type.dtype.value_or(DType::Bool)) && !input.default_value &&
         std::ranges::any_of(sizes, [](int64_t size) { return size != 1; }) &&
         !is_named(input, {"mask", "state", "cache", "length", "lens"});
}

/// The model's one float input, seen as sound: a waveform, or frames of features.
struct SoundInput {
  const TypedName* input = nullptr;
  Shape shape;
  size_t time_axis = 0;
  std::optional<LogMel> front_end;
};

SoundInput sound_input(const std::vector<TypedName>& inputs, const AudioSettings& settings) {
  SoundInput sound;
  for (const TypedName& input : inputs)
    if (sound.input == nullptr && can_take_sound(input)) sound.input = &input;
  if (sound.input == nullptr) fail("is audio, but the model has no float input to take it");
  sound.shape = sound.input->type.sizes().value_or(Shape{});
  sound.time_axis = sound.shape.size() - 1;
  if (sound.shape.size() > 1 && sound.shape[0] < 0) sound.shape[0] = 1;
  if (std::count(sound.shape.begin(), sound.shape.end() - 1, 1) == std::ssize(sound.shape) - 1)
    return sound;

  if (sound.shape.size() != 3)
    fail(
        "is audio, but the input \"{}\" has {} axes, so it is neither a waveform nor [batch, "
        "bands, "
        "frames]; pass its features as .npz files",
        sound.input->name, sound.shape.size());
  if (settings.front_end.empty())
    fail(
        "is audio, but the input \"{}\" takes features; put the model's preprocessor_config.json "
        "beside it, or pass .npz files",
        sound.input->name);
  const int64_t mels = sound.front_end.emplace(LogMel::from_config(settings.front_end)).mels();
  if (sound.shape[1] != mels && sound.shape[2] != mels)
    fail("gives {} mel bands, which the input \"{}\" has no axis for", mels, sound.input->name);
  sound.time_axis = sound.shape[1] == mels ? 2 : 1;
  return sound;
}

/// A mask, a length or a sample rate follows from the sound. No other input does, and a guess would
/// give wrong results in silence.
std::optional<Tensor> companion(const TypedName& input, int64_t used, int64_t size,
                                int sample_rate) {
  const DType dtype = input.type.dtype.value_or(DType::Int64);
  const Shape sizes = input.type.sizes().value_or(Shape{1});
  if (is_named(input, {"max", "min", "cache", "past", "state", "chunk", "scale", "penalty",
                       "decoder", "target", "text", "token", "prompt"}))
    return std::nullopt;
  if (is_named(input, {"mask"})) {
    // A padding mask is true where the others are false.
    const bool marks_padding = is_named(input, {"pad", "padding"});
    Shape mask(size, marks_padding ? 1 : 0);
    std::fill_n(mask.begin(), used, marks_padding ? 0 : 1);
    return cast(Tensor::of(DType::Int64, {1, size}, std::move(mask)), dtype);
  }
  if (std::ranges::any_of(sizes, [](int64_t axis) { return axis > 1; })) return std::nullopt;
  const auto number = [&](int64_t value) {
    return cast(Tensor::of(DType::Int64, Shape(sizes.size(), 1), Shape{value}), dtype);
  };
  if (is_named(input, {"sr", "samplerate"}) ||
      (is_named(input, {"sample", "sampling"}) && is_named(input, {"rate"})))
    return number(sample_rate);
  if (is_named(input, {"len", "lens", "length", "lengths", "ilens", "seqlen", "samples", "frames"}))
    return number(used);
  return std::nullopt;
}

/// A checkpoint's shards have their configs within their folder, and Hugging Face keeps exports in
/// an "onnx" folder below theirs.
fs::path find_beside(const fs::path& model, const char* name) {
  const fs::path folder = model.parent_path();
  if (fs::is_regular_file(model / name)) return model / name;
  const fs::path whole = named_path(fs::absolute(model).parent_path());
  return !fs::exists(folder / name) && whole.filename() == "onnx" ? whole.parent_path() / name
                                                                  : folder / name;
}

}  // namespace

bool is_audio_file(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".wav" || extension == ".flac" || extension == ".mp3" ||
         extension == ".ogg" || extension == ".opus";
}

std::vector<float> read_mono(const fs::path& path, int sample_rate) {
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(sf_open(path.c_str(), SFM_READ, &info),
                                                           sf_close);
  if (!file) fail("cannot be read as audio: {}", sf_strerror(nullptr));
  std::vector<float> mono;
  std::vector<float> frames(4096 * info.channels);
  while (const sf_count_t count = sf_readf_float(file.get(), frames.data(), 4096))
    for (sf_count_t i = 0; i < count; ++i)
      mono.push_back(std::accumulate(&frames[i * info.channels],
                                     &frames[i * info.channels] + info.channels, 0.0F) /
                     static_cast<float>(info.channels));
  if (mono.empty()) fail("holds no sound");
  return resampled(std::move(mono), info.samplerate, sample_rate);
}

std::vector<float> resampled(std::vector<float> sound, int from_rate, int to_rate) {
  if (from_rate == to_rate) return sound;
  if (from_rate < 1 || to_rate < 1)
    fail("cannot be resampled from {} to {} Hz", from_rate, to_rate);
  std::vector<float> result(sound.size() * to_rate / from_rate + 1);
  size_t made = 0;
  if (const soxr_error_t error =
          soxr_oneshot(from_rate, to_rate, 1, sound.data(), sound.size(), nullptr, result.data(),
                       result.size(), &made, nullptr, nullptr, nullptr))
    fail("cannot be resampled: {}", error);
  result.resize(made);
  return result;
}

AudioSettings AudioSettings::beside(const fs::path& model) {
  AudioSettings settings;
  for (const char* name : {"metadata.json", "processor_config.json", "preprocessor_config.json"}) {
    const fs::path file = find_beside(model, name);
    if (!fs::is_regular_file(file)) continue;
    Json config = read_json_file(file);
    if (config.contains("feature_extractor")) config = Json(config["feature_extractor"]);
    if (!config.is_object()) continue;
    reading_json(file.native(), [&] {
      settings.sample_rate =
          config.value("sampling_rate", config.value("sample_rate", settings.sample_rate));
      settings.normalizes = config.value("do_normalize", false);
      if (config.value("feature_size", 1) > 1 || config.contains("feature_extractor_type") ||
          (file.stem() == "preprocessor_config" && settings.front_end.empty()))
        settings.front_end = json_text(config);
    });
    if (settings.sample_rate < 1 || settings.sample_rate > 768'000)
      fail("{}: has the sample rate {}", file.string(), settings.sample_rate);
  }
  return settings;
}

void add_audio_samples(const fs::path& path, const std::vector<TypedName>& inputs,
                       const AudioSettings& settings, Samples& samples) {
  constexpr int64_t kLongestSeconds = 20;  // of a window for an input of any length
  const SoundInput sound = sound_input(inputs, settings);
  const int64_t fixed = sound.shape[sound.time_axis];
  const int64_t window = fixed <= 0        ? kLongestSeconds * settings.sample_rate
                         : sound.front_end ? sound.front_end->samples_for(fixed)
                                           : fixed;
  std::vector<float> audio = read_mono(path, settings.sample_rate);
  // Equal pieces, so that none is a scrap too short for the model.
  const int64_t pieces = divide_up(std::ssize(audio), std::max<int64_t>(window, 1));
  for (int64_t piece = 0; piece < pieces; ++piece) {
    std::vector<float> values(audio.begin() + piece * std::ssize(audio) / pieces,
                              audio.begin() + (piece + 1) * std::ssize(audio) / pieces);
    if (settings.normalizes && !sound.front_end) normalize(values);
    int64_t used = std::ssize(values);
    Shape shape = sound.shape;
    Tensor array;
    if (sound.front_end) {
      array = sound.front_end->features(values, fixed, used);
      if (sound.time_axis == 1) array = permuted(array, {0, 2, 1});
    } else {
      values.resize(shape.back() = std::max(fixed, used));
      array = float_tensor(DType::Float32, shape, std::move(values));
    }
    Sample& sample = samples.samples.emplace_back();
    sample.emplace(sound.input->name, samples.spool.keep(array));
    for (const TypedName& input : inputs)
      if (const auto value =
              companion(input, used, array.shape()[sound.time_axis], settings.sample_rate))
        sample.emplace(input.name, *value);
    samples.names.push_back(pieces == 1 ? path.filename().string()
                                        : fmt::format("{}[{}]", path.filename().string(), piece));
    samples.recordings[samples.names.back()] = {path, pieces};
  }
}

}  // namespace snugfit
