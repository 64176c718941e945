#pragma once

#include <string>

#include "base/tensor.h"
#include "snugfit/results.h"

namespace snugfit {

/// Gathers how one output, or one weight, differs between two models, sample by sample.
class Difference {
 public:
  explicit Difference(std::string name) : result_{.name = std::move(name)} {}

  void add(const Tensor& reference, const Tensor& candidate, const std::string& sample);
  Comparison result() const;

 private:
  struct Sums {
    double error = 0;
    double reference = 0;
    double candidate = 0;
  };
  void count_decisions(std::span<const float> reference, std::span<const float> candidate,
                       const Tensor& shape_of, const std::string& sample);

  void note_decisions(int64_t count, int64_t changed, const std::string& sample);

  Comparison result_;
  Sums sums_;
};

/// Whether the candidate has values or shapes that no tolerance excuses.
inline bool is_broken(const Comparison& comparison) {
  return comparison.new_non_finite > 0 || !comparison.shape_mismatch.empty();
}

}  // namespace snugfit
