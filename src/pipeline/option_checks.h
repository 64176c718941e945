#pragma once

#include <vector>

#include "model/format.h"
#include "pipeline/sources.h"

/// An option that would do nothing is refused, since whoever gave it expects something of it.
namespace snugfit {

/// For the options that say how to read a model. Each must suit at least one of the sources.
void require_options_suit_sources(const std::vector<Source>& sources, const ReadRequest& request);

/// For `compress`, `convert` and `sweep`.
void require_options_suit_format(const Model& source, const Format& target,
                                 const WriteRequest& request);

/// For `verify`. With --truth there are no references.
void require_options_suit_verify(const Sources& references, const Sources& candidates,
                                 const VerifyRequest& request);

}  // namespace snugfit
