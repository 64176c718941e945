#pragma once

#include <optional>

#include "model/model.h"
#include "snugfit/options.h"

namespace snugfit {

void require_sound_checks(const Options& options);

/// Compares a model that was just written with its source, if the options ask for that.
std::optional<VerifyResult> check_output(const ModelPtr& source, const ModelPtr& written,
                                         const Options& options, const Monitor& monitor);

}  // namespace snugfit
