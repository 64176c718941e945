#pragma once

#include <vector>

#include "optimize/plan.h"

namespace snugfit {

/// One way to store one weight.
struct Candidate {
  Decision decision;
  int64_t bytes;
  /// The weight's relative squared error, times its sensitivity once that is known.
  double error;
};

/// The ways to store one weight, from the smallest. Each has less error than the one before.
struct WeightChoice {
  size_t model;
  WeightId weight;
  std::vector<Candidate> candidates;
};

using Choices = std::vector<WeightChoice>;

enum class Widths : uint8_t { All, FromEightBits };

/// Appends a choice for each weight that no rule fixes, and returns the plan for everything else.
/// Unless the writer has a target OS, no candidate needs a newer one than int8 does.
Plan add_choices(const Model& model, const Writer& writer, const PlanRequest& request,
                 StatisticsCache& statistics, Widths widths, size_t model_index, Choices& choices);

}  // namespace snugfit
