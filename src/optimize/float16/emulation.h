#pragma once

#include "graph/graph.h"

namespace snugfit {

/// A graph that ONNX Runtime can run on made-up inputs. It is in fp32, with each fp16 result
/// rounded as a device would round it. Random ops give the same noise on every run, loops end, and
/// no integer is divided by zero. Values keep their names. Types must have been inferred.
Graph emulation_of(Graph graph);

}  // namespace snugfit
