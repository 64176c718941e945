#include "engine/apple_runner.h"

#include "engine/sized_runner.h"
#include "model/port_names.h"

namespace snugfit {
namespace {

constexpr const char* kDriver =
#include "engine/apple_driver.inc"
    ;

ChildProcess::Program driver_like(const Runner& emulation, const fs::path& path, DriverTask task) {
  std::vector<std::string> states;
  for (const State& state : emulation.states)
    states.insert(states.end(), {state.input, state.output});
  return {
      driver_command(kDriver, task, path, {},
                     {names_of(emulation.inputs), emulation.outputs, states}),
      "Core ML", "macOS and the Python package coremltools",
      "leave out --runtime apple to emulate Core ML, or on a Mac run \"pip install coremltools\""};
}

}  // namespace

ChildProcess::Program apple_driver(const Model& package, DriverTask task) {
  return driver_like(*graph_runner_for(package, {}), package.path, task);
}

std::unique_ptr<Runner> apple_runner(const Model& package) {
  const std::unique_ptr<Runner> emulation = graph_runner_for(package, {});
  auto runner =
      std::make_unique<DriverRunner>(driver_like(*emulation, package.path, DriverTask::Run));
  runner->inputs = emulation->inputs;
  runner->outputs = emulation->outputs;
  runner->states = emulation->states;
  runner->runtime = "Core ML " + runner->start();
  return runner;
}

}  // namespace snugfit
