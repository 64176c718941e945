#include "formats/onnx/sort_nodes.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace snugfit::onnx_format {
namespace {

using Names = std::vector<std::string_view>;

/// Of the orders that respect `readers`, the one that stays closest to the file's.
std::vector<int> sorted_order(const std::vector<std::vector<int>>& readers) {
  std::vector<int> waits(readers.size());
  for (const std::vector<int>& own : readers)
    for (const int reader : own) ++waits[reader];
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(waits); ++i)
    if (waits[i] == 0) ready.push(i);
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()])
      if (--waits[reader] == 0) ready.push(reader);
  }
  return order;
}

/// Returns the names that the body takes from around it.
Names sort_body(::onnx::GraphProto& body) {
  constexpr int kGiven = -1;
  std::unordered_map<std::string_view, int> producers;
  for (const auto& input : body.input()) producers.emplace(input.name(), kGiven);
  for (const auto& initializer : body.initializer()) producers.emplace(initializer.name(), kGiven);
  for (int i = 0; i < body.node_size(); ++i)
    for (const std::string& output : body.node(i).output()) producers.emplace(output, i);

  Names outer;
  std::vector<std::vector<int>> readers(body.node_size());
  bool is_sorted = true;
  for (int i = 0; i < body.node_size(); ++i) {
    Names reads(body.node(i).input().begin(), body.node(i).input().end());
    for (auto& attribute : *body.mutable_node(i)->mutable_attribute())
      if (attribute.has_g())
        std::ranges::copy(sort_body(*attribute.mutable_g()), std::back_inserter(reads));
    for (const std::string_view name : reads) {
      const auto found = producers.find(name);
      if (found == producers.end()) outer.push_back(name);
      if (name.empty() || found == producers.end() || found->second == kGiven) continue;
      readers[found->second].push_back(i);
      is_sorted = is_sorted && found->second < i;
    }
  }
  for (const auto& output : body.output())
    if (!producers.contains(output.name())) outer.emplace_back(output.name());
  if (is_sorted) return outer;

  const std::vector<int> order = sorted_order(readers);
  if (order.size() < readers.size()) {
    const std::unordered_set<int> placed(order.begin(), order.end());
    int stuck = 0;
    while (placed.contains(stuck)) ++stuck;
    const auto& node = body.node(stuck);
    fail("its graph has a cycle, on which {} \"{}\" depends", node.op_type(),
         node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name());
  }
  auto& nodes = *body.mutable_node();
  const std::vector<::onnx::NodeProto*> unsorted(nodes.pointer_begin(), nodes.pointer_end());
  std::ranges::transform(order, nodes.pointer_begin(), [&](int i) { return unsorted[i]; });
  return outer;
}

}  // namespace

void sort_nodes(::onnx::GraphProto& graph) { sort_body(graph); }

}  // namespace snugfit::onnx_format
