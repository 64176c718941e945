#pragma once

#include <string>

#include "base/tensor.h"
#include "snugfit/results.h"
#include "verify/variation.h"

namespace snugfit {

/// Gathers how one output, or one weight, differs between two models, sample by sample.
class Difference {
 public:
  struct Reading {
    MaskLevel masks;              ///< places that both sides mask count for nothing
    bool holds_integers = false;  ///< each value is a decision, even if it is stored as a float
  };

  explicit Difference(std::string name) : result_{.name = std::move(name)} {}
  Difference(std::string name, Reading reading)
      : result_{.name = std::move(name)}, reading_(reading) {}

  void add(const Tensor& reference, const Tensor& candidate, const std::string& sample);
  Comparison result() const;

 private:
  struct Sums {
    double error = 0;
    double reference = 0;
    double candidate = 0;
    int64_t count = 0;
  };
  void count_decisions(std::span<const float> reference, std::span<const float> candidate,
                       const Tensor& shape_of, const std::string& sample);

  void note_decisions(int64_t count, int64_t changed, const std::string& sample);

  Comparison result_;
  Reading reading_;
  Sums sums_;
};

/// Whether two tensors can be compared value by value. Some runtimes give a scalar as a vector of
/// one.
inline bool have_same_shape(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() || (a.count() == 1 && b.count() == 1);
}

/// Whether the candidate has values or shapes that no tolerance excuses.
inline bool is_broken(const Comparison& comparison) {
  return comparison.new_non_finite > 0 || comparison.lost_non_finite > 0 ||
         !comparison.shape_mismatch.empty();
}

}  // namespace snugfit
