#pragma once

#include <optional>
#include <vector>

#include "pipeline/sources.h"
#include "speech/transcriber.h"

namespace snugfit {

/// None unless the sources hold all the parts of one recognizer. Other models may be among them.
std::optional<RecognizerModels> recognizer_of(const std::vector<Source>& sources);

/// `recognizer_of` for sources that may have to be built first.
std::optional<RecognizerModels> recognizer_to_run(const Sources& sources,
                                                  const ReadRequest& request);

}  // namespace snugfit
