#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/samples.h"
#include "graph/passes/float32_islands.h"
#include "snugfit/results.h"

namespace snugfit {

/// What a trial found.
struct TrialOutcome {
  Float16Result result;
  /// Says where an error arises that no repair cured. Empty if there is none.
  std::string remaining_error;
  /// Whether that error is a fault of fp16, and not what made-up inputs can be expected to give.
  bool is_fault = false;
};

/// Runs a graph beside its emulation in fp16, and repairs it until every output is within `limit`.
/// It rescales values in `graph` where that helps, and adds to `islands` as few ops as it can.
///
/// The samples must fit the inputs. Of synthetic ones, the first must be the ordinary one, and any
/// other that the graph cannot run on is left out. Otherwise that throws `SampleFailure`.
TrialOutcome try_float16(Graph& graph, Float32Islands& islands, Samples samples, double limit);

/// The same run with no repairs, which says whether any would be needed.
std::optional<Float16Result> passes_in_float16(const Graph& graph, const Float32Islands& islands,
                                               Samples samples, double limit);

}  // namespace snugfit
