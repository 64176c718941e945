#pragma once

#include <functional>
#include <string>
#include <vector>

#include "optimize/plan.h"

/// The choices that a search has, and the order in which they pay.
namespace snugfit {

struct Rung {
  Decision decision;
  int64_t bytes;
  double error;  ///< relative and squared, of the weight; times its sensitivity once that is known
};

/// The ways to store one weight, from the smallest. Each has less error than the one before.
struct Ladder {
  size_t model;
  size_t constant;
  std::vector<Rung> rungs;
};

/// One rung for each ladder.
using Levels = std::vector<size_t>;

enum class Widths : uint8_t { All, FromEightBits };

/// Appends a ladder for each weight that no rule fixes. With `keeps_minimum_os`, schemes that
/// would raise it above int8's are left out. Returns the plan for everything else.
Plan add_ladders(const Model& model, const Writer& writer, const PlanRequest& request,
                 Surveys& surveys, bool keeps_minimum_os, Widths widths, size_t model_index,
                 std::vector<Ladder>& ladders);

struct Widening {
  size_t ladder;
  size_t level;
};

/// From the lowest rungs to the highest, by the error removed for each byte.
std::vector<Widening> widenings_by_merit(const std::vector<Ladder>& ladders);

/// The levels of least error whose `size_of` is within the budget, such that no single further
/// widening fits. The lowest levels must fit.
Levels fill_budget(const std::vector<Ladder>& ladders, int64_t budget,
                   const std::function<int64_t(const Levels&)>& size_of);

}  // namespace snugfit
