#pragma once

#include "model/format.h"

namespace snugfit {

/// The model itself; or, with --mlp, a checkpoint as a graph.
ModelPtr as_runnable(const ModelPtr& model, const Options& options);
/// For running at the sizes of --shape.
ModelPtr with_input_shapes(const ModelPtr& model, const Options& options);

/// A model that the format's writer takes. One of that format is rewritten as it is, unless
/// `simplifies` or an option needs its graph; any other is lifted, simplified and lowered.
ModelPtr model_for_format(const ModelPtr& source, const Format& format, bool simplifies,
                          const Options& options);

/// A graph that ONNX Runtime can run, in which the constants of `model` have their names.
Graph graph_for_fitting(const ModelPtr& source, const Model& model, const Format& format,
                        const Options& options);

/// Of --precision.
std::optional<DType> requested_precision(const Options& options);

}  // namespace snugfit
