#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/child_process.h"
#include "engine/runner.h"

/// Runtimes that we reach through their Python packages. A driver is a script that loads one model
/// and serves it as driver_channel.py describes.
namespace snugfit {

enum class DriverTask : uint8_t { Run, Time };

/// The command for a driver, in $SNUGFIT_PYTHON or else in python3. Each list follows its count.
std::vector<std::string> driver_command(const char* script, DriverTask task, const fs::path& model,
                                        const std::vector<std::string>& settings,
                                        const std::vector<std::vector<std::string>>& lists);

class DriverRunner final : public Runner {
 public:
  /// The driver gets the arrays of `preamble` each time that it starts.
  explicit DriverRunner(ChildProcess::Program program, std::vector<Tensor> preamble = {})
      : program_(std::move(program)), preamble_(std::move(preamble)) {}

  /// Returns the runtime's version. The first run calls it, if nothing else has.
  std::string start();
  Sample run(const Sample& sample) override;

 private:
  ChildProcess::Program program_;
  std::vector<Tensor> preamble_;
  std::optional<ChildProcess> process_;
};

}  // namespace snugfit
