#include "graph/passes/settle_sizes.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/window.h"

namespace snugfit {
namespace {

bool is_pool(const Node& node) { return is_any(node, {"MaxPool", "AveragePool", "LpPool"}); }

Node with_pads(Node node, const Window& window) {
  Shape pads = window.before;
  pads.insert(pads.end(), window.after.begin(), window.after.end());
  node.attributes.erase("auto_pad");
  node.attributes.erase("ceil_mode");
  node.attributes["pads"] = pads;
  return node;
}

/// Before opset 19, the runtime counts the places beyond the padding that rounding up reaches.
bool counts_overhang(const Node& node, const Graph& graph) {
  return node.is("AveragePool") && node.integer("ceil_mode", 0) != 0 &&
         node.integer("count_include_pad", 0) != 0 && graph.opset() < 19;
}

bool has_open_places(const Node& node, const Graph& graph) {
  const Shape sizes = graph.type_of(node.input(0)).sizes().value_or(Shape());
  return sizes.size() < 3 || std::count(sizes.begin() + 2, sizes.end(), -1) > 0;
}

/// Gives the pool explicit pads, and has it round down.
bool settle_pool(const Node& node, GraphBuilder& builder) {
  Window window(node);
  const bool pads_same = window.pads_same;
  const bool rounds_up = node.integer("ceil_mode", 0) != 0;

  const Shape sizes = builder.graph().type_of(node.input(0)).sizes().value_or(Shape());
  if (!(pads_same || rounds_up) || sizes.size() != window.axes() + 2) return false;
  bool differs = false;
  Shape skipped;
  for (size_t i = 0; i < window.axes(); ++i) {
    int64_t& before = window.before[i];
    int64_t& after = window.after[i];
    const int64_t stride = window.strides[i];
    int64_t size = sizes[i + 2];
    if (size < 0 && !pads_same && counts_overhang(node, builder.graph())) {
      // This much more padding rounds any size up, unless a window could then lie wholly in it.
      after += stride - 1;
      if (after >= window.kernel[i]) return false;
      skipped.push_back(0);
      differs = true;
      continue;
    }
    if (size < 0 && !(pads_same && stride == 1)) return false;
    if (size < 0) size = window.span(i);  // any size gives the same pads
    window.resolve_pool_padding(i, size);
    const int64_t count = window.count(i, size, rounds_up);
    const int64_t room = size + before + after - window.span(i);
    differs = differs || before < 0 || (pads_same && (rounds_up || window.dilations[i] > 1)) ||
              (rounds_up && count != divide_up(room, stride) + 1);
    // Padding stands in for the places beyond the input that rounding up reaches.
    const int64_t overhang = std::max<int64_t>((count - 1) * stride - room, 0);
    after = std::max<int64_t>(after + overhang, 0);
    if (overhang > 0 && node.integer("count_include_pad", 0) != 0) {
      if (!counts_overhang(node, builder.graph())) return false;
      differs = true;
    }
    if (count < 1 || after >= window.kernel[i]) return false;
    skipped.push_back(std::max<int64_t>(-before, 0));
    before += skipped.back();
  }
  if (!differs) return false;
  Node pool = with_pads(node, window);
  if (std::ranges::max(skipped) > 0) {
    if (!node.output(1).empty() || builder.graph().opset() < 10) return false;
    skipped.insert(skipped.begin(), 2, 0);
    pool.inputs[0] = builder.add("Slice", {node.input(0), builder.integers(skipped),
                                           builder.integers(Shape(skipped.size(), INT32_MAX))});
  }
  builder.nodes.push_back(std::move(pool));
  return true;
}

bool settle_transposed_convolution(const Node& node, GraphBuilder& builder) {
  const Shape weight = builder.graph().type_of(node.input(1)).static_shape().value_or(Shape());
  if (node.attributes.contains("output_shape") || weight.size() < 3) return false;
  Window window(node, {weight.begin() + 2, weight.end()});
  if (!window.pads_same) return false;
  window.resolve_cropping(node, std::nullopt);
  const Shape extra = node.get("output_padding", Shape(window.axes()));
  bool differs = false;
  for (size_t i = 0; i < window.axes(); ++i) {
    differs = differs || extra[i] > 0 || window.span(i) < window.strides[i];
    window.after[i] += extra[i];  // the node keeps its output padding
  }
  if (differs) builder.nodes.push_back(with_pads(node, window));
  return differs;
}

/// To the runtime, the largest integer is the end that a step leads to, in either direction.
bool settle_slice(const Node& node, GraphBuilder& builder) {
  const Tensor* given_ends = builder.graph().constant(node.input(2));
  const Tensor* given_steps = builder.graph().constant(node.input(4));
  if (given_ends == nullptr || given_steps == nullptr || !is_integer(given_ends->dtype()) ||
      given_steps->dtype() != given_ends->dtype() || given_ends->count() != given_steps->count())
    return false;
  const Shape steps = to_integers(*given_steps);
  Shape ends = to_integers(*given_ends);
  bool differs = false;
  for (size_t i = 0; i < ends.size(); ++i) {
    if (steps[i] >= 0 || (ends[i] != INT32_MAX && ends[i] != INT64_MAX)) continue;
    ends[i] = -ends[i];
    differs = true;
  }
  if (!differs) return false;
  builder.nodes.push_back(node);
  builder.nodes.back().inputs[2] = builder.constant(
      node.input(2),
      cast(Tensor::of(DType::Int64, given_ends->shape(), ends), given_ends->dtype()));
  return true;
}

bool settle(const Node& node, GraphBuilder& builder) {
  try {
    if (is_pool(node)) return settle_pool(node, builder);
    if (node.is("ConvTranspose")) return settle_transposed_convolution(node, builder);
  } catch (const Error&) {
    return false;  // its window is not valid, which whoever runs or lowers it reports
  }
  if (node.is("Slice")) return settle_slice(node, builder);
  if (node.is("STFT") && !node.attributes.contains("onesided")) {  // inference assumes 0
    builder.nodes.emplace_back(node).attributes["onesided"] = int64_t{1};
    return true;
  }
  if (node.is("Squeeze") && builder.graph().integers(node, "axes", 1) == Shape()) {
    builder.nodes.push_back({node.op, {node.input(0)}, node.outputs, {}, node.name});
    return true;
  }
  return false;
}

void forget_declared_sizes(Graph& graph) {
  const auto forget = [&](const std::string& name) {
    if (const auto found = graph.types.find(name); found != graph.types.end())
      found->second.dims.reset();
  };
  // Nothing could infer again the rank of another domain's result.
  const auto keep_rank = [&](const std::string& name) {
    if (const auto found = graph.types.find(name); found != graph.types.end() && found->second.dims)
      std::ranges::fill(*found->second.dims, Dim());
  };
  for_each_node(graph.main, [&](const Node& node) {
    for (const std::string& output : node.outputs) {
      if (!node.domain.empty())
        keep_rank(output);
      else if (!graph.type_of(output).opaque.empty())
        graph.types.erase(output);  // a sequence's type has the shape of its elements
      else
        forget(output);
    }
    // A loop's first two inputs are its counter and its condition, whose shapes the runtime needs.
    if (const Body* body = is_any(node, {"Loop", "Scan"}) ? node.find<Body>("body") : nullptr)
      for (size_t i = node.is("Loop") ? 2 : 0; i < body->inputs.size(); ++i)
        forget(body->inputs[i]);
  });
}

}  // namespace

void infer_types_anew(Graph& graph, const GraphTools& tools) {
  std::vector<std::pair<std::string, ValueType>> sequences;
  for (const auto& [name, type] : graph.types)
    if (!type.opaque.empty()) sequences.emplace_back(name, type);
  forget_declared_sizes(graph);
  settle_sizes(graph);
  tools.infer_types(graph);
  if (settle_sizes(graph)) tools.infer_types(graph);
  graph.types.insert(sequences.begin(), sequences.end());  // those that were not inferred again
}

void restore_output_types(Graph& graph, const std::vector<ValueType>& declared) {
  for (size_t i = 0; i < declared.size(); ++i) {
    auto& dims = graph.types[graph.main.outputs[i]].dims;
    const auto& given = declared[i].dims;
    if (!dims) dims = given;
    if (!given || given->size() != dims->size()) continue;
    for (size_t axis = 0; axis < dims->size(); ++axis) {
      Dim& dim = (*dims)[axis];
      if (!dim.is_known() && (dim.symbol.empty() || dim.symbol.starts_with("unk__")))
        dim = (*given)[axis];
    }
  }
}

bool settle_sizes(Graph& graph) {
  const auto may_differ = [&](const Node& node) {
    return is_pool(node) || is_any(node, {"ConvTranspose", "STFT", "Squeeze"}) ||
           (node.is("Slice") && !node.input(4).empty());
  };
  return any_node(graph, may_differ) && rewrite_nodes(graph, settle);
}

void require_settled_sizes(const Graph& graph) {
  for_each_node(graph.main, [&](const Node& node) {
    if (counts_overhang(node, graph) && has_open_places(node, graph))
      fail(
          "{} has ceil_mode and count_include_pad, whose last window runtimes average differently; "
          "export it in opset 19 or later, or fix the inputs' sizes with --shape",
          node.label());
    if (!is_pool(node) || !node.get<std::string>("auto_pad", "").starts_with("SAME")) return;
    const Shape sizes = graph.type_of(node.input(0)).sizes().value_or(Shape());
    Window window = in_context(node.label(), [&] { return Window(node); });
    for (size_t i = 0; i < window.axes(); ++i) {
      // A multiple of the stride is the size with the least padding.
      const int64_t size =
          i + 2 < sizes.size() && sizes[i + 2] >= 0 ? sizes[i + 2] : window.strides[i];
      window.resolve_pool_padding(i, size);
      if (window.span(i) > window.kernel[i] || window.before[i] < 0)
        fail(
            "{} has auto_pad and a window that skips places, which runtimes pad differently; give "
            "it explicit pads, or fix the inputs' sizes with --shape",
            node.label());
    }
  });
}

}  // namespace snugfit
