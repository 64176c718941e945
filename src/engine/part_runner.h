#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/runner.h"
#include "model/bundle.h"

namespace snugfit {

/// Tensors by the name of their signal.
using Signals = std::map<std::string, Tensor>;

/// Runs one part of a bundle on signals, whatever its format calls its ports.
class PartRunner {
 public:
  /// Throws if the model's ports are not those of the wiring.
  PartRunner(BundlePart wiring, ModelPtr model, std::unique_ptr<Runner> runner);

  const BundlePart& wiring() const { return wiring_; }
  const Model& model() const { return *model_; }
  const Runner& runner() const { return *runner_; }
  /// Null if no input takes the signal.
  const TypedName* input(std::string_view signal) const;

  /// Sets each of the part's states to zeros.
  void reset_states(Signals& signals) const;
  /// The part's inputs by port, each in its type and shape.
  Sample inputs_for(const Signals& signals);
  /// Adds its outputs to the signals, in place of any earlier values.
  void run(Signals& signals);
  /// As `run`, for many at once, which a large model needs. `deliver` gets the signals in order.
  void run_all(const std::vector<Signals>& all,
               const std::function<void(size_t, Signals)>& deliver);

  /// Sees the inputs of each run.
  std::function<void(const Sample&)> observer;

 private:
  struct Input {
    const TypedName* port;
    std::string signal;
    /// An encoder's output is the same at every step of decoding, so it is converted once.
    Tensor latest;
    Tensor converted;
  };
  void take_outputs(const Sample& outputs, Signals& signals) const;

  BundlePart wiring_;
  ModelPtr model_;
  std::unique_ptr<Runner> runner_;
  std::vector<Input> inputs_;
  std::map<std::string, std::string> output_for_signal_;
};

}  // namespace snugfit
