#include "verify/spectral_distance.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/cast.h"
#include "base/linear_algebra.h"
#include "data/mel_spectrum.h"
#include "graph/dft_kernel.h"

namespace snugfit {
namespace {

// A model does not say at what rate it speaks. These suit 16 to 48 kHz.
constexpr int64_t kSampleRate = 22050;
constexpr int64_t kFrameSize = 1024;
constexpr int64_t kHop = 256;
constexpr int64_t kMels = 40;
/// What is more than 50 dB below the reference's loudest band is not heard beside it.
constexpr float kFloor = 1e-5F;
constexpr float kLoudest = 1e30F;  // keeps the sums finite

int64_t frames_in(std::span<const float> sound) { return std::ssize(sound) / kHop + 1; }

std::vector<float> energies_of(std::span<const float> sound) {
  static const MelSpectrum spectrum(hann_window(kFrameSize, kFrameSize, kFrameSize), kHop,
                                    kSampleRate, kMels);
  return spectrum.energies(sound, frames_in(sound));
}

/// One row for each frame.
Dense in_decibels(const std::vector<float>& energies, float floor) {
  const int64_t frames = std::ssize(energies) / kMels;
  Dense rows(frames, kMels);
  for (int64_t frame = 0; frame < frames; ++frame)
    for (int64_t mel = 0; mel < kMels; ++mel)
      rows.row(frame)[mel] =
          10 * std::log10(std::min(energies[mel * frames + frame], kLoudest) + floor);
  return rows;
}

Dense reversed(Dense frames) {
  const int64_t count = frames.all().rows;
  for (int64_t i = 0; i < count / 2; ++i)
    std::swap_ranges(frames.row(i), frames.row(i) + kMels, frames.row(count - 1 - i));
  return frames;
}

double frame_distance(const float* a, const float* b) {
  float sum = 0;
  for (int64_t mel = 0; mel < kMels; ++mel) sum += (a[mel] - b[mel]) * (a[mel] - b[mel]);
  return std::sqrt(sum / kMels);
}

/// Dynamic time warping. Every frame of either sound counts once, so the result is a sum over the
/// frames of both. The path keeps near the diagonal, which makes the work linear in the length.
double aligned_distance(const Dense& first, const Dense& second) {
  constexpr int64_t kMostDrift = 128;
  const int64_t rows = first.all().rows;
  const int64_t columns = second.all().rows;
  const int64_t reach = kMostDrift + divide_up(columns, rows);
  std::vector<double> above(columns + 1, HUGE_VAL);
  std::vector<double> current(columns + 1, HUGE_VAL);
  above[0] = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t centre = row * columns / rows;
    const int64_t begin = std::max<int64_t>(0, centre - reach);
    current[begin] = HUGE_VAL;
    for (int64_t column = begin; column < std::min(columns, centre + reach + 1); ++column) {
      const double step = frame_distance(first.row(row), second.row(column));
      current[column + 1] =
          step + std::min({above[column] + step, above[column + 1], current[column]});
    }
    std::swap(above, current);
  }
  return above[columns];
}

/// The mean is of decibels, so that a few clicks do not decide it.
double mean_level(const std::vector<float>& energies, float floor) {
  const int64_t frames = std::ssize(energies) / kMels;
  double sum = 0;
  for (int64_t frame = 0; frame < frames; ++frame) {
    double energy = floor * kMels;
    for (int64_t mel = 0; mel < kMels; ++mel)
      energy += std::min(energies[mel * frames + frame], kLoudest);
    sum += 10 * std::log10(energy);
  }
  return sum / static_cast<double>(frames);
}

std::vector<float> finite_samples(const Tensor& sound) {
  std::vector<float> samples = to_floats(sound);
  std::ranges::replace_if(samples, [](float value) { return !std::isfinite(value); }, 0.0F);
  return samples;
}

}  // namespace

void SpectralDistance::add(const Tensor& reference, const Tensor& candidate) {
  if (reference.count() == 0) return;
  const int64_t length = reference.shape().back();
  const int64_t other_length = candidate.shape().back();
  // One duration that is rounded the other way moves the end by a few frames.
  const int64_t change = std::abs(other_length - length);
  if (change > 4 * kHop)
    changed_length_ =
        std::max(changed_length_, static_cast<double>(change) / static_cast<double>(length));

  const std::vector<float> expected = finite_samples(reference);
  const std::vector<float> actual = finite_samples(candidate);
  for (int64_t sound = 0; sound < reference.count() / length; ++sound) {
    const std::vector<float> first =
        energies_of(std::span(expected).subspan(sound * length, length));
    const std::vector<float> second =
        energies_of(std::span(actual).subspan(sound * other_length, other_length));
    constexpr float kLeastFloor = 1e-8F;  // for a reference that is silent
    const float floor = std::max(std::ranges::max(first) * kFloor, kLeastFloor);
    const Dense spectra = in_decibels(first, floor);
    total_ += aligned_distance(spectra, in_decibels(second, floor));
    reversed_total_ += aligned_distance(spectra, reversed(spectra));
    const int64_t frames = std::ssize(first) / kMels + std::ssize(second) / kMels;
    louder_by_ +=
        (mean_level(second, floor) - mean_level(first, floor)) * static_cast<double>(frames);
    frames_ += frames;
  }
}

bool SpectralDistance::is_telling() const {
  constexpr double kInaudibleDecibels = 1;
  return decibels() < kInaudibleDecibels || total_ < 0.75 * reversed_total_;
}

double SpectralDistance::changed_loudness() const {
  return std::abs(louder_by_) / static_cast<double>(frames_);
}

double SpectralDistance::decibels() const {
  return frames_ > 0 ? total_ / static_cast<double>(frames_) : NAN;
}

}  // namespace snugfit
