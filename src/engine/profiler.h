#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/runner.h"
#include "snugfit/export.h"
#include "snugfit/results.h"

/// Measures what a model's file costs to load and to run, in a fresh process.
///
/// The child sends its runtime's version, and waits for an integer. It then loads the model, and
/// answers with the nanoseconds that this took. Each count and list of inputs is answered with the
/// nanoseconds of one run, or with -1 on failure.
namespace snugfit {

/// Empty if the model is a file whose own runtime can run here.
std::string why_not_profiled(const Model& model);

/// One profile for each mode of the model's runtime. Each sample has an array for each of `inputs`.
std::vector<ModelProfile> profile_file(const Model& model, const std::vector<std::string>& inputs,
                                       const std::vector<Sample>& samples);

/// With this first argument, the snugfit program is the child that runs ONNX Runtime.
constexpr std::string_view kProfileChildFlag = "--profile-child";
/// Takes the arguments after that flag, and returns the exit status.
SNUGFIT_EXPORT int serve_as_profile_child(std::span<char*> arguments);

}  // namespace snugfit
