#include "formats/onnx/onnx.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/onnx/decoding_nodes.h"
#include "formats/onnx/file.h"
#include "graph/passes/passes.h"
#include "model/graph_model.h"

namespace snugfit::onnx_format {
namespace {

std::string opset_text(const Graph& graph) {
  std::string text = fmt::format("opset {}", graph.opset());
  return graph.opsets.contains("com.microsoft") ? text + " and ONNX Runtime's ops" : text;
}

/// Its graph has plain constants. Compressed weights are taken out of their decoding nodes on
/// reading and put back on writing, so that everything between sees an ordinary model.
class OnnxModel final : public GraphModel {
 public:
  OnnxModel(Graph plain, Graph written)
      : GraphModel(std::move(plain)), written_(std::move(written)) {
    format = "onnx";
    minimum_os = opset_text(written_);
  }

  Graph runnable() const override { return written_; }

  Encodings encodings;

 private:
  Graph written_;
};

std::shared_ptr<Model> read(const fs::path& path, const Options& /*options*/) {
  ReadFile file = read_file(path);
  Graph plain = file.graph;
  const std::map<std::string, Decoded> compressed = remove_decoding_nodes(plain);
  std::map<std::string, std::vector<std::string>> aliases;
  if (compressed.empty()) merge_equal_constants(plain, &aliases);

  auto model = std::make_shared<OnnxModel>(std::move(plain), std::move(file.graph));
  model->files = std::move(file.data_files);
  model->warnings = std::move(file.warnings);
  std::ranges::move(unread_input_warnings(model->graph()), std::back_inserter(model->warnings));
  for (Constant& constant : model->constants) {
    if (auto names = aliases.extract(constant.name)) constant.aliases = std::move(names.mapped());
    const auto found = compressed.find(constant.name);
    if (found == compressed.end()) continue;
    const auto& [encoding, parts] = found->second;
    model->encodings[constant.name] = encoding;
    constant.compression = {format_as(encoding.scheme), encoding.scheme.information_bits(), parts};
    constant.stored_bytes = 0;
    for (const NamedTensor& part : parts) constant.stored_bytes += part.tensor.size_bytes();
  }
  return model;
}

class OnnxWriter final : public Writer {
 public:
  OnnxWriter(std::shared_ptr<const OnnxModel> model, const Options& options)
      : model_(std::move(model)), standard_ops_(options.standard_ops) {
    if (!options.target.empty())
      fail("--target does not apply to ONNX, whose opset snugfit never raises");
  }

  void require_storable(const Scheme& /*scheme*/) const override {}

  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& magnitudes) const override {
    const Layout& layout = weight.weight_layout();
    const DType dtype = weight.values.dtype();
    if (weight.role == Role::Product && scheme.grouping == Grouping::Block && !standard_ops_ &&
        (dtype == DType::Float32 || dtype == DType::Float16)) {
      // MatMulNBits wants scales of the weight's type, and a fallback should be a block that it
      // takes.
      const Scheme blocks = layout.inputs() % scheme.group_size == 0
                                ? scheme
                                : fit_groups(scheme, layout, is_kernel_block);
      const Encoding encoding{blocks, layout, dtype, dtype, /*signed_scales=*/true};
      if (PackedWeight(encoding).kernel_block() > 0) return encoding;
    }
    const Scheme fitted = fit_groups(scheme, layout);
    const bool halves = dtype == DType::Float16 ||
                        (fitted.grouping == Grouping::Block && magnitudes.suit_float16_scales());
    return {fitted, layout, halves ? DType::Float16 : DType::Float32, dtype,
            /*signed_scales=*/true};
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    Graph graph = model_->graph();
    Encodings encodings;
    std::vector<EntryGroup> groups;
    for (size_t i = 0; i < assignments.size(); ++i) {
      const Constant& constant = model_->constants[i];
      const Assignment& assignment = assignments[i];
      draft.constant_bytes.push_back(constant.values.size_bytes());
      std::function<std::vector<Bytes>()> produce;
      if (assignment.action == Action::Encode) {
        encodings[constant.name] = assignment.encoding;
        produce = [&assignment] {
          return PackedWeight(assignment.encoding).pack(assignment.encode());
        };
      } else if (assignment.action == Action::Cast &&
                 assignment.values.dtype() != constant.values.dtype()) {
        encodings[constant.name] = {Scheme{Method::Float, 16}, constant.weight_layout(),
                                    DType::Float16, constant.values.dtype()};
        produce = [&assignment] { return std::vector{assignment.values.bytes()}; };
      } else if (assignment.action == Action::Keep && constant.compression) {
        encodings[constant.name] = model_->encodings.at(constant.name);
        produce = [&constant] { return part_bytes(constant.compression->parts); };
      } else {
        if (assignment.action == Action::Cast)
          graph.constants.at(constant.name) = assignment.values;
        continue;
      }
      groups.push_back(
          {i, stored_parts(encodings[constant.name]), constant.values.count(), produce});
      draft.constant_bytes.back() = 0;
      for (Entry& entry : groups.back().entries) {
        entry.name = constant.name + entry.name;
        draft.constant_bytes.back() += entry.size_bytes();
      }
    }
    add_decoding_nodes(graph, encodings, standard_ops_);
    draft.minimum_os = opset_text(graph);
    lay_out_file(graph, std::move(groups), draft);
    return draft;
  }

 private:
  std::shared_ptr<const OnnxModel> model_;
  bool standard_ops_;
};

std::unique_ptr<Writer> writer(ModelPtr model, const Options& options) {
  return std::make_unique<OnnxWriter>(std::static_pointer_cast<const OnnxModel>(std::move(model)),
                                      options);
}

std::shared_ptr<Model> lower(Graph graph, const Options& /*options*/, const GraphTools& /*tools*/) {
  // Any runtime infers the types of standard ops again; in the file they would only take room.
  const std::set<std::string> outputs(graph.main.outputs.begin(), graph.main.outputs.end());
  for (const Node& node : graph.main.nodes)
    for (const std::string& name : node.outputs)
      if (node.domain.empty() && !outputs.contains(name)) graph.types.erase(name);
  return std::make_shared<OnnxModel>(graph, graph);
}

}  // namespace

Format format() {
  return {.name = "onnx",
          .extensions = {".onnx"},
          .recognizes = recognizes,
          .read = read,
          .writer = writer,
          .has_graph = true,
          .lowering = {lower}};
}

}  // namespace snugfit::onnx_format
