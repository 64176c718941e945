#include "optimize/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/cast.h"
#include "base/floats.h"
#include "codec/codec.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

// Running the rest of the model for each weight would take quadratic time. So the graph is cut into
// segments where few values cross, and a weight's error is measured at the end of its segment. A
// fixed number of segments then run on to the outputs, which tells how errors grow from there on.
namespace snugfit {
namespace {

constexpr size_t kMostFullRuns = 12;
constexpr size_t kLeastSegmentWeights = 6;

/// A weight, and the candidate that is tried for it.
struct Probe {
  WeightChoice* choice;
  const Candidate* candidate;
  size_t position;        ///< of the first node that reads the weight
  double error = 0;       ///< of the model's outputs, once `is_local` is false
  bool is_local = false;  ///< the error is still that at the end of its segment
};

struct Segment {
  std::span<Probe> probes;
  size_t end;       ///< the place of the first node after it
  double gain = 0;  ///< from its end to the outputs, if that was measured
};

/// Four bits have about this error, at which its effect is still linear.
const Candidate* candidate_to_try(const WeightChoice& choice) {
  constexpr double kProbeError = 0.008;
  const Candidate& nearest =
      *std::ranges::min_element(choice.candidates, {}, [](const Candidate& c) {
        return c.decision.action == Action::Encode
                   ? std::abs(std::log((c.error + 1e-30) / kProbeError))
                   : HUGE_VAL;
      });
  return nearest.decision.action == Action::Encode ? &nearest : nullptr;
}

/// Moves each node that only rearranges a constant to just before its first reader. Some exporters
/// put them all first.
void delay_constant_nodes(Graph& graph) {
  std::unordered_map<std::string, Node> waiting;
  std::vector<Node> nodes;
  const auto place = [&](const std::string& name, const auto& recurse) -> void {
    auto entry = waiting.extract(name);
    if (!entry) return;
    recurse(entry.mapped().input(0), recurse);
    nodes.push_back(std::move(entry.mapped()));
  };
  for (Node& node : graph.main.nodes) {
    if (is_any(node, {"Cast", "Identity", "Transpose"}) &&
        (graph.constant(node.input(0)) != nullptr || waiting.contains(node.input(0)))) {
      std::string name = node.output();
      waiting.emplace(std::move(name), std::move(node));
      continue;
    }
    for (const std::string& name : names_read_by(node)) place(name, place);
    nodes.push_back(std::move(node));
  }
  for (const std::string& name : graph.main.outputs) place(name, place);
  graph.main.nodes = std::move(nodes);
}

/// The mean of each row's relative squared error. The few huge activations that some models have
/// would hide all else in one ratio of sums.
double error_by_row(const Tensor& expected, const Tensor& actual) {
  if (!is_float(expected.dtype()) || expected.count() == 0) return 0;
  if (actual.shape() != expected.shape()) return 1;
  const std::vector<float> p = to_floats(expected);
  const std::vector<float> q = to_floats(actual);
  const size_t width = expected.rank() > 0 ? expected.shape().back() : 1;
  const double typical = sum_of_magnitudes(p) / static_cast<double>(p.size());
  double total = 0;
  for (size_t first = 0; first < p.size(); first += width) {
    double error = 0;
    double signal = 0;
    for (size_t i = first; i < first + width; ++i) {
      error += std::pow(double{p[i]} - q[i], 2);
      signal += std::pow(double{p[i]}, 2) + typical * typical;
    }
    if (std::isfinite(error) && signal > 0) total += error / signal;
  }
  return total * static_cast<double>(width) / static_cast<double>(p.size());
}

class Prober {
 public:
  Prober(std::span<WeightChoice> choices, const FloatRun& run, const Model& model, bool calibrated)
      : run_(run), model_(model), graph_(run.graph()), expected_(run.probes()) {
    delay_constant_nodes(graph_);
    last_reader_ = last_readers(graph_);
    std::unordered_map<std::string, WeightChoice*> unseen;
    for (WeightChoice& choice : choices) unseen[model.constants[choice.weight].name] = &choice;
    for (size_t position = 0; position < graph_.main.nodes.size(); ++position) {
      for (const std::string& name : names_read_by(graph_.main.nodes[position])) {
        const auto entry = unseen.extract(name);
        if (!entry) continue;
        const Candidate* candidate = candidate_to_try(*entry.mapped());
        if (candidate != nullptr && graph_.constants.at(name).shape() ==
                                        model.constants[entry.mapped()->weight].values.shape())
          probes_.push_back({entry.mapped(), candidate, position});
      }
    }
    for (size_t stage = 0; calibrated && stage < run.stages().size(); ++stage)
      for (const Layer& layer : run.stages()[stage].layers) stage_of_[layer.weight] = stage;
  }

  const std::vector<Probe>& measure(const StepProgress& progress) {
    std::vector<Segment> segments = cut_segments();
    const size_t band = divide_up(std::ssize(segments), kMostFullRuns);
    Walker walker(graph_, expected_.inputs);
    size_t begin = 0;
    for (size_t i = 0; i < segments.size(); begin = segments[i++].end) {
      walker.advance(begin);
      measure_segment(segments[i], begin, walker, /*measures_gain=*/i % band == 0);
      if (progress)
        progress("measuring sensitivity", static_cast<int64_t>(i) + 1, std::ssize(segments));
    }
    double gain = 1;
    for (const Segment& segment : segments) {
      if (segment.gain > 0) gain = segment.gain;
      for (Probe& probe : segment.probes) probe.error *= probe.is_local ? gain : 1;
    }
    return probes_;
  }

 private:
  /// For each place, how many computed values are waiting there for a later node.
  std::vector<int> crossing_counts() const {
    const std::vector<Node>& nodes = graph_.main.nodes;
    std::unordered_map<std::string, size_t> last_use;
    for (size_t i = 0; i < nodes.size(); ++i)
      for (std::string& name : names_read_by(nodes[i])) last_use[std::move(name)] = i;
    std::vector<int> counts(nodes.size() + 1);
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const std::string& name : nodes[i].outputs) {
        if (!last_use.contains(name)) continue;
        ++counts[i + 1];
        --counts[last_use[name] + 1];
      }
    }
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    return counts;
  }

  std::vector<Segment> cut_segments() {
    const std::vector<int> crossing = crossing_counts();
    std::vector<Segment> segments;
    std::span<Probe> rest = probes_;
    while (rest.size() > 2 * kLeastSegmentWeights) {
      const size_t earliest = rest[kLeastSegmentWeights - 1].position + 1;
      const size_t latest = std::max(earliest, rest[2 * kLeastSegmentWeights].position);
      const auto places = std::span(crossing).subspan(earliest, latest + 1 - earliest);
      const size_t end = earliest + (std::ranges::min_element(places) - places.begin());
      const size_t count = std::ranges::lower_bound(rest, end, {}, &Probe::position) - rest.begin();
      segments.push_back({rest.first(count), end});
      rest = rest.subspan(count);
    }
    segments.push_back({rest, graph_.main.nodes.size()});
    return segments;
  }

  /// `start` has run the float model up to `begin`.
  void measure_segment(Segment& segment, size_t begin, const Walker& start, bool measures_gain) {
    Walker exact = start;
    if (segment.end < graph_.main.nodes.size()) exact.advance(segment.end);
    std::map<std::string, Tensor> local_weights;
    double local_error = 0;
    for (Probe& probe : segment.probes) {
      const std::string& name = model_.constants[probe.choice->weight].name;
      const Tensor decoded = rounded(probe);
      const Tensor original = std::exchange(graph_.constants.at(name), decoded);
      // A weight that is read again later, as a tied table is, shows its whole effect only at the
      // end.
      probe.is_local = segment.end < graph_.main.nodes.size() &&
                       (last_reader_.at(name) < segment.end || ++tied_weights_ > kMostFullRuns);
      Walker walker = start;
      probe.error = probe.is_local ? error_at_end(walker, exact, begin, segment.end)
                                   : run_.error(walker, expected_);
      graph_.constants.at(name) = original;
      if (!probe.is_local) continue;
      local_weights[name] = decoded;
      local_error += probe.error;
    }
    if (!measures_gain || !(local_error > 0)) return;
    const auto swap_weights = [&] {
      for (auto& [name, values] : local_weights) std::swap(graph_.constants.at(name), values);
    };
    swap_weights();
    Walker walker = start;
    segment.gain = run_.error(walker, expected_) / local_error;
    swap_weights();
  }

  double error_at_end(Walker& walker, const Walker& exact, size_t begin, size_t end) const {
    walker.advance(end);
    double error = 0;
    for (const Node& node : std::span(graph_.main.nodes).subspan(begin, end - begin)) {
      for (const std::string& name : node.outputs) {
        const auto reader = last_reader_.find(name);
        if (name.empty() || reader == last_reader_.end() || reader->second < end) continue;
        for (size_t i = 0; i < walker.sample_count(); ++i)
          if (walker.has_value(i, name))
            error += error_by_row(exact.value(i, name), walker.value(i, name));
      }
    }
    return error;
  }

  Tensor rounded(const Probe& probe) {
    const WeightId id = probe.choice->weight;
    const WeightToFit weight{model_.constants[id].values, probe.candidate->decision.encoding};
    const auto stage = stage_of_.find(id);
    // A rotated weight has 8 bits, and a fit changes its rank among the others too little to
    // matter.
    if (stage == stage_of_.end() || weight.encoding.is_rotated ||
        weight.encoding.layout != model_.constants[id].weight_layout())
      return cast(decode(encode(weight.values, weight.encoding)), DType::Float32);
    if (stage->second != inputs_.first)
      inputs_ = {stage->second, run_.inputs_of(stage->second, nullptr, /*rotates=*/false)};
    std::vector<FittedLayer> fitted =
        fit_to_inputs({&weight, 1}, inputs_.second, /*have_biases=*/false, Effort::Quick);
    return cast(decode(std::move(fitted[0].encoded)), DType::Float32);
  }

  const FloatRun& run_;
  const Model& model_;
  Graph graph_;
  const FloatOutputs expected_;
  LastReaders last_reader_;
  std::vector<Probe> probes_;
  std::unordered_map<WeightId, size_t> stage_of_;
  std::pair<size_t, LayerInputs> inputs_{SIZE_MAX, LayerInputs()};  // of the latest stage
  size_t tied_weights_ = 0;
};

}  // namespace

void weigh_by_sensitivity(std::span<WeightChoice> choices, const FloatRun& run, const Model& model,
                          bool calibrated, const StepProgress& progress) {
  Prober prober(choices, run, model, calibrated);
  const std::vector<Probe>& probes = prober.measure(progress);
  std::unordered_map<WeightId, double> sensitivities;
  double mean = 0;
  for (const Probe& probe : probes) {
    const double sensitivity = probe.error / std::max(probe.candidate->error, 1e-12);
    if (sensitivity > 0) sensitivities[probe.choice->weight] = sensitivity;
    mean += std::min(sensitivity, 1e6) / static_cast<double>(probes.size());
  }
  for (WeightChoice& choice : choices) {
    // A weight that the samples never reached, as in a branch not taken, may still matter.
    const auto found = sensitivities.find(choice.weight);
    const double sensitivity = found != sensitivities.end() ? found->second : mean > 0 ? mean : 1;
    for (Candidate& candidate : choice.candidates) candidate.error *= sensitivity;
  }
}

}  // namespace snugfit
