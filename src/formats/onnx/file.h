#pragma once

#include <vector>

#include "graph/graph.h"
#include "model/checkpoint.h"

/// An .onnx file and its external data.
namespace snugfit::onnx_format {

struct ReadFile {
  Graph graph;
  int64_t ir_version = 0;
  std::vector<fs::path> data_files;
  std::vector<std::string> warnings;
};

bool recognizes(ByteSpan content);
/// Weights stay mapped. Local functions are inlined.
ReadFile read_file(const fs::path& path);

/// The entries of `groups` are constants that the graph reads and does not have. Above 2 GB, large
/// constants go to one file beside the model, which is named by its content.
void lay_out_file(const Graph& graph, std::vector<EntryGroup> groups, Draft& draft);

}  // namespace snugfit::onnx_format
