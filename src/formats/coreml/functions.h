#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace snugfit {
class Model;
}

/// Packages with several functions, which iOS 18 introduced.
namespace snugfit::coreml {

class Package;

/// Adds the only function of `part` to the package under this name. The first one becomes the
/// default, and gives the package its metadata.
void add_function(Package& package, const std::string& name, Package& part);
/// Makes the functions point at one copy of each tensor.
void share_equal_blobs(Package& package);

/// Whether it is a package that the user wants to run in Core ML itself, on a Mac.
bool runs_in_core_ml(const Model& model);

/// The default function, and then those with the same inputs and outputs by name. Empty unless the
/// model is a package that has such others.
std::vector<Graph> lift_sized_functions(const Model& model);

}  // namespace snugfit::coreml
