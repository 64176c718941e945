#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace snugfit::nn {

/// Replaces a piece of a tensor's name. A piece that starts with ^ matches only at the start.
struct Renaming {
  std::string_view stored;
  std::string_view usual;
};

/// A checkpoint's tensors under their usual names. It remembers which of them were taken.
class Weights {
 public:
  explicit Weights(const Model& checkpoint, std::span<const Renaming> renamings = {});
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  const std::map<std::string, const Constant*>& by_name() const { return by_name_; }
  bool has(const std::string& name) const { return by_name_.contains(name); }
  /// Throws if there is no such tensor.
  void require(const std::string& name) const { find(name); }
  /// The size of a tensor's first axis. Throws if there is no such tensor.
  int64_t rows_of(const std::string& name) const;
  /// The tensor in fp32, under the checkpoint's own name. Throws unless it has this shape, apart
  /// from axes of size 1.
  NamedTensor take(const std::string& name, const Shape& shape);
  /// Accepts that nothing takes the tensors whose usual names match the glob.
  void pass_over(const std::string& glob);
  /// Throws if a tensor is left, since the source may compute with it.
  void require_all_taken() const;

 private:
  const Constant& find(const std::string& name) const;

  std::vector<Constant> constants_;
  std::map<std::string, const Constant*> by_name_;
  std::set<const Constant*> taken_;
};

}  // namespace snugfit::nn
