#include "architectures/architecture.h"

#include <algorithm>

#include "architectures/fastconformer/config.h"
#include "architectures/fastconformer/fastconformer.h"
#include "base/json.h"
#include "model/checkpoint_config.h"

namespace snugfit {

std::optional<BuiltModel> build_architecture(const Model& checkpoint,
                                             const std::vector<ShapeOption>& shapes) {
  return fastconformer::build(checkpoint, shapes);
}

void refuse_without_graph(const Model& checkpoint) {
  if (fastconformer::read_config(checkpoint))
    fail("runs only once it is built, so write it as .onnx, .mlpackage or .mnn");
  const Json type = config_beside(checkpoint).value("model_type", Json());
  const bool may_be_linear_layers =
      !type.is_string() && std::ranges::all_of(checkpoint.constants, [](const Constant& constant) {
        return constant.values.rank() <= 2;
      });
  fail(
      "holds {} and no graph.{}\nsnugfit builds the graphs of Parakeet CTC and of Cohere "
      "Transcribe's encoder from their configs. Export any other model to ONNX with {}, or in "
      "Python call snugfit.convert(module, output, example_inputs=...).",
      type.is_string() ? fmt::format("the weights of a {} model", json_text(type)) : "weights",
      may_be_linear_layers
          ? " If they are a stack of linear layers, name its activation with --mlp."
          : "",
      type.is_string() ? "\"optimum-cli export onnx\" or torch.onnx.export" : "torch.onnx.export");
}

}  // namespace snugfit
