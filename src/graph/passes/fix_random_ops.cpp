#include "base/cast.h"
#include "base/noise.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {

// The noise must have whatever shape the op would give, so it is cut from a pool at run time.
bool fix_random_ops(Graph& graph) {
  constexpr int64_t kPoolSize = Noise::kPoolSize;
  uint64_t seed = 0;
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!is_any(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}))
      return false;
    const bool normal = node.op.starts_with("RandomNormal");
    const float offset = normal ? node.get("mean", 0.0F) : node.get("low", 0.0F);
    const float spread = normal ? node.get("scale", 1.0F) : node.get("high", 1.0F) - offset;
    std::vector<float> pool = Noise(++seed).pool(normal, offset, spread);

    const bool like = node.op.ends_with("Like");
    const DType own_type =
        like ? graph.type_of(node.input(0)).dtype.value_or(DType::Float32) : DType::Float32;
    const DType dtype = onnx_type(node.integer("dtype", 0)).value_or(own_type);
    const std::string shape = like ? builder.add("Shape", {node.input(0)})
                                   : builder.integers(node.get<Shape>("shape", {}));
    const std::string count = builder.add("ReduceProd", {shape}, {{"keepdims", int64_t{0}}});
    const std::string places = builder.add(
        "Range", {builder.scalar(DType::Int64, 0), count, builder.scalar(DType::Int64, 1)});
    const std::string values = builder.add(
        "Gather", {builder.constant(builder.prefix + "/noise",
                                    float_tensor(dtype, {kPoolSize}, std::move(pool))),
                   builder.add("Mod", {places, builder.scalar(DType::Int64, kPoolSize)})});
    builder.add("Reshape", {values, shape});
    builder.name_last_output(node.output());
    return true;
  });
}

}  // namespace snugfit
