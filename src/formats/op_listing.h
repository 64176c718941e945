#pragma once

#include "model/model.h"
#include "snugfit/results.h"

namespace snugfit {

/// Fills in `ops` and `off_neural_engine`. A checkpoint and an .mnn file get neither.
void list_ops(const Model& model, ModelInfo& info);

}  // namespace snugfit
