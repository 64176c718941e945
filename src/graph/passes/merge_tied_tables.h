#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace snugfit {

/// Exporters store an embedding that is tied to the output layer a second time, transposed. That
/// copy becomes a Transpose of the table, and its name and its aliases join those of the table.
void merge_tied_tables(Graph& graph, std::map<std::string, std::vector<std::string>>& aliases);

}  // namespace snugfit
