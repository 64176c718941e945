#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/samples.h"

/// Speech for a recognizer. Each sample is a whole clip, and holds only its waveform.
namespace snugfit {

/// Whether the path is a clip or a folder of clips. A clip is a recording, or an .npy or .npz that
/// holds one row of floats at the model's sample rate.
bool holds_clips(const fs::path& path);
std::vector<fs::path> clip_files(const fs::path& path);
Samples read_clips(const fs::path& path, int64_t sample_rate);
/// Throws if the waveform is empty or not finite.
void add_clip(const std::string& name, std::vector<float> waveform, Samples& clips);
const Tensor& waveform_of(const Sample& clip);

/// Long clips as several shorter ones, for when there are too few to hold some out. The pieces have
/// no transcripts.
Samples cut_into_more_clips(const Samples& clips, int64_t sample_rate);

/// Windows of at most `max_samples`, each of which ends where the sound is quiet.
std::vector<std::span<const float>> cut_at_pauses(std::span<const float> waveform,
                                                  int64_t max_samples, int64_t sample_rate);

}  // namespace snugfit
