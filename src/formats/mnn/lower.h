#pragma once

#include <memory>

#include "formats/mnn/net.h"
#include "model/format.h"
#include "model/model.h"

namespace snugfit::mnn {

/// A net whose ops refer to the model's constants.
class Lowered final : public Model {
 public:
  bool has_graph() const override { return true; }

  Net net;
  /// Only recent runtimes read fp16 scales, so they wait for --precision float16.
  bool has_half_scales = false;
};

bool supports(const Node& node);
std::shared_ptr<Model> lower(Graph graph, const FormatSettings& settings, const GraphTools& tools);

}  // namespace snugfit::mnn
