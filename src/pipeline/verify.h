#pragma once

#include <optional>

#include "model/model.h"
#include "pipeline/request.h"
#include "pipeline/sources.h"
#include "snugfit/results.h"

namespace snugfit {

/// Throws if a rule of --judge matches no output of these models.
void require_judged_outputs(const std::vector<Source>& sources, const VerifyRequest& request);

/// Checks a model that was just written against --truth, or else against its source on every input.
VerifyResult check_exactness(const ModelPtr& source, const std::string& stem,
                             const ModelPtr& written, const VerifyRequest& request,
                             const Monitor& monitor);

}  // namespace snugfit
