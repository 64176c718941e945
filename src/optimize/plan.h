#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/writer.h"
#include "optimize/rules.h"
#include "optimize/survey.h"

namespace snugfit {

struct Decision {
  Action action = Action::Keep;
  Encoding encoding;             ///< for Encode
  DType dtype = DType::Float32;  ///< for Cast
  std::string note;              ///< why it is not simply what was asked for
  std::string warning;
  bool compresses = false;
  bool is_fixed = false;  ///< by a rule, so that no search changes it
};

/// What becomes of each constant of a model. It is data, made before any weight is encoded.
struct Plan {
  std::vector<Decision> decisions;
  /// For each rule, whether it matched a tensor that it can apply to.
  std::vector<bool> rule_matched;
};

struct PlanRequest {
  Rules rules;
  /// If false, weights without a rule are left as floats, and a checkpoint's are decoded.
  bool compress = true;
  /// Of the floats in a checkpoint that are not encoded.
  std::optional<DType> precision;
  std::vector<std::string> model_names;
  /// Keeps to palettes and to scales per channel.
  bool neural_engine = false;
};

Plan make_plan(const Model& model, const Writer& writer, const PlanRequest& request,
               Surveys& surveys);

}  // namespace snugfit
