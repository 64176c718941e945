#include "formats/onnx/onnx.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/error.h"
#include "codec/grid/bounded_pairs.h"
#include "codec/rotation.h"
#include "codec/scheme_names.h"
#include "codec/transcode.h"
#include "codec/weight_codes.h"
#include "formats/onnx/decoding_record.h"
#include "formats/onnx/file.h"
#include "formats/onnx/libonnx.h"
#include "formats/onnx/open_sizes.h"
#include "formats/onnx/versions.h"
#include "graph/float_activations.h"
#include "graph/passes/dequantize.h"
#include "graph/passes/merge_tied_tables.h"
#include "graph/passes/passes.h"
#include "graph/passes/raise_opset.h"
#include "model/graph_model.h"

namespace snugfit::onnx_format {
namespace {

/// In the metadata of a graph that was read from a file with other ops than the usual ones, until
/// it is written.
constexpr const char* kRoundRowsKey = "snugfit.round_rows";
constexpr const char* kStandardOpsKey = "snugfit.standard_ops";
constexpr const char* kWeightOnlyKey = "snugfit.weight_only";

/// What an earlier job chose for the weights' layers, and later ones keep.
struct KeptChoices {
  Ops ops = Ops::Guarded;
  std::set<std::string> exact_inputs;
};

KeptChoices take_choices(Graph& graph) {
  KeptChoices choices{.exact_inputs = take_float_activations(graph)};
  if (graph.metadata.erase(kRoundRowsKey) > 0) choices.ops = Ops::Fastest;
  if (graph.metadata.erase(kWeightOnlyKey) > 0) choices.ops = Ops::WeightOnly;
  if (graph.metadata.erase(kStandardOpsKey) > 0) choices.ops = Ops::Standard;
  return choices;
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
    take_choices(graph);
    return graph;
  }
  Graph runnable() const override { return written_; }

  PackedWeights packed;

 private:
  Graph written_;
};

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& /*settings*/) {
  ReadFile file = read_file(path);
  Graph plain = file.graph;
  StoredWeights stored = remove_decoding_nodes(plain);
  std::map<std::string, std::vector<std::string>> aliases;
  if (stored.packed.empty()) {
    merge_equal_constants(plain, &aliases);
    merge_tied_tables(plain, aliases);
  }
  const std::map<std::string, int64_t> float_bytes = store_fake_quantized_codes(plain);
  if (stored.ops == Ops::Fastest) plain.metadata[kRoundRowsKey];
  if (stored.ops == Ops::Standard) plain.metadata[kStandardOpsKey];
  if (stored.ops == Ops::WeightOnly) plain.metadata[kWeightOnlyKey];
  set_float_activations(plain, stored.exact_inputs);

  auto model =
      std::make_shared<OnnxModel>(std::move(plain), std::move(file.graph), file.ir_version);
  model->files = std::move(file.data_files);
  model->warnings = std::move(file.warnings);
  std::ranges::move(unread_input_warnings(model->graph()), std::back_inserter(model->warnings));
  for (Constant& constant : model->constants) {
    if (auto names = aliases.extract(constant.name)) constant.aliases = std::move(names.mapped());
    if (const auto bytes = float_bytes.find(constant.name); bytes != float_bytes.end())
      constant.stored_bytes = bytes->second;
    const auto found = stored.packed.find(constant.name);
    if (found == stored.packed.end()) continue;
    const Scheme& scheme = found->second.encoding().scheme;
    constant.compression = {format_as(scheme), scheme.information_bits(),
                            stored.parts.at(constant.name)};
    constant.stored_bytes = size_of_parts(*constant.compression);
  }
  model->packed = std::move(stored.packed);
  return model;
}

Capabilities declared_capabilities(const std::shared_ptr<const WeightForms>& forms) {
  const auto stays_compressed = [forms](const Constant& weight, const Encoding& encoding) {
    return forms->stays_compressed(weight.name, encoding);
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
  OnnxWriter(std::shared_ptr<const OnnxModel> model, std::shared_ptr<const WeightForms> forms)
      : Writer(declared_capabilities(forms)), model_(std::move(model)), forms_(std::move(forms)) {}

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
    const auto encoding_of = [&](const Scheme& fitted) {
      const bool halves = (dtype == DType::Float16 || fitted.grouping == Grouping::Block) &&
                          magnitudes.suit_float16_scales();
      return Encoding{fitted, layout, halves ? DType::Float16 : DType::Float32, dtype,
                      capabilities.form_of(scheme).table_form};
    };
    // If the block does not divide the inputs, the one in its place should be one for the kernel.
    if (scheme.grouping == Grouping::Block && layout.inputs() % scheme.group_size != 0)
      if (Encoding encoding = encoding_of(fit_groups(scheme, layout, is_kernel_block));
          forms_->has_form(weight.name, encoding, Form::BlockProduct))
        return encoding;
    Encoding encoding = encoding_of(fit_groups(scheme, layout));
    const std::optional<WeightCodes> codes = codes_of(weight.values);
    if (codes && codes->bits <= 8 && scheme_of(*codes, layout)) {
      encoding.is_rotated = codes->is_rotated() && can_rotate(encoding);
      return encoding;
    }
    encoding.is_rotated = forms_->should_rotate(weight.name, encoding) &&
                          magnitudes.peak < largest_finite(dtype) / kRotationBlock;
    if (could_bound_pairs(weight, encoding)) {
      encoding.table_form = TableForm::BoundedPairs;
      encoding.table_type = DType::Float32;  // the bound needs scales that are not subnormal
    }
    return encoding;
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    Graph graph = graph_for(assignments);
    PackedWeights packed;
    std::vector<EntryGroup> groups;
    for (size_t i = 0; i < assignments.size(); ++i) {
      const Constant& constant = model_->constants[i];
      const Assignment& assignment = assignments[i];
      draft.constant_bytes.push_back(constant.values.size_bytes());
      std::function<std::vector<Bytes>()> produce;
      if (assignment.action == Action::Encode) {
        const PackedWeight& weight =
            packed.emplace(constant.name, packed_for(constant, assignment.encoding)).first->second;
        produce = [&assignment, weight] { return weight.pack(assignment.encode()); };
      } else if (assignment.action == Action::Cast &&
                 assignment.values.dtype() != constant.values.dtype()) {
        packed.emplace(constant.name, PackedWeight({kFloat16, constant.weight_layout(),
                                                    DType::Float16, constant.values.dtype()}));
        produce = [&assignment] { return std::vector{assignment.values.bytes()}; };
      } else if (assignment.action == Action::Keep && is_other_tools(constant)) {
        draft.constant_bytes.back() = size_of_parts(*constant.compression);
        continue;
      } else if (assignment.action == Action::Keep && constant.compression) {
        packed.emplace(constant.name, model_->packed.at(constant.name));
        produce = [&constant] { return part_bytes(constant.compression->parts); };
      } else {
        if (assignment.action == Action::Cast)
          graph.constants.at(constant.name) = assignment.values;
        continue;
      }
      groups.push_back({i, packed.at(constant.name).entries(), constant.values.count(), produce});
      draft.constant_bytes.back() = 0;
      for (Entry& entry : groups.back().entries) {
        entry.name = constant.name + entry.name;
        draft.constant_bytes.back() += entry.size_bytes();
      }
    }
    if (is_large(packed)) declare_sizes(graph);
    if (!packed.empty()) raise_opset(graph, {.infer_types = infer_types});
    add_decoding_nodes(graph, packed, *forms_);
    draft.minimum_os = opset_version(graph);
    draft.minimum_runtime = minimum_runtime(graph, ir_version_of(graph));
    lay_out_file(graph, std::move(groups), draft);
    return draft;
  }

 private:
  /// In a small model, the declarations would be a large part of the file.
  static bool is_large(const PackedWeights& weights) {
    constexpr int64_t kManyWeights = 1 << 22;
    int64_t count = 0;
    for (const auto& [name, weight] : weights) count += weight.encoding().layout.count();
    return count >= kManyWeights;
  }

  void declare_sizes(Graph& graph) const {
    std::call_once(sized_once_, [&] { sized_types_ = types_with_named_sizes(model_->graph()); });
    graph.types.insert(sized_types_.begin(), sized_types_.end());
  }

  bool could_bound_pairs(const Constant& weight, const Encoding& encoding) const {
    return encoding.scheme == kInt8 &&
           forms_->has_form(weight.name, encoding, Form::IntegerProduct);
  }

  PackedWeight packed_for(const Constant& weight, Encoding encoding) const {
    if (could_bound_pairs(weight, encoding) && keeps_bounded_pairs(weight.values, encoding))
      encoding.table_form = TableForm::BoundedPairs;
    return PackedWeight(encoding, forms_->storage_for(weight.name, encoding));
  }

  bool is_other_tools(const Constant& constant) const {
    return constant.compression && !model_->packed.contains(constant.name);
  }

  /// Another tool's weight that gets new values loses its quantized ops.
  Graph graph_for(const std::vector<Assignment>& assignments) const {
    Graph graph = model_->graph();
    take_choices(graph);
    std::set<std::string> replaced;
    for (size_t i = 0; i < assignments.size(); ++i)
      if (assignments[i].action != Action::Keep && is_other_tools(model_->constants[i]))
        replaced.insert(model_->constants[i].name);
    if (!replaced.empty()) dequantize(graph, &replaced);
    return graph;
  }

  std::shared_ptr<const OnnxModel> model_;
  std::shared_ptr<const WeightForms> forms_;
  mutable std::once_flag lifted_once_;
  mutable std::map<std::string, Tensor> lifted_;
  mutable std::once_flag sized_once_;
  mutable decltype(Graph::types) sized_types_;
};

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings) {
  const auto own = std::static_pointer_cast<const OnnxModel>(std::move(model));
  Graph graph = own->graph();
  KeptChoices choices = take_choices(graph);
  if (settings.round_rows && choices.ops == Ops::Guarded) choices.ops = Ops::Fastest;
  if (settings.weight_only) choices.ops = std::max(choices.ops, Ops::WeightOnly);
  if (settings.standard_ops) choices.ops = Ops::Standard;
  return std::make_unique<OnnxWriter>(
      own,
      std::make_shared<WeightForms>(own->lift(), choices.ops, std::move(choices.exact_inputs)));
}

std::shared_ptr<Model> lower(Graph graph, const FormatSettings& /*settings*/,
                             const GraphTools& /*tools*/) {
  // Any runtime infers the types of standard ops again; in the file they would only take room.
  const std::set<std::string> outputs(graph.main.outputs.begin(), graph.main.outputs.end());
  for (const Node& node : graph.main.nodes)
    for (const std::string& name : node.outputs)
      if (node.domain.empty() && !outputs.contains(name)) graph.types.erase(name);
  return std::make_shared<OnnxModel>(graph, graph, ir_version_of(graph));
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
          .options = {"round_rows", "standard_ops", "weight_only"},
          .rounds_activations = true};
}

}  // namespace snugfit::onnx_format
