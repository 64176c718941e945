#include "formats/coreml/pipeline.h"

#include <algorithm>

namespace snugfit::coreml {
namespace {

std::vector<pb::Model*> stages_of(pb::Model& model) {
  // The model is not const, so its pipeline is not either.
  auto* pipeline = const_cast<pb::Pipeline*>(pipeline_of(model));
  if (pipeline == nullptr) return {};
  return {pipeline->mutable_models()->pointer_begin(), pipeline->mutable_models()->pointer_end()};
}

}  // namespace

const pb::Pipeline* pipeline_of(const pb::Model& model) {
  if (model.has_program()) return nullptr;
  if (model.has_pipeline()) return &model.pipeline();
  if (model.pipeline_classifier().has_pipeline()) return &model.pipeline_classifier().pipeline();
  if (model.pipeline_regressor().has_pipeline()) return &model.pipeline_regressor().pipeline();
  return nullptr;
}

std::vector<pb::Model*> programs_in(pb::Model& model) {
  if (model.has_program()) return {&model};
  std::vector<pb::Model*> programs;
  for (pb::Model* stage : stages_of(model))
    std::ranges::copy(programs_in(*stage), std::back_inserter(programs));
  return programs;
}

void cover_stage_versions(pb::Model& model) {
  for (pb::Model* stage : stages_of(model)) {
    cover_stage_versions(*stage);
    model.set_specification_version(
        std::max(model.specification_version(), stage->specification_version()));
  }
}

}  // namespace snugfit::coreml
