#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/model.h"

namespace snugfit::mnn {

/// An op of the main graph that draws random numbers.
struct Draw {
  std::string shape;  ///< the names of its two tensors
  std::string result;
  bool is_normal = false;
  float offset = 0;
  float spread = 1;
};

/// An .mnn file, ours or another converter's. Only MNN's own runtime runs it.
class File final : public Model {
 public:
  bool has_graph() const override { return true; }
  Graph lift() const override;

  /// For each of `inputs`.
  std::vector<ValueType> input_types;
  std::vector<Draw> draws;
};

/// A net has no signature, so this looks at how its root table is laid out.
bool looks_like_net(ByteSpan content);
std::shared_ptr<File> read_file(const fs::path& path);

}  // namespace snugfit::mnn
