#include "pipeline/check_sources.h"

#include <algorithm>

#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "formats/formats.h"
#include "pipeline/option_checks.h"
#include "pipeline/protected_files.h"
#include "pipeline/verify.h"

namespace snugfit {
namespace {

void drop_tensors(const std::vector<std::string>& patterns, std::vector<Source>& sources) {
  for (const std::string& pattern : patterns) {
    size_t dropped = 0;
    const auto matches = [&](const std::string& name) { return matches_glob(pattern, name); };
    for (const Source& source : sources) {
      for (Constant& constant : source.model->constants) {
        dropped += std::erase_if(constant.aliases, matches);
        if (!matches(constant.name) || constant.aliases.empty()) continue;
        constant.name = constant.aliases.front();
        constant.aliases.erase(constant.aliases.begin());
        ++dropped;
      }
      dropped += std::erase_if(source.model->constants,
                               [&](const Constant& c) { return matches(c.name); });
    }
    if (dropped == 0)
      fail("--drop {} matches no tensor{}; \"snugfit inspect --tensors\" lists their names",
           pattern, did_you_mean_glob(pattern, tensor_names(sources, /*weights_only=*/false)));
  }
}

}  // namespace

CheckedSources check_sources(Sources sources, const Format* format, const WriteRequest& request) {
  require_options_suit_sources(sources.models, request);
  drop_tensors(request.drop, sources.models);
  require_judged_outputs(sources.models, request);
  CheckedSources models{.components = component_names(sources.models)};
  for (const Source& source : sources.models) {
    std::ranges::copy(source.model->files, std::back_inserter(models.files));
    in_context(source.model->path.native(), [&] {
      const Format& target = format != nullptr ? *format : writable_format(source.model->format);
      require_options_suit_format(*source.model, target, request);
      models.targets.push_back(&target);
    });
  }
  std::ranges::move(
      files_within({request.recipe, request.inputs, request.calibrate, request.truth}),
      std::back_inserter(models.files));
  models.sources = std::move(sources);
  return models;
}

}  // namespace snugfit
