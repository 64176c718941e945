#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/runner.h"

namespace snugfit {

/// For each value, the place of the last node that reads it. That of an output is past the end.
using LastReaders = std::unordered_map<std::string, size_t>;
LastReaders last_readers(const Graph& graph);

/// Runs a graph on several samples, one segment of its nodes at a time. Only that segment's weights
/// are loaded, and the values that wait for later segments are spooled, so memory grows with
/// neither the model nor the number of samples.
class Walker {
 public:
  /// Gets a sample's index, and one of its values.
  using Observer = std::function<void(size_t, const std::string&, const Tensor&)>;

  /// The graph must outlive it. Constants may be changed between steps.
  Walker(const Graph& graph, std::vector<Sample> inputs);

  /// Runs the main graph's nodes up to, but not including, `end`. `observe` gets each value that
  /// `watched` accepts, in the graph's order.
  void advance(size_t end, const std::function<bool(const std::string&)>& watched = {},
               const Observer& observe = {});
  size_t sample_count() const { return live_.size(); }
  /// Drops all samples but the first `count`.
  void keep_first(size_t count) { live_.resize(count); }
  bool has_value(size_t sample, const std::string& name) const {
    return live_[sample].contains(name);
  }
  /// A value that nodes from here on read, or that the graph returns.
  const Tensor& value(size_t sample, const std::string& name) const;

 private:
  size_t segment_end(size_t limit, bool watching) const;
  void run_segment(size_t end, const std::function<bool(const std::string&)>& watched,
                   const Observer& observe);
  bool is_needed_from(const std::string& name, size_t position) const;

  const Graph& graph_;
  std::vector<Sample> live_;
  std::shared_ptr<const LastReaders> last_reader_;  // shared, so that a copy is cheap
  size_t position_ = 0;
};

}  // namespace snugfit
