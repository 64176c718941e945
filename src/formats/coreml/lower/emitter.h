#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/coreml/var.h"

namespace snugfit::coreml {

class Package;

/// Writes the function "main" of an empty package. Constants go to its outermost block.
class Emitter {
 public:
  /// Emits the ops of a nested block, and returns its outputs.
  using Block = std::function<std::vector<Var>(const std::vector<Var>& inputs)>;

  explicit Emitter(Package& package);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter();

  std::string fresh(std::string_view wanted);
  /// Its name must come from `fresh`.
  void add_input(const Var& var);
  /// Declares a state, whose name must come from `fresh`, and reads it.
  Var read_state(const Var& state);
  /// Writes each state its value. It comes after all other ops, which may still read the old ones.
  void write_states(const std::vector<std::pair<Var, Var>>& values);
  Var constant(std::string_view name, const Tensor& value);
  /// Small ones are shared.
  Var constant(const Tensor& value);
  /// Null unless a `const` op yields it.
  const Tensor* known(const Var& var) const;

  Var op(std::string_view type, const Parameters& parameters, DType dtype, Shape shape);
  /// Only the types of `outputs` count.
  std::vector<Var> op(std::string_view type, const Parameters& parameters,
                      std::vector<Var> outputs);
  /// The blocks must give values of the same types.
  std::vector<Var> cond(const Var& condition, const Block& if_true, const Block& if_false);
  /// `types` are those of the carried values, which may be less specific than those of `initial`.
  std::vector<Var> while_loop(const std::vector<Var>& initial, std::vector<Var> types,
                              const Block& goes_on, const Block& advance);

  /// Declares the sizes that `shape` knows and the value's op does not.
  void refine(Var& var, const Shape& shape);
  /// Names an op's output after what it stands for, unless it has such a name.
  void suggest_name(const Var& var, std::string_view name);
  /// Its name must come from `fresh`.
  void add_output(const Var& var, const std::string& name);
  /// Drops the ops that no output needs. Core ML does not predict with an input that no op reads,
  /// so each such input then gets an `identity`.
  void finish();

 private:
  struct State;
  struct Nested;
  Nested nest(const Block& emit, const std::vector<Var>& inputs);
  void attach(const Nested& first, const Nested& second);
  Var string_constant(const std::string& text);

  std::unique_ptr<State> state_;
};

}  // namespace snugfit::coreml
