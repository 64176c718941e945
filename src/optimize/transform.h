#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace snugfit {

/// A change to a model that keeps what it computes in exact arithmetic, and that makes it lose less
/// when it is compressed. It is data, and names each constant as the model does.
struct Transform {
  /// New values for constants, of the same type and shape. They need no change to the graph.
  std::map<std::string, Tensor> values;
  /// The values within the graph that these change.
  std::set<std::string> changed_values;

  /// Ops that go before the layers of some weights, which share their input.
  struct InputChange {
    std::set<std::string> weights;
    std::optional<Tensor> factors;  ///< of a Mul
    bool rotates = false;           ///< after that Mul
  };
  std::vector<InputChange> input_changes;
  /// The weights whose layers would lose too much if their inputs were rounded.
  std::set<std::string> float_activations;
  int64_t evened_layers = 0;  ///< for the summary

  bool empty() const {
    return values.empty() && input_changes.empty() && float_activations.empty();
  }
};

/// It leaves `float_activations` to the caller, since only some formats can choose.
void apply(const Transform& transform, Graph& graph);

}  // namespace snugfit
