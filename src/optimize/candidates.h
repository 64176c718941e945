#pragma once

#include <functional>
#include <vector>

#include "optimize/plan.h"

namespace snugfit {

/// One way to store one weight.
struct Candidate {
  Decision decision;
  int64_t bytes;  ///< with its share of the headers and nodes that its scheme brings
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

struct ChoiceRequest {
  size_t model = 0;
  Widths widths = Widths::All;
  /// If false, a weight that some form keeps compressed at run time gets only such forms, or
  /// floats.
  bool smallest_download = false;
  /// Gives the importance of a weight's columns to its error, if that is known. May be null.
  std::function<std::vector<float>(WeightId)> importance;
};

/// Appends a choice for each weight that no rule fixes, and returns the plan for everything else.
/// Unless the writer has a target OS, no candidate needs a newer one than int8 does.
Plan add_choices(const Model& model, const Writer& writer, const PlanRequest& planning,
                 StatisticsCache& statistics, const ChoiceRequest& request, Choices& choices);

}  // namespace snugfit
