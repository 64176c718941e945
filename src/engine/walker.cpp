#include "engine/walker.h"

#include <algorithm>
#include <set>

#include "engine/sample_failure.h"
#include "engine/session.h"
#include "engine/spool.h"
#include "graph/editing.h"

namespace snugfit {

LastReaders last_readers(const Graph& graph) {
  LastReaders readers;
  const std::vector<Node>& nodes = graph.main.nodes;
  for (size_t i = 0; i < nodes.size(); ++i)
    for (std::string& name : names_read_by(nodes[i])) readers[std::move(name)] = i;
  for (const std::string& output : graph.main.outputs) readers[output] = nodes.size();
  return readers;
}

Walker::Walker(const Graph& graph, std::vector<Sample> inputs)
    : graph_(graph),
      live_(std::move(inputs)),
      last_reader_(std::make_shared<LastReaders>(last_readers(graph))) {
  for (Sample& sample : live_)
    sample.insert(graph.input_defaults.begin(), graph.input_defaults.end());
}

bool Walker::is_needed_from(const std::string& name, size_t position) const {
  const auto found = last_reader_->find(name);
  return found != last_reader_->end() && found->second >= position;
}

const Tensor& Walker::value(size_t sample, const std::string& name) const {
  const Tensor* constant = graph_.constant(name);
  return constant != nullptr ? *constant : live_[sample].at(name);
}

size_t Walker::segment_end(size_t limit, bool watching) const {
  constexpr int64_t kWeightBytes = int64_t{256} << 20;
  constexpr size_t kWatchedNodes = 200;
  int64_t bytes = 0;
  size_t earliest = position_;  // only tensors can be spooled, so a sequence's life is never cut
  size_t end = position_;
  for (; end < graph_.main.nodes.size(); ++end) {
    const bool is_full = bytes > kWeightBytes || (watching && end - position_ >= kWatchedNodes);
    if (end > earliest && (is_full || end >= limit)) break;
    const Node& node = graph_.main.nodes[end];
    for (const std::string& name : names_read_by(node))
      if (const Tensor* constant = graph_.constant(name)) bytes += 4 * constant->count();
    for (const std::string& output : node.outputs)
      if (const ValueType type = graph_.type_of(output);
          (!type.opaque.empty() || type.dtype == DType::String) && last_reader_->contains(output))
        earliest = std::max(earliest, last_reader_->at(output));
  }
  return end;
}

void Walker::run_segment(size_t end, const std::function<bool(const std::string&)>& watched,
                         const Observer& observe) {
  Graph segment{.opsets = graph_.opsets, .opaque = graph_.opaque};
  std::set<std::string> inputs;
  for (const Node& node : std::span(graph_.main.nodes).subspan(position_, end - position_)) {
    segment.main.nodes.push_back(node);
    for (const std::string& name : names_read_by(node)) {
      if (const Tensor* constant = graph_.constant(name))
        segment.constants.emplace(name, *constant);
      if (live_.front().contains(name)) inputs.insert(name);
    }
    for (const std::string& output : node.outputs)
      if (!output.empty() && (is_needed_from(output, end) || (watched && watched(output))))
        segment.main.outputs.push_back(output);
  }
  for_each_body(segment.main, [&](const Body& body) {
    for (const std::string& name : body.inputs) segment.types[name] = graph_.type_of(name);
  });
  for (const std::string& name : inputs) {
    segment.main.inputs.push_back(name);
    segment.types[name] = {live_.front().at(name).dtype()};
  }
  position_ = end;
  if (segment.main.outputs.empty()) return;

  const Session session(segment, Session::Use::Repeatedly);
  Spool spool;
  for (size_t sample = 0; sample < live_.size(); ++sample) {
    const std::vector<Tensor> results =
        for_sample(sample, [&] { return session.run(live_[sample]); });
    std::erase_if(live_[sample],
                  [&](const auto& entry) { return !is_needed_from(entry.first, end); });
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string& name = segment.main.outputs[i];
      if (watched && watched(name)) observe(sample, name, results[i]);
      if (is_needed_from(name, end)) live_[sample][name] = spool.keep(results[i]);
    }
  }
}

void Walker::advance(size_t end, const std::function<bool(const std::string&)>& watched,
                     const Observer& observe) {
  while (position_ < end && !live_.empty())
    run_segment(segment_end(end, static_cast<bool>(watched)), watched, observe);
}

}  // namespace snugfit
