#include "verify/divergence.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/cast.h"
#include "base/error.h"
#include "engine/graph_runner.h"
#include "engine/spool.h"
#include "engine/walker.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "model/port_names.h"
#include "verify/difference.h"

namespace snugfit {
namespace {

/// The values of the main graph that depend on its inputs and are tensors, by identifier.
std::unordered_map<std::string, std::string> activations(Graph graph) {
  graph_tools().infer_types(graph);
  std::unordered_set<std::string> varying(graph.main.inputs.begin(), graph.main.inputs.end());
  std::unordered_map<std::string, std::string> found;
  for (const Node& node : graph.main.nodes) {
    if (std::ranges::none_of(names_read_by(node),
                             [&](const std::string& name) { return varying.contains(name); }))
      continue;
    for (const std::string& output : node.outputs) {
      const ValueType type = graph.type_of(output);
      varying.insert(output);
      if (!output.empty() && type.opaque.empty() && is_numeric(type.dtype.value_or(DType::Float32)))
        found.emplace(as_identifier(output), output);
    }
  }
  return found;
}

/// The node that made a value, behind the casts that emulate fp16.
const Node& maker_of(const std::string& value, const GraphIndex& index) {
  const Node* unrounded = index.producer(value + "/unrounded");
  return unrounded != nullptr ? *unrounded : *index.producer(value);
}

}  // namespace

std::string first_divergence(const Graph& reference, const Sample& reference_inputs,
                             const Graph& candidate, const Sample& candidate_inputs,
                             double threshold) {
  const auto in_reference = activations(reference);
  const auto in_candidate = activations(candidate);
  const auto is_own = [](const auto& own, const std::string& name) {
    const auto found = own.find(as_identifier(name));
    return found != own.end() && found->second == name;
  };
  Spool spool;
  std::unordered_map<std::string, Tensor> expected;
  Walker(reference, {widened(reference_inputs)})
      .advance(
          reference.main.nodes.size(),
          [&](const std::string& name) {
            return is_own(in_reference, name) && in_candidate.contains(as_identifier(name));
          },
          [&](size_t, const std::string& name, const Tensor& value) {
            expected.emplace(as_identifier(name), spool.keep(value));
          });

  const GraphIndex index(candidate);
  std::string found;
  const auto compare = [&](size_t, const std::string& name, const Tensor& value) {
    const auto other = expected.find(as_identifier(name));
    if (!found.empty()) return;
    // A value that only the candidate has can still be where it overflows.
    Difference difference(name);
    const bool is_paired = other != expected.end() && other->second.count() == value.count();
    if (!is_paired && !(std::isinf(threshold) && is_float(value.dtype()) &&
                        !only_moves_values(maker_of(name, index))))
      return;
    difference.add(
        is_paired ? other->second.reshaped(value.shape())
                  : float_tensor(DType::Float32, value.shape(), std::vector<float>(value.count())),
        value, "");
    const Comparison result = difference.result();
    // A mask's large negative number may differ between precisions without mattering.
    if (result.new_non_finite == 0 &&
        (!is_paired || !(result.error > threshold) || result.max_difference > 1e8))
      return;
    const Node& node = maker_of(name, index);
    const Node* original = GraphIndex(reference).producer(name);
    const std::string weight =
        reference.constant(node.input(1)) != nullptr || candidate.constant(node.input(1)) != nullptr
            ? fmt::format(", which reads \"{}\"", node.input(1))
            : "";
    found = fmt::format(
        "\"{}\", made by {}{}: {}", name,
        (original != nullptr && node.name.starts_with("snugfit.") ? *original : node).label(),
        weight,
        result.new_non_finite > 0 ? "it overflows or is NaN"
                                  : fmt::format("it differs by {:.3g}", result.error));
  };
  Walker(candidate, {widened(candidate_inputs)})
      .advance(
          candidate.main.nodes.size(),
          [&](const std::string& name) {
            return found.empty() && is_own(in_candidate, name) && !name.ends_with("/unrounded") &&
                   !index.producer(name)->input(0).ends_with("/unrounded");
          },
          compare);
  return found;
}

}  // namespace snugfit
