#pragma once

#include <deque>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/coreml/mil.h"

namespace snugfit::coreml {

struct Use {
  const pb::Operation* op;
  std::string_view parameter;
};

/// A name of a program: an input of a function or block, or an output of an op.
struct Definition {
  const pb::NamedType* declared = nullptr;
  const pb::Operation* op = nullptr;  ///< null for an input
  int output_index = 0;
  std::vector<Use> uses;
  bool is_block_output = false;
};

/// Who defines and who uses each name, scopes considered. The program must outlive it.
class ProgramIndex {
 public:
  explicit ProgramIndex(const pb::Program& program);

  /// In program order, nested ones included. A copy of the program has the same order.
  const std::vector<const pb::Operation*>& operations() const { return operations_; }
  const Definition& output(const pb::Operation& op, int index = 0) const;
  /// Of a binding that is a name.
  const Definition& source(const pb::Binding& binding) const { return *sources_.at(&binding); }

  /// An operand that is an attribute, an inline value or the output of a `const`; else null.
  const pb::Value* constant_operand(const pb::Operation& op, std::string_view key) const;
  /// The type of an operand that is a tensor. Throws if there is none.
  Var operand(const pb::Operation& op, std::string_view key) const;
  /// A constant operand as integers, or `otherwise` if the op lacks it.
  Shape integers(const pb::Operation& op, std::string_view key, const Blobs& blobs,
                 Shape otherwise = {}) const;

 private:
  using Scope = std::unordered_map<std::string_view, Definition*>;
  void add_block(const pb::Block& block, Scope& scope);
  Definition& define(const pb::NamedType& declared, Scope& scope);

  std::vector<const pb::Operation*> operations_;
  std::deque<Definition> definitions_;
  std::unordered_map<const pb::NamedType*, const Definition*> by_declaration_;
  std::unordered_map<const pb::Binding*, const Definition*> sources_;
};

}  // namespace snugfit::coreml
