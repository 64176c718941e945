#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/writer.h"
#include "optimize/rules.h"
#include "optimize/statistics.h"

namespace snugfit {

struct Decision {
  Action action = Action::Keep;
  Encoding encoding;             ///< for Encode
  DType dtype = DType::Float32;  ///< for Cast
  std::string note;              ///< why it is not simply what was asked for
  std::string warning;
  bool compresses = false;
  bool is_fixed = false;  ///< a rule chose it, so no search changes it
};

/// What becomes of each constant of a model, by its id. It is data, made before any weight is
/// encoded.
struct Plan {
  std::vector<Decision> decisions;
  /// For each rule, whether it matched a tensor that it can apply to.
  std::vector<bool> rule_matched;
};

struct PlanRequest {
  Rules rules;
  /// If false, weights without a rule are left as floats, and a checkpoint's are decoded.
  bool compress = true;
  /// The type for the floats of a checkpoint that are not encoded.
  std::optional<DType> precision;
  std::vector<std::string> model_names;
  /// Whether a search keeps to palettes and to scales for each channel.
  bool neural_engine = false;
};

Plan make_plan(const Model& model, const Writer& writer, const PlanRequest& request,
               StatisticsCache& statistics);

}  // namespace snugfit
