#include "formats/onnx/onnx.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/error.h"
#include "codec/scheme_names.h"
#include "formats/onnx/decoding_nodes.h"
#include "formats/onnx/file.h"
#include "formats/onnx/libonnx.h"
#include "formats/onnx/versions.h"
#include "graph/op_kinds.h"
#include "graph/passes/dequantize.h"
#include "graph/passes/passes.h"
#include "graph/passes/raise_opset.h"
#include "model/graph_model.h"

namespace snugfit::onnx_format {
namespace {

/// In the metadata of a graph that was read from a file with --standard-ops, until it is written.
constexpr const char* kStandardOpsKey = "snugfit.standard_ops";

bool uses_runtime_ops(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.domain == kRuntimeDomain; });
}

Version opset_version(const Graph& graph) {
  const char* others = uses_runtime_ops(graph) ? " and ONNX Runtime's ops" : "";
  return {static_cast<int>(graph.opset()), fmt::format("opset {}{}", graph.opset(), others)};
}

/// Its graph has plain constants. Compressed weights are taken out of their decoding nodes on
/// reading and put back on writing, so that everything between sees an ordinary model.
class OnnxModel final : public GraphModel {
 public:
  OnnxModel(Graph plain, Graph written, int64_t ir_version)
      : GraphModel(std::move(plain)), written_(std::move(written)) {
    format = "onnx";
    minimum_os = opset_version(written_);
    minimum_runtime = onnx_format::minimum_runtime(written_, ir_version);
  }

  Graph lift() const override {
    Graph graph = GraphModel::lift();
    graph.metadata.erase(kStandardOpsKey);
    return graph;
  }
  Graph runnable() const override { return written_; }

  Encodings encodings;
  bool keeps_standard_ops = false;

 private:
  Graph written_;
};

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& /*settings*/) {
  ReadFile file = read_file(path);
  Graph plain = file.graph;
  const std::map<std::string, Decoded> compressed = remove_decoding_nodes(plain);
  std::map<std::string, std::vector<std::string>> aliases;
  if (compressed.empty()) merge_equal_constants(plain, &aliases);
  const std::map<std::string, int64_t> float_bytes = store_fake_quantized_codes(plain);
  const auto suits_kernel = [](const auto& entry) {
    return PackedWeight(entry.second.encoding).kernel_block() > 0;
  };
  if (std::ranges::any_of(compressed, suits_kernel) && !uses_runtime_ops(file.graph))
    plain.metadata[kStandardOpsKey];

  auto model =
      std::make_shared<OnnxModel>(std::move(plain), std::move(file.graph), file.ir_version);
  model->files = std::move(file.data_files);
  model->warnings = std::move(file.warnings);
  std::ranges::move(unread_input_warnings(model->graph()), std::back_inserter(model->warnings));
  for (Constant& constant : model->constants) {
    if (auto names = aliases.extract(constant.name)) constant.aliases = std::move(names.mapped());
    if (const auto bytes = float_bytes.find(constant.name); bytes != float_bytes.end())
      constant.stored_bytes = bytes->second;
    const auto found = compressed.find(constant.name);
    if (found == compressed.end()) continue;
    const auto& [encoding, parts] = found->second;
    model->encodings[constant.name] = encoding;
    constant.compression = {format_as(encoding.scheme), encoding.scheme.information_bits(), parts};
    constant.stored_bytes = size_of_parts(*constant.compression);
  }
  return model;
}

/// ONNX Runtime expands every other weight to floats when it loads the model.
Capabilities declared_capabilities(bool standard_ops) {
  const auto stays_compressed = [=](const Constant& weight, const Encoding& encoding) {
    const PackedWeight packed(encoding);
    if (weight.role == Role::Table) return packed.has_whole_byte_rows();
    return weight.role == Role::Product && !standard_ops && packed.kernel_block() > 0 &&
           encoding.table_type == encoding.decoded_type;
  };
  Capabilities declared{{{Codes::None}}};
  for (const Codes codes : {Codes::Integers, Codes::Indices, Codes::Trits})
    declared.forms.push_back({.codes = codes,
                              .table_form = TableForm::SignedScales,
                              .stays_compressed = stays_compressed});
  return declared;
}

class OnnxWriter final : public Writer {
 public:
  OnnxWriter(std::shared_ptr<const OnnxModel> model, bool standard_ops)
      : Writer(declared_capabilities(standard_ops)),
        model_(std::move(model)),
        standard_ops_(standard_ops) {}

  std::string obstacle(const Constant& weight, const Scheme& /*scheme*/) const override {
    if (!is_other_tools(weight)) return {};
    std::call_once(lifted_once_, [&] { lifted_ = model_->lift().constants; });
    const auto found = lifted_.find(weight.name);
    return found != lifted_.end() && is_float(found->second.dtype())
               ? ""
               : "ops read its codes in several ways, so it stays as it is";
  }

  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& magnitudes) const override {
    const Layout& layout = weight.weight_layout();
    const DType dtype = weight.values.dtype();
    const TableForm table_form = capabilities.form_of(scheme).table_form;
    if (weight.role == Role::Product && scheme.grouping == Grouping::Block && !standard_ops_ &&
        (dtype == DType::Float32 || dtype == DType::Float16)) {
      // MatMulNBits wants scales of the weight's type, and a fallback should be a block that it
      // takes.
      const Scheme blocks = layout.inputs() % scheme.group_size == 0
                                ? scheme
                                : fit_groups(scheme, layout, is_kernel_block);
      const Encoding encoding{blocks, layout, dtype, dtype, table_form};
      if (PackedWeight(encoding).kernel_block() > 0) return encoding;
    }
    const Scheme fitted = fit_groups(scheme, layout);
    const bool halves = (dtype == DType::Float16 || fitted.grouping == Grouping::Block) &&
                        magnitudes.suit_float16_scales();
    return {fitted, layout, halves ? DType::Float16 : DType::Float32, dtype, table_form};
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    Graph graph = graph_for(assignments);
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
        encodings[constant.name] = {kFloat16, constant.weight_layout(), DType::Float16,
                                    constant.values.dtype()};
        produce = [&assignment] { return std::vector{assignment.values.bytes()}; };
      } else if (assignment.action == Action::Keep && is_other_tools(constant)) {
        draft.constant_bytes.back() = size_of_parts(*constant.compression);
        continue;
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
    if (!encodings.empty()) raise_opset(graph, {.infer_types = infer_types});
    add_decoding_nodes(graph, encodings, standard_ops_);
    draft.minimum_os = opset_version(graph);
    draft.minimum_runtime = minimum_runtime(graph, ir_version_of(graph));
    lay_out_file(graph, std::move(groups), draft);
    return draft;
  }

 private:
  bool is_other_tools(const Constant& constant) const {
    return constant.compression && !model_->encodings.contains(constant.name);
  }

  /// Another tool's weight that gets new values loses its quantized ops.
  Graph graph_for(const std::vector<Assignment>& assignments) const {
    Graph graph = model_->graph();
    graph.metadata.erase(kStandardOpsKey);
    std::set<std::string> replaced;
    for (size_t i = 0; i < assignments.size(); ++i)
      if (assignments[i].action != Action::Keep && is_other_tools(model_->constants[i]))
        replaced.insert(model_->constants[i].name);
    if (!replaced.empty()) dequantize(graph, &replaced);
    return graph;
  }

  std::shared_ptr<const OnnxModel> model_;
  bool standard_ops_;
  mutable std::once_flag lifted_once_;
  mutable std::map<std::string, Tensor> lifted_;
};

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings) {
  const auto own = std::static_pointer_cast<const OnnxModel>(std::move(model));
  return std::make_unique<OnnxWriter>(own, settings.standard_ops || own->keeps_standard_ops);
}

std::shared_ptr<Model> lower(Graph graph, const FormatSettings& /*settings*/,
                             const GraphTools& /*tools*/) {
  // Any runtime infers the types of standard ops again; in the file they would only take room.
  const std::set<std::string> outputs(graph.main.outputs.begin(), graph.main.outputs.end());
  for (const Node& node : graph.main.nodes)
    for (const std::string& name : node.outputs)
      if (node.domain.empty() && !outputs.contains(name)) graph.types.erase(name);
  auto model = std::make_shared<OnnxModel>(graph, graph, ir_version_of(graph));
  model->keeps_standard_ops = graph.metadata.contains(kStandardOpsKey);
  return model;
}

}  // namespace

Format format() {
  return {.name = "onnx",
          .extensions = {".onnx"},
          .recognizes = recognizes,
          .read = read,
          .writer = writer,
          .has_graph = true,
          .lowering = {lower},
          .options = {"standard_ops"}};
}

}  // namespace snugfit::onnx_format
