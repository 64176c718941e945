#include "formats/mnn/approximate_gelus.h"

#include <unordered_set>

#include "base/error.h"

namespace snugfit::mnn {

void approximate_gelus(Net& net, const std::function<bool(size_t constant)>& is_quantized) {
  const auto parameters_of = [](Unary form) { return Table().integer(0, fmt::underlying(form)); };
  const std::string exact = serialize(parameters_of(Unary::Gelu)).bytes;
  std::unordered_set<TensorId> from_quantized_layers;
  for (Subgraph& graph : net.graphs) {
    for (Op& op : graph.ops) {
      if (op.is_convolution() && op.rows && is_quantized(op.rows->constant))
        from_quantized_layers.insert(op.outputs.front());
      if (op.kind == op::kUnary && from_quantized_layers.contains(op.inputs.front()) &&
          serialize(op.parameters).bytes == exact)
        op.parameters = parameters_of(Unary::GeluTanh);
    }
  }
}

}  // namespace snugfit::mnn
