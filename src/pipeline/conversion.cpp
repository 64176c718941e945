#include "pipeline/conversion.h"

#include <algorithm>

#include "architectures/mlp.h"
#include "base/error.h"
#include "base/text.h"
#include "codec/weight_codes.h"
#include "data/carry.h"
#include "engine/runner.h"
#include "formats/coreml/functions.h"
#include "formats/formats.h"
#include "formats/onnx/versions.h"
#include "graph/passes/dequantize.h"
#include "graph/passes/expand_einsum.h"
#include "graph/passes/fit_int32.h"
#include "graph/passes/passes.h"
#include "graph/passes/raise_opset.h"
#include "graph/passes/retype_as_float32.h"
#include "graph/passes/settle_sizes.h"
#include "graph/passes/split_scaled_quotients.h"
#include "model/graph_model.h"
#include "model/numbered_names.h"
#include "pipeline/precision.h"

namespace snugfit {
namespace {

void copy_origin(const Model& source, Model& model) {
  model.format = source.format;
  model.path = source.path;
  model.files = source.files;
  model.warnings = source.warnings;
}

/// For running only. Its constants are the source's, as they are stored.
ModelPtr wrapped(Graph graph, const Model& source) {
  auto model = std::make_shared<GraphModel>(std::move(graph));
  copy_origin(source, *model);
  model->constants = source.constants;
  return model;
}

/// No pass may rewrite an op by a meaning that a newer opset could have changed.
bool may_simplify(const Graph& graph, const WriteRequest& request) {
  return request.simplifies && onnx_format::has_known_opset(graph);
}

void simplify_or_infer(Graph& graph, const WriteRequest& request) {
  if (may_simplify(graph, request))
    simplify(graph, graph_tools());
  else
    infer_types_anew(graph, graph_tools());
}

/// Definitions may use ops that have definitions themselves.
void expand_unsupported(Graph& graph, const Lowering& lowering, const WriteRequest& request) {
  const auto wanted = [&](const Node& node) { return !lowering.supports(node); };
  const auto expand = [&] {
    return (wanted({"Einsum"}) && expand_einsum(graph)) ||
           graph_tools().expand_definitions(graph, wanted);
  };
  for (int depth = 0; depth < 8 && expand(); ++depth) simplify_or_infer(graph, request);
}

/// Of the source, with a mark on each weight that it stores as fp16 and computes with as fp32.
Graph source_graph(const Model& source, const Lowering& lowering) {
  const auto* own = lowering.keeps_ops() ? dynamic_cast<const GraphModel*>(&source) : nullptr;
  Graph graph = own != nullptr ? own->graph() : source.lift();
  for (const Constant& constant : source.constants) {
    const auto found = graph.constants.find(constant.name);
    if (found != graph.constants.end() && constant.encoding_label() == "float16" &&
        constant.compression)
      found->second =
          with_codes(found->second, [values = found->second] { return float16_codes(values); });
  }
  return graph;
}

/// The reasons why a graph cannot be lowered, which the user gets all at once.
class Refusals {
 public:
  template <typename Step>
  void note_any_from(const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      reasons_.emplace_back(error.what());
    }
  }
  void throw_if_any() const {
    if (!reasons_.empty()) fail("{}", fmt::join(reasons_, "\n"));
  }

 private:
  std::vector<std::string> reasons_;
};

Graph simplified_graph(const Model& source, const Lowering& lowering, const WriteRequest& request,
                       Refusals& refusals) {
  Graph graph = source_graph(source, lowering);
  onnx_format::set_aside_unknown_forms(graph);
  set_input_shapes(graph, request.settings.shapes);
  for (const State& pair : carried_pairs(request.carry, graph.main.inputs, graph.main.outputs))
    if (std::ranges::count(graph.states, pair.input, &State::input) == 0)
      graph.states.push_back(pair);
  const bool keeps_types = lowering.keeps_ops() && !request.settings.precision;
  if (!keeps_types && computes_in_bfloat16(graph)) retype_as_float32(graph, DType::BFloat16);
  std::vector<ValueType> declared;
  for (const std::string& output : graph.main.outputs) declared.push_back(graph.type_of(output));
  if (lowering.keeps_ops()) {
    simplify_or_infer(graph, request);
    restore_output_types(graph, declared);
    return graph;
  }
  refusals.note_any_from([&] { onnx_format::require_known_forms(graph); });
  if (!onnx_format::has_known_opset(graph)) refusals.throw_if_any();
  raise_opset(graph, graph_tools());
  simplify_or_infer(graph, request);
  // Folding may have made constants of further codes and scales.
  if (!dequantize(graph).empty()) simplify_or_infer(graph, request);
  expand_unsupported(graph, lowering, request);
  refusals.note_any_from([&] { require_settled_sizes(graph); });
  // Both targets compute int64 values in 32 bits. The rewrite has constants that only int64 folds.
  if (split_scaled_quotients(graph)) simplify(graph, graph_tools());
  refusals.note_any_from([&] {
    if (fit_int32(graph)) simplify(graph, graph_tools());
  });
  // A lowering would build on a declared size, which may hold only for the exporter's example.
  for (ValueType& type : declared)
    if (type.dims)
      for (Dim& dim : *type.dims) dim.size = -1;
  restore_output_types(graph, declared);
  return graph;
}

/// Names the weights that the source stores compressed and that the lowering made plain floats of.
std::vector<std::string> decoding_warnings(const Model& source, const Model& lowered) {
  std::map<std::string_view, const Constant*> compressed;
  for (const Constant& constant : source.constants)
    if (constant.compression && source.has_graph() &&
        constant.information_bits() < bits_of(constant.values.dtype()))
      compressed[constant.name] = &constant;
  std::vector<std::string> warnings;
  for (const Constant& constant : lowered.constants) {
    if (constant.compression || (constant.layout && codes_of(constant.values))) continue;
    const std::string_view name = unnumbered_name(constant.name);
    if (const auto found = compressed.extract(name))
      warnings.push_back(
          fmt::format("{} cannot hold the {} codes of \"{}\", so that weight is decoded",
                      lowered.format, found.mapped()->encoding_label(), name));
  }
  return warnings;
}

/// A rule may name a product's weight by any name that it has in the source, as for a tied table.
void keep_aliases(const Model& source, Model& lowered) {
  std::map<std::string_view, const Constant*> products;
  for (const Constant& constant : source.constants)
    if (source.has_graph() && constant.role == Role::Product) products[constant.name] = &constant;
  for (Constant& constant : lowered.constants)
    if (const auto found = products.extract(constant.name); found && constant.aliases.empty())
      constant.aliases = found.mapped()->aliases;
}

std::vector<std::string> default_value_warnings(const Graph& graph, const Format& format) {
  std::vector<std::string> warnings;
  if (!format.lowering.keeps_ops())
    for (const auto& [name, value] : graph.input_defaults)
      warnings.push_back(fmt::format(
          "{} has no default values, so the input \"{}\" must always be given", format.name, name));
  return warnings;
}

}  // namespace

bool has_final_form(const Model& model) {
  const Format* format = format_of(model);
  return format != nullptr && format->lowering.is_final;
}

ModelPtr as_runnable(const ModelPtr& model, const ReadRequest& request) {
  return in_context(model->path.native(), [&] {
    return !model->has_graph() && request.mlp ? wrapped(build_mlp(*model, *request.mlp), *model)
                                              : model;
  });
}

ModelPtr with_input_shapes(const ModelPtr& model, const ReadRequest& request) {
  if (request.settings.shapes.empty() || has_final_form(*model) || coreml::runs_in_core_ml(*model))
    return model;
  Graph graph = model->runnable();
  set_input_shapes(graph, request.settings.shapes);
  return wrapped(std::move(graph), *model);
}

ModelPtr with_graph(Graph graph, const Model& source) {
  const Format* own = format_of(source);
  const std::shared_ptr<Model> model =
      own != nullptr && own->lowering.keeps_ops()
          ? own->lowering.lower(std::move(graph), {}, graph_tools())
          : std::make_shared<GraphModel>(std::move(graph));
  copy_origin(source, *model);
  model->minimum_os = source.minimum_os;
  std::map<std::string, std::vector<std::string>> aliases;
  for (const Constant& constant : source.constants) aliases[constant.name] = constant.aliases;
  for (Constant& constant : model->constants) constant.aliases = aliases[constant.name];
  return model;
}

bool keeps_graph(const Model& source, const Format& format, const WriteRequest& request) {
  const FormatSettings& settings = request.settings;
  const bool simplifies = !request.compresses && request.simplifies && format.lowering.keeps_ops();
  return source.format == format.name && !simplifies && settings.shapes.empty() &&
         !settings.precision && !settings.static_functions;
}

Graph graph_for_fitting(const ModelPtr& source, const Model& model, const Format& format,
                        const WriteRequest& request) {
  if (!format.has_graph) return as_runnable(source, request)->lift();
  if (request.settings.static_functions) {
    // The data may have any of the sizes, and a flexible model has the same weights.
    WriteRequest flexible = request;
    flexible.settings.static_functions = false;
    return model_for_format(source, format, flexible).model->lift();
  }
  if (!format.lowering.is_final) return model.lift();
  Refusals none;  // since it has been lowered once already
  return simplified_graph(*as_runnable(source, request), format.lowering, request, none);
}

Converted model_for_format(const ModelPtr& source, const Format& format,
                           const WriteRequest& request) {
  if (!format.has_graph) {
    if (!request.settings.shapes.empty())
      fail("--shape does not apply to {}, which holds no graph", format.name);
    return {source};
  }
  if (keeps_graph(*source, format, request)) return {source};
  if (format.lowering.lower == nullptr)
    fail("{} cannot be converted to {}", source->format, format.name);

  Refusals refusals;
  const ModelPtr runnable = as_runnable(source, request);
  Graph graph = simplified_graph(*runnable, format.lowering, request, refusals);
  Narrowed narrowed = fuse_and_set_precision(graph, *runnable, format.lowering, request,
                                             may_simplify(graph, request));
  std::vector<std::string> warnings = source->warnings;
  std::ranges::move(narrowed.warnings, std::back_inserter(warnings));
  std::ranges::move(unread_input_warnings(graph), std::back_inserter(warnings));
  std::ranges::move(default_value_warnings(graph, format), std::back_inserter(warnings));
  if (request.simplifies && !may_simplify(graph, request))
    warnings.push_back(
        fmt::format("opset {} is newer than this release knows, so the graph is not simplified",
                    graph.opset()));
  std::shared_ptr<Model> lowered;
  refusals.note_any_from(
      [&] { lowered = format.lowering.lower(std::move(graph), request.settings, graph_tools()); });
  refusals.throw_if_any();
  keep_aliases(*source, *lowered);
  std::ranges::move(decoding_warnings(*source, *lowered), std::back_inserter(warnings));
  for (const std::string& warning : warnings)
    if (std::ranges::count(lowered->warnings, warning) == 0) lowered->warnings.push_back(warning);
  return {lowered, std::move(narrowed.result)};
}

}  // namespace snugfit
