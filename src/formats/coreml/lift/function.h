#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/coreml/var.h"
#include "graph/editing.h"

/// A function of an ML Program as plain data, with every name unique and its constants set apart.
namespace snugfit::coreml {

namespace pb {
class Model;
}
class Package;
struct Op;

struct Block {
  std::vector<Var> inputs;
  std::vector<Op> ops;
  std::vector<Var> outputs;
};

struct Op {
  std::string type;
  std::map<std::string, std::vector<Var>, std::less<>> inputs;
  std::map<std::string, std::string, std::less<>> texts;  ///< the parameters that are strings
  std::vector<Var> outputs;  ///< one that is no tensor has the type String
  std::vector<Block> blocks;
};

/// A function, and its inputs and outputs by the names that its model's description has for them.
struct Function {
  Block block;
  std::map<std::string, Var> inputs;
  std::map<std::string, Var> outputs;
};

/// Reads the default function of one of the package's ML Programs. Its constants are added to the
/// builder's graph, each under the name that the package lists it by. A state that is written
/// becomes an input and a last output.
Function read_default_function(const Package& package, const pb::Model& model,
                               GraphBuilder& builder);

}  // namespace snugfit::coreml
