#pragma once

#include <vector>

#include "formats/coreml/schema.pb.h"

/// A pipeline is a model that runs other models in turn. They pass values to one another by name.
namespace snugfit::coreml {

/// Null unless the model is a pipeline, a pipeline classifier or a pipeline regressor.
const pb::Pipeline* pipeline_of(const pb::Model& model);

/// The models that are ML Programs, in the order in which they run: the model itself, or the
/// stages of its pipeline at any depth.
std::vector<pb::Model*> programs_in(pb::Model& model);

/// Raises each pipeline's specification version to the highest that one of its stages has.
void cover_stage_versions(pb::Model& model);

}  // namespace snugfit::coreml
