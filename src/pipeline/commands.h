#pragma once

#include <vector>

#include "engine/runner.h"
#include "pipeline/request.h"
#include "pipeline/sources.h"
#include "snugfit/export.h"
#include "snugfit/monitor.h"
#include "snugfit/results.h"

/// The commands of snugfit.h, for requests that have been parsed.
namespace snugfit {

ModelInfo inspect_model(const fs::path& path, const ReadRequest& request);

/// `compress` or `convert`, for models that are open already.
SNUGFIT_EXPORT WriteResult write_models(Sources sources, const fs::path& output,
                                        const WriteRequest& request, const Monitor& monitor);

SweepResult sweep_models(const std::vector<fs::path>& models, const fs::path& output,
                         WriteRequest request, const Monitor& monitor);

RunResult run_model(const fs::path& path, const fs::path& output, const RunRequest& request,
                    const Monitor& monitor);
/// Runs a model once on arrays that are in memory, and gives its outputs in the model's order.
SNUGFIT_EXPORT std::vector<NamedTensor> run_arrays(const fs::path& path, const Sample& inputs,
                                                   const RunRequest& request);

ProfileResult profile_models(const std::vector<fs::path>& paths, const RunRequest& request,
                             const Monitor& monitor);

VerifyResult verify_paths(const std::vector<fs::path>& models, const VerifyRequest& request,
                          const Monitor& monitor);

}  // namespace snugfit
