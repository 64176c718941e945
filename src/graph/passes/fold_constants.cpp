#include <algorithm>
#include <numeric>

#include "base/cast.h"
#include "base/derivation.h"
#include "base/error.h"
#include "base/platform.h"
#include "base/strided.h"
#include "codec/weight_codes.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/dequantize.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

constexpr int64_t kAllowedGrowthBytes = 1 << 16;
constexpr int64_t kSmallBytes = 1 << 10;
constexpr int64_t kBatchBytes = int64_t{64} << 20;

/// Of a slice's bound, which counts from the end if it is negative.
int64_t place_within(int64_t bound, int64_t size) {
  return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
}

/// Python's slice, for a step of 1.
Shape sliced(const Shape& values, int64_t begin, int64_t end) {
  const int64_t size = std::ssize(values);
  const auto place = [&](int64_t i) { return place_within(i, size); };
  return {values.begin() + place(begin), values.begin() + std::max(place(begin), place(end))};
}

class Folder {
 public:
  Folder(Graph& graph, const GraphTools& tools)
      : graph_(graph), tools_(tools), index_(graph), values_(graph.constants) {}

  bool run() {
    for_each_node(graph_.main, [&](const Node& node) { consider(node); });
    evaluate_pending();
    return rewrite_nodes(graph_, [&](const Node& node, GraphBuilder& builder) {
      return take_branch(node, builder) || fold(node, builder) || give_range_scalars(node, builder);
    });
  }

 private:
  /// What a Shape node gives, with -1 for sizes that are not known.
  std::optional<Shape> listed_sizes(const Node* node) const {
    const std::optional<Shape> sizes =
        node != nullptr ? graph_.type_of(node->input(0)).sizes() : std::nullopt;
    return sizes ? std::optional(
                       sliced(*sizes, node->integer("start", 0), node->integer("end", INT32_MAX)))
                 : std::nullopt;
  }

  /// A shape, or a part of one, that is known though the values are not.
  std::optional<Tensor> known_sizes(const Node& node) const {
    std::optional<Shape> sizes;
    std::optional<Shape> result_shape;
    if (node.is("Shape")) {
      sizes = listed_sizes(&node);
    } else if (node.is("Size")) {
      if (const auto shape = graph_.type_of(node.input(0)).static_shape())
        sizes = {element_count(*shape)};
      result_shape.emplace();
    } else if (const auto all = is_any(node, {"Gather", "Slice"})
                                    ? listed_sizes(index_.producer(node.input(0), "Shape"))
                                    : std::nullopt) {
      const Tensor* indices = graph_.constant(node.input(1));
      const auto ends = graph_.integers(node, "ends", 2);
      if (indices != nullptr && node.is("Gather")) {
        sizes = to_integers(*indices);
        for (int64_t& i : *sizes)
          i = i >= -std::ssize(*all) && i < std::ssize(*all)
                  ? (*all)[i < 0 ? i + std::ssize(*all) : i]
                  : -1;
        result_shape = indices->shape();
      } else if (indices != nullptr && indices->count() == 1 && ends && ends->size() == 1 &&
                 (node.input(4).empty() || graph_.scalar(node.input(4)) == 1.0F)) {
        sizes = sliced(*all, to_integers(*indices)[0], ends->front());
      }
    }
    if (!sizes || std::ranges::count(*sizes, -1) > 0) return std::nullopt;
    return Tensor::of(DType::Int64, result_shape.value_or(Shape{std::ssize(*sizes)}), *sizes);
  }

  /// Ops that only rearrange a weight stay lazy, so that it is never held in memory.
  std::optional<Tensor> rearranged(const Node& node) const {
    const auto source = values_.find(node.input(0));
    if (source == values_.end() || bits_of(source->second.dtype()) < 8) return std::nullopt;
    const Tensor& tensor = source->second;
    const ValueType type = graph_.type_of(node.output());
    if (const auto shape = type.static_shape();
        shape && is_any(node, {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}))
      return tensor.reshaped(*shape);
    if (node.is("Cast") && type.dtype == DType::Float32 && tensor.dtype() != DType::Float64 &&
        is_numeric(tensor.dtype()))
      return cast(tensor, DType::Float32);
    if (node.is("Cast") && type.dtype == DType::Float16 && codes_of(tensor))
      return cast(tensor, DType::Float16);
    if (node.is("Identity")) return tensor;
    if (!node.is("Transpose")) return std::nullopt;
    Shape axes(tensor.rank());
    std::iota(axes.rbegin(), axes.rend(), 0);
    const Shape order = node.get("perm", axes);
    return std::ranges::is_permutation(order, axes)
               ? std::optional(permuted(tensor, {order.begin(), order.end()}))
               : std::nullopt;
  }

  /// The results of a Split or a Slice of a compressed weight, which keep its codes. Empty if the
  /// node is neither, or takes steps.
  std::vector<Tensor> parts_of_weight(const Node& node) const {
    const auto source = values_.find(node.input(0));
    if (!is_any(node, {"Split", "Slice"}) || source == values_.end() || !codes_of(source->second))
      return {};
    const Tensor& whole = source->second;
    const std::optional<Shape> starts = first_places(node, whole.shape());
    if (!starts) return {};
    Shape next = *starts;
    std::vector<Tensor> parts;
    for (const std::string& output : node.outputs) {
      const std::optional<Shape> shape = graph_.type_of(output).static_shape();
      if (!shape || shape->size() != next.size()) return {};
      Tensor part = whole;
      for (int axis = 0; axis < whole.rank(); ++axis) {
        if ((*shape)[axis] == whole.shape()[axis]) continue;
        if (next[axis] + (*shape)[axis] > whole.shape()[axis]) return {};
        Shape places((*shape)[axis]);
        std::iota(places.begin(), places.end(), next[axis]);
        next[axis] += std::ssize(places);
        part = picked(part, axis, std::move(places));
      }
      parts.push_back(std::move(part));
    }
    return parts;
  }

  /// Where the first result of a Split or a Slice starts on each axis.
  std::optional<Shape> first_places(const Node& node, const Shape& shape) const {
    Shape places(shape.size());
    if (node.is("Split")) return places;
    const std::optional<Shape> starts = graph_.integers(node, "starts", 1);
    if (!starts) return std::nullopt;
    Shape axes(starts->size());
    std::iota(axes.begin(), axes.end(), 0);
    const auto list = [&](const char* key, size_t input, const Shape& otherwise) {
      return graph_.integers(node, key, input)
          .value_or(node.input(input).empty() ? otherwise : Shape());
    };
    axes = list("axes", 3, axes);
    const Shape ones(starts->size(), 1);
    if (axes.size() != starts->size() || list("steps", 4, ones) != ones) return std::nullopt;
    const int64_t rank = std::ssize(shape);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] < -rank || axes[i] >= rank) return std::nullopt;
      const int64_t axis = (axes[i] + rank) % rank;
      places[axis] = place_within((*starts)[i], shape[axis]);
    }
    return places;
  }

  bool is_known(const std::string& name) const {
    return name.empty() || values_.contains(name) || pending_names_.contains(name);
  }

  bool is_foldable(const Node& node) const {
    const auto is_numbers = [&](const std::string& name) {
      return name.empty() || is_numeric(graph_.type_of(name).dtype.value_or(DType::String));
    };
    return node.domain.empty() && !is_random(node) && !has_bodies(node) && !node.inputs.empty() &&
           !decodes_codes(node, graph_, index_) &&
           !(node.is("Identity") && index_.is_output(node.output())) &&
           std::ranges::all_of(node.inputs,
                               [&](const std::string& name) { return is_known(name); }) &&
           std::ranges::all_of(node.outputs, is_numbers);
  }

  /// None if it is not known yet.
  std::optional<int64_t> bytes_of_value(const std::string& name) const {
    if (name.empty()) return 0;
    if (const auto found = values_.find(name); found != values_.end())
      return found->second.size_bytes();
    const ValueType type = graph_.type_of(name);
    const std::optional<Shape> shape = type.static_shape();
    return shape && type.dtype ? std::optional(bytes_for(*type.dtype, element_count(*shape)))
                               : std::nullopt;
  }

  /// Whether the results would take much more room than the inputs that folding frees.
  bool grows(const Node& node) const {
    int64_t growth = 0;
    for (const std::string& output : node.outputs) growth += bytes_of_value(output).value_or(0);
    for (const std::string& input : node.inputs) {
      if (growth <= kAllowedGrowthBytes) break;
      const std::vector<const Node*>& users = index_.users(input);
      const bool is_freed = std::ranges::all_of(
          users, [&](const Node* user) { return user->op == node.op && is_foldable(*user); });
      if (!users.empty() && is_freed)
        growth -= bytes_of_value(input).value_or(0) / std::ssize(users);
    }
    return growth > kAllowedGrowthBytes;
  }

  /// Whether its results, as floats, would take more room than a compressed weight that it reads.
  bool would_decode(const Node& node) const {
    int64_t bytes = 0;
    for (const std::string& output : node.outputs) bytes += bytes_of_value(output).value_or(0);
    return std::ranges::any_of(node.inputs, [&](const std::string& input) {
      const auto found = values_.find(input);
      const auto stored = found != values_.end() ? codes_of(found->second) : std::nullopt;
      return stored && stored->codes.rank() >= 2 && bytes > kSmallBytes &&
             8 * bytes > stored->codes.count() * stored->bits;
    });
  }

  void consider(const Node& node) {
    if (node.output().empty()) return;
    if (std::optional<Tensor> sizes = known_sizes(node)) {
      values_.emplace(node.output(), std::move(*sizes));
      return;
    }
    if (!is_foldable(node) || grows(node)) return;
    if (std::optional<Tensor> tensor = rearranged(node)) {
      values_.emplace(node.output(), std::move(*tensor));
      return;
    }
    if (const std::vector<Tensor> parts = parts_of_weight(node); !parts.empty()) {
      for (size_t i = 0; i < parts.size(); ++i) values_.emplace(node.outputs[i], parts[i]);
      return;
    }
    if (would_decode(node)) return;
    // Only a result of known size is computed; the next round knows more.
    const bool may_be_huge = is_any(node, {"ConstantOfShape", "Expand", "Tile", "Range", "OneHot",
                                           "Pad", "Resize", "Upsample"});
    const bool waits = std::ranges::any_of(
        node.inputs, [&](const std::string& name) { return pending_names_.contains(name); });
    if (!bytes_of_value(node.output()) && may_be_huge && (waits || !node.is("Range"))) return;
    // By then, too, a large result can be rearranged lazily, and is held only once.
    if (waits && is_any(node, {"Reshape", "Transpose"}) &&
        is_float(*graph_.type_of(node.output()).dtype) &&
        bytes_of_value(node.output()).value_or(INT64_MAX) > kAllowedGrowthBytes)
      return;
    pending_.push_back(&node);
    for (const std::string& output : node.outputs)
      if (!output.empty()) pending_names_.insert(output);
    for (const std::string& input : node.inputs)
      pending_bytes_ += bytes_of_value(input).value_or(0);
    if (pending_bytes_ > kBatchBytes) evaluate_pending();
  }

  bool evaluate(std::span<const Node* const> nodes) {
    Graph part{.opsets = {{"", graph_.opset()}}};
    for (const Node* node : nodes) {
      part.main.nodes.push_back({node->op, node->inputs, node->outputs, node->attributes});
      for (const std::string& input : node->inputs)
        if (const auto found = values_.find(input); found != values_.end())
          part.constants.insert(*found);
      std::ranges::copy_if(node->outputs, std::back_inserter(part.main.outputs),
                           [](const std::string& name) { return !name.empty(); });
    }
    try {
      check_graph(part);
      const std::vector<Tensor> results = tools_.evaluate(part);
      for (size_t i = 0; i < results.size(); ++i) values_.emplace(part.main.outputs[i], results[i]);
      return true;
    } catch (const Error&) {
      return false;  // the runtime lacks a kernel, so the op is left to the model's own runtime
    }
  }

  void evaluate_pending() {
    if (!pending_.empty() && !evaluate(pending_) && pending_.size() > 1)
      for (const Node* const& node : pending_) evaluate({&node, 1});
    if (pending_bytes_ > kBatchBytes) platform::release_freed_memory();
    pending_.clear();
    pending_names_.clear();
    pending_bytes_ = 0;
  }

  bool take_branch(const Node& node, GraphBuilder& builder) const {
    const std::optional<float> condition =
        node.is("If") ? graph_.scalar(node.input(0)) : std::nullopt;
    const Body* branch =
        condition ? node.find<Body>(*condition != 0 ? "then_branch" : "else_branch") : nullptr;
    if (branch == nullptr || branch->outputs.size() != node.outputs.size()) return false;
    if (std::ranges::any_of(node.outputs,
                            [&](const std::string& name) { return !graph_.type_of(name).dtype; }))
      return false;  // older opsets have no Identity for sequences
    builder.nodes = branch->nodes;
    for (size_t i = 0; i < node.outputs.size(); ++i)
      builder.nodes.push_back({"Identity", {branch->outputs[i]}, {node.outputs[i]}});
    // The copied nodes stay as they are for this round.
    for_each_node(*branch, [&](const Node& inner) { copied_.insert(&inner); });
    return true;
  }

  /// Runtimes take a vector of one for a scalar, but only while its shape is not known at load.
  bool give_range_scalars(const Node& node, GraphBuilder& builder) const {
    const auto is_vector = [&](const std::string& name) {
      return graph_.type_of(name).sizes() == Shape{1};
    };
    if (!node.is("Range") || copied_.contains(&node) ||
        std::ranges::none_of(node.inputs, is_vector))
      return false;
    Node range = node;
    for (std::string& input : range.inputs)
      if (is_vector(input)) input = builder.add_with_axes("Squeeze", input, {0});
    builder.nodes.push_back(std::move(range));
    return true;
  }

  bool fold(const Node& node, GraphBuilder& builder) {
    const auto has_value = [&](const std::string& name) {
      return name.empty() || values_.contains(name);
    };
    if (node.output().empty() || copied_.contains(&node) ||
        !std::ranges::all_of(node.outputs, has_value) || grows(node))
      return false;
    for (const std::string& output : node.outputs) {
      if (output.empty()) continue;
      if (index_.is_output(output))
        builder.nodes.push_back(
            {"Identity", {builder.constant(output, values_.at(output))}, {output}});
      else
        graph_.constants.emplace(output, values_.at(output));
    }
    return true;
  }

  Graph& graph_;
  const GraphTools& tools_;
  const GraphIndex index_;
  std::map<std::string, Tensor> values_;
  std::vector<const Node*> pending_;
  std::unordered_set<std::string> pending_names_;
  int64_t pending_bytes_ = 0;
  mutable std::unordered_set<const Node*> copied_;
};

}  // namespace

bool fold_constants(Graph& graph, const GraphTools& tools) { return Folder(graph, tools).run(); }

}  // namespace snugfit
