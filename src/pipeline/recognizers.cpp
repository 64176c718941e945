#include "pipeline/recognizers.h"

#include "model/bundle_members.h"
#include "pipeline/built_models.h"

namespace snugfit {

std::optional<RecognizerModels> recognizer_of(const std::vector<Source>& sources) {
  const std::optional<BundleMembers> members = find_bundle(models_of(sources));
  if (!members) return std::nullopt;
  const std::vector<Source> parts = members->of(sources);
  return RecognizerModels::of(models_of(parts), parts.front().vocabulary);
}

std::optional<RecognizerModels> recognizer_to_run(const Sources& sources,
                                                  const ReadRequest& request) {
  return recognizer_of(built_to_run(sources, request).models);
}

}  // namespace snugfit
