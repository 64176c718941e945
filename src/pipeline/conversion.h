#pragma once

#include <optional>

#include "pipeline/request.h"
#include "snugfit/results.h"

namespace snugfit {

/// Whether only its own runtime can run it, since it cannot be lifted to a Graph.
bool has_final_form(const Model& model);
/// The model itself; or, with --mlp, a checkpoint as a graph.
ModelPtr as_runnable(const ModelPtr& model, const ReadRequest& request);
/// For running at the sizes of --shape.
ModelPtr with_input_shapes(const ModelPtr& model, const ReadRequest& request);

/// A model that stands for the source, and computes this graph.
ModelPtr with_graph(Graph graph, const Model& source);

/// Whether the source goes to the format's writer as it is: it has that format already, and is not
/// to be simplified, and no option needs its graph.
bool keeps_graph(const Model& source, const Format& format, const WriteRequest& request);

struct Converted {
  ModelPtr model;
  std::optional<Float16Result> float16;  ///< if its graph was narrowed
};

/// A model that the format's writer takes. Unless the source keeps its graph, it is lifted,
/// simplified and lowered.
Converted model_for_format(const ModelPtr& source, const Format& format,
                           const WriteRequest& request);

/// A graph that ONNX Runtime can run, in which the constants of `model` have their names.
Graph graph_for_fitting(const ModelPtr& source, const Model& model, const Format& format,
                        const WriteRequest& request);

}  // namespace snugfit
