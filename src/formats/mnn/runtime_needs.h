#pragma once

#include <cstdint>
#include <string>
#include <unordered_set>

#include "base/shape.h"
#include "model/version.h"

namespace snugfit::mnn {

/// Works out the oldest MNN that runs one of our nets, and whether its Session API can.
class RuntimeNeeds {
 public:
  /// Takes each op of the main graph in turn, with the numbers of its tensors.
  void add_op(int32_t type, const Shape& inputs, const Shape& outputs);
  /// Such as "MNN 3.2" or "MNN 3.4, Module API".
  Version version() const;

  bool has_subgraphs = false;
  bool has_half_scales = false;  ///< in a convolution

 private:
  /// The tensors that follow from constants and the inputs' sizes alone.
  std::unordered_set<int64_t> known_before_running_;
  bool has_sizes_from_values_ = false;
};

}  // namespace snugfit::mnn
