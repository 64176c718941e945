#pragma once

#include <memory>

#include "engine/driver_runner.h"

/// Runs a package in Core ML itself, through coremltools. That needs a Mac.
namespace snugfit {

/// The command for apple_driver.py. It has the ports and states of the package's emulation.
ChildProcess::Program apple_driver(const Model& package, DriverTask task);
std::unique_ptr<Runner> apple_runner(const Model& package);

}  // namespace snugfit
