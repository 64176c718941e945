#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/coreml/mil.h"

namespace snugfit::coreml {

/// Hands out identifiers that MIL accepts and that are new to a program.
class Names {
 public:
  Names() = default;
  explicit Names(pb::Program& program);
  std::string fresh(std::string_view wanted);

 private:
  std::unordered_set<std::string> used_;
  std::unordered_map<std::string, int> next_suffix_;
};

/// Appends ops to a block.
class Builder {
 public:
  Builder(pb::Block& block, Names& names, Blobs& blobs, int version)
      : block_(block), names_(names), blobs_(blobs), version_(version) {}

  Var constant(std::string_view name, const Tensor& value);
  Var constant(std::string_view name, const std::string& text);
  /// The names of `outputs` are made unique.
  std::vector<Var> op(std::string_view type, const Parameters& parameters,
                      std::vector<Var> outputs);
  Var op(std::string_view type, const Parameters& parameters, Var output) {
    return op(type, parameters, std::vector{std::move(output)})[0];
  }
  /// Binds one more parameter of an op that is yet to be appended.
  void bind(pb::Operation& op, const std::string& key, const Operand& operand);

 private:
  pb::Operation& append_const(const Var& var);

  pb::Block& block_;
  Names& names_;
  Blobs& blobs_;
  int version_;
};

/// Gives an op one more output, and a name if it has none.
void add_output(pb::Operation& op, const Var& var);

/// Empties the block and calls `edit` for each of its ops, which is then put back unless `edit`
/// returns false. What `edit` appends meanwhile therefore comes before that op.
void edit_block(pb::Block& block, const std::function<bool(pb::Operation&)>& edit);

}  // namespace snugfit::coreml
