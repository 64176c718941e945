#pragma once

#include <string>
#include <vector>

#include "formats/coreml/lower/size_trial.h"
#include "graph/shape_options.h"

namespace snugfit::coreml {

/// The sizes that a graph's inputs leave open. Axes with one symbol are one variable, unless
/// --shape gives them different sizes. A `Shape` of values has one for each variable.
class OpenSizes {
 public:
  struct Variable {
    std::string name;  ///< its symbol, or else its input and axis
    SizeChoice choice;
  };

  /// Throws, naming the inputs, if any size has no bound.
  OpenSizes(const Graph& graph, const std::vector<ShapeOption>& options);

  const std::vector<Variable>& variables() const { return variables_; }
  /// Whether every variable is an axis of one input, so that no other input constrains them.
  bool are_all_in_one_input() const;
  /// One shape for each input.
  std::vector<Shape> shapes_at(const Shape& values) const;
  /// Checks the variables whose symbol is a sum, such as "past + 1", against their terms.
  std::optional<SizeConflict> conflict_in_sums(const Shape& values) const;
  /// "past=3, new=2".
  std::string text(const Shape& values) const;

 private:
  struct Axis {
    int64_t size = 0;
    std::optional<size_t> variable;
  };

  SizeChoice choice_for_term(std::string_view term) const;
  SizeChoice choice_for_sum(const std::string& symbol) const;
  size_t variable_for(const std::string& name, const SizeChoice& choice);

  const Graph& graph_;
  std::vector<ShapeOption> options_;
  std::vector<Variable> variables_;
  std::vector<std::vector<Axis>> inputs_;
};

}  // namespace snugfit::coreml
