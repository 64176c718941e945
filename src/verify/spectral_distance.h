#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace snugfit {

/// Compares sounds as a listener would: by their log-mel spectra, once those are aligned in time.
/// A speech synthesizer with slightly changed weights says the same thing with other phases and
/// slightly other durations, so its waveforms have nothing in common.
class SpectralDistance {
 public:
  /// Time is the last axis. The other axes of the two must match. NaNs count as silence.
  void add(const Tensor& reference, const Tensor& candidate);

  /// The root mean square difference between the bands of aligned frames, in decibels, as a mean
  /// over the frames. NaN if there was no sound to compare.
  double decibels() const;
  /// False if the candidate is nearly as far from the reference as the reference's own frames are
  /// in reverse order. Any two hisses have much the same spectra.
  bool is_telling() const;
  /// The change of a frame's mean level, in decibels, without its sign.
  double changed_loudness() const;
  /// The largest change of a sound's length, as a share of the reference's.
  double changed_length() const { return changed_length_; }

 private:
  double total_ = 0;
  double reversed_total_ = 0;
  int64_t frames_ = 0;
  double changed_length_ = 0;
  double louder_by_ = 0;  // summed over frames, as `total_` is
};

}  // namespace snugfit
