#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/model.h"

namespace snugfit {

/// How far a candidate's outputs may be from its reference's.
struct Limits {
  double relative_error;
  /// KL divergence, as a share of what the reference's scores say beyond an even guess.
  double lost_information;
  double changed_choices;    ///< the share of the top choices among scores
  double changed_values;     ///< the share of integers or booleans
  double changed_words;      ///< as a share of the reference's words
  double spectral_distance;  ///< in decibels
  double changed_loudness;   ///< in decibels
  double changed_length;     ///< of a sound, as a share
  /// The user gave `relative_error`, so it decides for every kind of output.
  bool is_given = false;
};

/// The limits follow what storing the candidate's weights as they are stored can be expected to
/// cost. Each side is one model, or the parts of one.
Limits limits_for(const std::vector<ModelPtr>& reference, const std::vector<ModelPtr>& candidate,
                  bool computes_in_float16, std::optional<double> max_error);

/// The shares that a count is consistent with, at 95% confidence.
struct ShareInterval {
  ShareInterval(int64_t count, int64_t total);

  /// Whether there is too little data to say on which side of the limit the share lies.
  bool cannot_tell(double limit) const { return cannot_tell(low, high, limit); }
  static bool cannot_tell(double low, double high, double limit);

  double low;
  double high;
};

}  // namespace snugfit
