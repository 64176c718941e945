#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/runner.h"

namespace snugfit {

/// A graph loaded into ONNX Runtime, whose library is loaded on first use: the one that
/// SNUGFIT_ONNXRUNTIME names, which the Python package sets, or else the one we were built beside.
class Session {
 public:
  enum class Use : uint8_t {
    Once,        ///< no time is spent on optimizing it
    Repeatedly,  ///< each run uses all threads
    InParallel,  ///< each run uses the thread that calls it
  };

  Session(const Graph& graph, Use use);
  /// Loads a file as an app would, with the runtime's default options.
  Session(const fs::path& file, std::vector<std::string> inputs, std::vector<std::string> outputs);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// The graph's outputs, in order. Entries of `inputs` that it has no input for are ignored.
  /// May be called from several threads at once.
  std::vector<Tensor> run(const Sample& inputs) const;
  /// Runs it, and drops the outputs without copying them.
  void run_for_time(const Sample& inputs) const;

  /// "ONNX Runtime 1.24.2".
  static std::string runtime_name();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snugfit
