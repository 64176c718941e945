#pragma once

#include <string>
#include <unordered_map>

#include "graph/editing.h"

namespace snugfit {

/// The values that an integer tensor takes.
struct IntegerRange {
  double low = 0;
  double high = 0;
  bool is_proven = true;   ///< if not, it rests on what is usual for sizes and inputs
  bool from_data = false;  ///< whether it depends on the values of an input, and not only on sizes
  /// Names the op at which int64 arithmetic may pass int32; empty if there is none.
  std::string wraps_at;

  double magnitude() const { return std::max(-low, high); }
};

/// Estimates the range of each integer value of a graph whose types have been inferred.
///
/// No graph states the range of its inputs. One that indexes a table is bounded by the table, and
/// one with "mask" in its name is 0 or 1. Any other is taken to be below `kUsualInput`. Sizes count
/// the elements of tensors that exist, so their products are no larger than sizes are.
class IntegerRanges {
 public:
  static constexpr double kUsualInput = (1 << 20) - 1;
  static constexpr double kUsualSize = 1 << 12;

  IntegerRanges(const Graph& graph, const GraphIndex& index);

  IntegerRange of(const std::string& value) const;

 private:
  std::string describe(const Node& node) const;
  void bound_inputs();
  IntegerRange of_result(const Node& node) const;
  IntegerRange of_cast(const Node& node) const;
  IntegerRange of_sum(const Node& node, const IntegerRange& term) const;
  IntegerRange of_moved(const Node& node) const;

  const Graph& graph_;
  const GraphIndex& index_;
  mutable std::unordered_map<std::string, IntegerRange> ranges_;
};

/// Whether the op's result holds copies of this input's elements.
bool moves_input(const Node& node, size_t input);
/// How many elements a ReduceSum or CumSum adds up at most. None if that is not known.
std::optional<int64_t> terms_of_sum(const Node& node, const Graph& graph);

}  // namespace snugfit
