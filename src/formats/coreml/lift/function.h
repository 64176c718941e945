#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/coreml/var.h"
#include "graph/editing.h"

/// A function of an ML Program as plain data, with every name unique and its constants set apart.
namespace snugfit::coreml {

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

/// Adds the constants of the package's default function to the builder's graph, each under the name
/// that the package lists it by. A state that is written becomes an input and a last output.
Block read_default_function(const Package& package, GraphBuilder& builder);

}  // namespace snugfit::coreml
