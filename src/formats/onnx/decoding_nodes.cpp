#include "formats/onnx/decoding_nodes.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "formats/onnx/decoding_record.h"
#include "formats/onnx/folding_gates.h"
#include "formats/onnx/kernel_nodes.h"

namespace snugfit::onnx_format {
namespace {

bool can_read(Form form, const PackedWeight& packed) {
  const Storage& storage = packed.storage();
  if (form == Form::BlockProduct) return !storage.is_signed;
  if (form == Form::IntegerProduct || form == Form::IntegerLstm)
    return !storage.is_signed || packed.encoding().table_form == TableForm::BoundedPairs;
  return form != Form::DecodedRows || !storage.by_columns;
}

class Rewriter {
 public:
  Rewriter(Graph& graph, const PackedWeights& weights, const WeightForms& forms)
      : graph_(graph), weights_(weights), forms_(forms) {}

  void run() {
    replace_layers();
    remove_unread_paths();
    decode_what_is_still_read();
    record_decoding(graph_, weights_, forms_, replaced_);
  }

 private:
  void mark(std::vector<Node>& nodes) {
    for (Node& node : nodes) node.name = fmt::format("{}{}", kDecodingPrefix, ++node_count_);
  }

  Form form_of(const std::optional<GraphLayer>& layer) const {
    const auto found = layer ? weights_.find(layer->weight.name) : weights_.end();
    if (!layer || found == weights_.end()) return Form::Floats;
    const Form form = forms_.form_of(*layer, found->second.encoding());
    // A weight that keeps the storage of an earlier file may not suit the form.
    return can_read(form, found->second) ? form : Form::Floats;
  }

  WeightDecoder decoder(const std::string& weight, GraphBuilder& builder) const {
    return {weight, weights_.at(weight), builder};
  }

  /// Returns the layers that it has added nodes for. An LSTM has two.
  std::vector<GraphLayer> replace(const Node& node, const GraphIndex& index, KernelNodes& kernels,
                                  GraphBuilder& builder) const {
    const auto layer = layer_of(node, node.is("Gather") ? 0 : 1, graph_, index);
    const Form form = form_of(layer);
    if (!layer || form == Form::Floats || form == Form::DecodedEachRun) return {};
    WeightDecoder weight = decoder(layer->weight.name, builder);
    if (form == Form::IntegerLstm) {
      const auto state_layer = layer_of(node, 2, graph_, index);
      if (!state_layer || form_of(state_layer) != form) return {};
      WeightDecoder state_weight = decoder(state_layer->weight.name, builder);
      if (weight.packed().has_signed_codes() != state_weight.packed().has_signed_codes()) return {};
      KernelNodes::lstm(node, weight, state_weight, builder);
      return {*layer, *state_layer};
    }
    if (form == Form::DecodedRows) {
      const std::string rows = weight.look_up(layer->input());
      if (compute_type(*layer) != layer->weight.values.dtype())
        builder.cast(rows, compute_type(*layer));
    } else {
      kernels.multiply(*layer, form, weight, builder);
    }
    builder.name_last_output(node.output());
    return {*layer};
  }

  void replace_layers() {
    const GraphIndex index(graph_);
    int64_t unpacked = 0;
    for (const auto& [name, packed] : weights_)
      if (packed.encoding().scheme.bits < 8 &&
          forms_.has_form(name, packed.encoding(), Form::IntegerProduct))
        unpacked += count_of(name);
    FoldingGates gates(unpacked);
    GraphBuilder gate_builder(graph_);
    gate_builder.prefix = "gate";
    KernelNodes kernels(graph_, forms_.ops(),
                        [&](int64_t weights) { return gates.next(weights, gate_builder); });
    rewrite_nodes(graph_, [&](const Node& node, GraphBuilder& builder) {
      builder.prefix = "decode";
      const std::vector<GraphLayer> layers = replace(node, index, kernels, builder);
      if (layers.empty()) return false;
      mark(builder.nodes);
      ReplacedNode& replaced = replaced_.emplace_back(ReplacedNode{node});
      for (const GraphLayer& layer : layers) {
        replaced.node.inputs[layer.operand] = layer.weight.name;
        for (const Node* step : layer.weight.path) {
          replaced.paths[layer.operand].push_back(*step);
          path_values_.insert(step->output());
        }
      }
      return true;
    });
    put_first(gate_builder.nodes);
  }

  void put_first(std::vector<Node>& nodes) {
    mark(nodes);
    graph_.main.nodes.insert(graph_.main.nodes.begin(), nodes.begin(), nodes.end());
  }

  /// The casts and transposes through which only replaced layers read their weights.
  void remove_unread_paths() {
    for (bool removed = !path_values_.empty(); removed;) {
      const GraphIndex index(graph_);
      removed = rewrite_nodes(graph_, [&](const Node& node, GraphBuilder&) {
        return path_values_.contains(node.output()) && index.users(node.output()).empty() &&
               !index.is_output(node.output());
      });
    }
  }

  void decode_what_is_still_read() {
    const GraphIndex index(graph_);
    GraphBuilder builder(graph_);
    builder.prefix = "decode";
    std::vector<std::string> expanded;
    int64_t expanded_weights = 0;
    for (const auto& [name, packed] : weights_) {
      if (index.users(name).empty() && !index.is_output(name)) continue;
      if (forms_.has_form(name, packed.encoding(), Form::DecodedEachRun)) {
        decoder(name, builder).dequantize();
        builder.name_last_output(name);
      } else {
        expanded.push_back(name);
        if (!packed.encoding().scheme.is_float()) expanded_weights += count_of(name);
      }
    }
    FoldingGates gates(forms_.ops() == Ops::Standard ? 0 : expanded_weights);
    std::ranges::stable_sort(expanded, std::greater(), [&](auto& name) { return count_of(name); });
    for (const std::string& name : expanded) {
      const bool waits = !weights_.at(name).encoding().scheme.is_float();
      decoder(name, builder).expand(waits ? gates.next(count_of(name), builder) : "");
      builder.name_last_output(name);
    }
    for (const auto& [name, packed] : weights_) graph_.constants.erase(name);
    // ONNX Runtime runs a node that comes first in the file last, just before its reader. So only
    // one weight at a time is in floats.
    put_first(builder.nodes);
  }

  int64_t count_of(const std::string& weight) const {
    return weights_.at(weight).encoding().layout.count();
  }

  Graph& graph_;
  const PackedWeights& weights_;
  const WeightForms& forms_;
  std::vector<ReplacedNode> replaced_;
  std::unordered_set<std::string> path_values_;
  int64_t node_count_ = 0;
};

}  // namespace

void add_decoding_nodes(Graph& graph, const PackedWeights& weights, const WeightForms& forms) {
  if (weights.empty()) return;
  GraphBuilder names(graph);
  for (const auto& [name, packed] : weights)
    for (const Entry& part : packed.entries())
      if (names.fresh(name + part.name) != name + part.name)
        fail(
            "has a value named \"{}{}\", which a part of the compressed \"{}\" needs; leave that "
            "weight as it is with --set",
            name, part.name, name);
  Rewriter(graph, weights, forms).run();
}

}  // namespace snugfit::onnx_format
