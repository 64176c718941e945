#include "data/clips.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "data/audio.h"
#include "model/recognizer.h"

namespace snugfit {
namespace {

bool is_waveform(const Sample& arrays) {
  return arrays.size() == 1 && arrays.begin()->second.rank() == 1 &&
         is_float(arrays.begin()->second.dtype());
}

std::vector<float> read_waveform(const fs::path& file, int64_t sample_rate) {
  if (is_audio_file(file)) return read_mono(file, static_cast<int>(sample_rate));
  const Sample arrays = read_arrays(file);
  if (!is_waveform(arrays))
    fail("is among clips of speech, but does not hold one row of floats and nothing else");
  return to_floats(arrays.begin()->second);
}

/// The middle of the quietest stretch of `reach` samples on each side, from `first` to `last`.
int64_t quietest_place(std::span<const float> waveform, int64_t first, int64_t last,
                       int64_t reach) {
  const auto energy_at = [&](int64_t i) {
    return i >= 0 && i < std::ssize(waveform) ? std::pow<double>(waveform[i], 2) : 0;
  };
  double energy = 0;
  for (int64_t i = first - reach; i < first + reach; ++i) energy += energy_at(i);
  int64_t best = first;
  double least = energy;
  for (int64_t place = first + 1; place <= last; ++place) {
    energy += energy_at(place + reach - 1) - energy_at(place - reach - 1);
    if (energy > least) continue;
    least = energy;
    best = place;
  }
  return best;
}

}  // namespace

bool holds_clips(const fs::path& path) {
  if (path.empty()) return false;
  const std::vector<fs::path> files = sample_files(path);
  return std::ranges::any_of(files, is_audio_file) || is_waveform(read_arrays(files.front()));
}

std::vector<fs::path> clip_files(const fs::path& path) {
  std::vector<fs::path> files = sample_files(path);
  // Arrays that lie among recordings are something else, such as the outputs of a run.
  if (std::ranges::any_of(files, is_audio_file)) std::erase_if(files, std::not_fn(is_audio_file));
  return files;
}

Samples read_clips(const fs::path& path, int64_t sample_rate) {
  Samples clips{.origin = named_path(path), .are_clips = true};
  for (const fs::path& file : clip_files(path)) {
    throw_if_interrupted();
    in_context(file.native(),
               [&] { add_clip(file.filename(), read_waveform(file, sample_rate), clips); });
    clips.recordings[clips.names.back()] = {file};
  }
  return clips;
}

void add_clip(const std::string& name, std::vector<float> waveform, Samples& clips) {
  if (waveform.empty()) fail("holds no sound");
  if (!std::ranges::all_of(waveform, [](float value) { return std::isfinite(value); }))
    fail("holds NaNs or infinities, so it is no sound");
  const Shape shape{std::ssize(waveform)};
  clips.samples.push_back({{signals::kAudio, clips.spool.keep(Tensor::of(DType::Float32, shape,
                                                                         std::move(waveform)))}});
  clips.names.push_back(name);
}

const Tensor& waveform_of(const Sample& clip) { return clip.at(signals::kAudio); }

Samples cut_into_more_clips(const Samples& clips, int64_t sample_rate) {
  constexpr int64_t kLongestSeconds = 15;
  Samples pieces{.origin = clips.origin, .are_clips = true};
  for (size_t clip = 0; clip < clips.samples.size(); ++clip) {
    const std::vector<float> waveform = to_floats(waveform_of(clips.samples[clip]));
    size_t piece = 0;
    for (const auto window : cut_at_pauses(waveform, kLongestSeconds * sample_rate, sample_rate))
      add_clip(fmt::format("{}[{}]", clips.names[clip], piece++), {window.begin(), window.end()},
               pieces);
  }
  return pieces;
}

std::vector<std::span<const float>> cut_at_pauses(std::span<const float> waveform,
                                                  int64_t max_samples, int64_t sample_rate) {
  const int64_t half_a_pause = std::clamp<int64_t>(max_samples / 16, 1, sample_rate / 10 + 1);
  std::vector<std::span<const float>> windows;
  while (std::ssize(waveform) > max_samples) {
    // No window is a scrap, in which a recognizer would make words up.
    const int64_t first = divide_up(max_samples, 2);
    const int64_t last = std::clamp(std::ssize(waveform) - max_samples / 4, first, max_samples);
    const int64_t cut = quietest_place(waveform, first, last, half_a_pause);
    windows.push_back(waveform.first(cut));
    waveform = waveform.subspan(cut);
  }
  windows.push_back(waveform);
  return windows;
}

}  // namespace snugfit
