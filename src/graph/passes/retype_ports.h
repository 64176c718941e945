#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/editing.h"

/// Changes the types in which values enter and leave a graph. Its ports keep their names.
namespace snugfit {

/// Adds nodes that compute a value from the named one, and returns the last one's output.
using Conversion = std::function<std::string(GraphBuilder&, const std::string&)>;

/// The input gets the new type, and its readers get what `to_old_type` makes of it.
void retype_input(Graph& graph, const std::string& name, ValueType type,
                  const Conversion& to_old_type);
/// The output becomes what `to_new_type` makes of its old value.
void retype_output(Graph& graph, const std::string& name, ValueType type,
                   const Conversion& to_new_type);

/// Those of the named ports that are fp32 become fp16. Casts that then undo one another go, so that
/// a graph that computes in fp16 copies nothing as fp32.
void narrow_ports(Graph& graph, const std::vector<std::string>& names);

}  // namespace snugfit
