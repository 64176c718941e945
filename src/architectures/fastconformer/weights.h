#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "model/model.h"

namespace snugfit::fastconformer {

/// A checkpoint's tensors under the names that transformers gives them, whichever naming it has.
class Weights {
 public:
  explicit Weights(const Model& checkpoint);
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  bool has(const std::string& name) const { return by_name_.contains(name); }
  /// Throws if there is none.
  const Constant& find(const std::string& name) const;
  /// In fp32, under the checkpoint's own name. Throws unless it has this shape, but for axes of
  /// size 1.
  NamedTensor take(const std::string& name, const Shape& shape);
  /// Throws if the encoder has tensors that nothing took: they would change what it computes.
  void require_all_taken() const;

 private:
  std::vector<Constant> constants_;
  std::map<std::string, const Constant*> by_name_;
  std::set<std::string> taken_;
};

}  // namespace snugfit::fastconformer
