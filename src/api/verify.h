#pragma once

#include <optional>

#include "api/sources.h"
#include "model/model.h"
#include "snugfit/options.h"
#include "snugfit/results.h"

namespace snugfit {

void require_sound_checks(const Options& options);
/// Throws if a rule of --judge is malformed, or matches no output of these models.
void require_judged_outputs(const std::vector<Source>& sources, const Options& options);

/// Checks a model that was just written against --truth, or else against its source on every input.
VerifyResult check_exactness(const ModelPtr& source, const std::string& stem,
                             const ModelPtr& written, const Options& options,
                             const Monitor& monitor);

}  // namespace snugfit
