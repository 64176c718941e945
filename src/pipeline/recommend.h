#pragma once

#include "snugfit/results.h"

namespace snugfit {

/// Fills in `recommended` and `recommendation`, from the variants' verdicts and profiles. The
/// variant to ship is the smallest that passes on enough data. Nothing is filled in if no outputs
/// were compared.
void recommend(SweepResult& result);

}  // namespace snugfit
