#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/log_mel.h"
#include "engine/part_runner.h"

namespace snugfit {

/// Turns a window of sound into what a recognizer's first part takes: a waveform or its features,
/// padded to a length that the part allows.
class FirstInput {
 public:
  FirstInput(const Recognizer& recognizer, const PartRunner& part);

  /// The longest window, in samples.
  int64_t max_samples() const { return max_samples_; }
  Signals signals_for(std::span<const float> window) const;

 private:
  int64_t padded(int64_t length) const;

  std::optional<LogMel> front_end_;
  bool has_frames_first_ = false;
  int64_t min_samples_;
  int64_t max_samples_;
  // These two count frames if the part takes features.
  std::vector<int64_t> lengths_;  // sorted; empty if there is no list
  int64_t min_length_;
};

}  // namespace snugfit
