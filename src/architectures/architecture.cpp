#include "architectures/architecture.h"

#include <algorithm>
#include <array>

#include "architectures/fastconformer/fastconformer.h"
#include "architectures/whisper/whisper.h"
#include "base/json.h"
#include "base/text.h"
#include "model/checkpoint_config.h"

namespace snugfit {
namespace {

struct Architecture {
  /// Where a config names it, as a JSON pointer, and a glob of that name.
  const char* key;
  const char* name;
  BuiltModel (*build)(const Model& checkpoint, const Json& config, const BuildRequest& request);
};

/// The first row that matches wins.
constexpr auto kArchitectures = std::to_array<Architecture>({
    {"/model_type", "cohere_asr", fastconformer::build_cohere},
    {"/model_type", "parakeet_ctc", fastconformer::build_parakeet},
    {"/model_type", "parakeet_rnnt", fastconformer::build_parakeet},
    {"/model_type", "parakeet_tdt", fastconformer::build_parakeet},
    {"/model_type", "whisper", whisper::build},
    {"/encoder/_target_", "*.ConformerEncoder", fastconformer::build_parakeet},
});

const Architecture* architecture_of(const Json& config) {
  for (const Architecture& architecture : kArchitectures) {
    const Json::json_pointer key(architecture.key);
    if (config.contains(key) && config[key].is_string() &&
        matches_glob(architecture.name, config[key].get<std::string>()))
      return &architecture;
  }
  return nullptr;
}

/// The config within a checkpoint, if that names an architecture, or else the one beside it.
Json config_of(const Model& checkpoint) {
  if (const auto own = checkpoint.metadata.find("config");
      own != checkpoint.metadata.end() && Json::accept(own->second)) {
    Json config = parse_json(own->second);
    if (architecture_of(config) != nullptr) return config;
  }
  return config_beside(checkpoint);
}

}  // namespace

std::optional<BuiltModel> build_architecture(const Model& checkpoint, const BuildRequest& request) {
  const Json config = config_of(checkpoint);
  const Architecture* architecture = architecture_of(config);
  if (architecture == nullptr) return std::nullopt;
  return reading_json("its config",
                      [&] { return architecture->build(checkpoint, config, request); });
}

void refuse_without_graph(const Model& checkpoint) {
  const Json config = config_of(checkpoint);
  if (architecture_of(config) != nullptr)
    fail("runs only once it is built, so write it as .onnx, .mlpackage or .mnn");
  const Json type = config.value("model_type", Json());
  const bool may_be_linear_layers =
      !type.is_string() && std::ranges::all_of(checkpoint.constants, [](const Constant& constant) {
        return constant.values.rank() <= 2;
      });
  fail(
      "holds {} and no graph.{}\nsnugfit builds the graphs of Parakeet, Whisper and Cohere "
      "Transcribe from their configs. Export any other model to ONNX with {}, or in "
      "Python call snugfit.convert(module, output, example_inputs=...).",
      type.is_string() ? fmt::format("the weights of a {} model", json_text(type)) : "weights",
      may_be_linear_layers
          ? " If they are a stack of linear layers, name its activation with --mlp."
          : "",
      type.is_string() ? "\"optimum-cli export onnx\" or torch.onnx.export" : "torch.onnx.export");
}

}  // namespace snugfit
