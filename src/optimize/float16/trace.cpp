#include "optimize/float16/trace.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/cast.h"
#include "base/scores.h"
#include "engine/spool.h"
#include "engine/walker.h"
#include "graph/editing.h"
#include "graph/multiply_adds.h"
#include "graph/op_kinds.h"
#include "graph/passes/float32_islands.h"
#include "optimize/float16/emulation.h"

namespace snugfit {
namespace {

bool holds_floats(const Graph& graph, const std::string& value) {
  const ValueType type = graph.type_of(value);
  return type.opaque.empty() && (type.dtype == DType::Float32 || type.dtype == DType::Float16);
}

bool is_decision(const Graph& graph, const Node& node, const std::string& output) {
  const ValueType type = graph.type_of(output);
  const auto reads_floats = [&](const std::string& name) { return holds_floats(graph, name); };
  if (has_bodies(node) || is_any(node, {"Shape", "Size"}) || !type.opaque.empty() ||
      !std::ranges::any_of(node.inputs, reads_floats))
    return false;
  const DType dtype = type.dtype.value_or(DType::String);
  return (is_integer(dtype) && bits_of(dtype) >= 8) || dtype == DType::Bool ||
         (reads_floats(output) && is_any(node, {"Ceil", "Floor", "Hardmax", "Round", "Sign"}));
}

/// ONNX Runtime copies, hashes and repacks each constant matrix, which takes longer than a few
/// short runs do. So large matrices become inputs, which are decoded once for all the samples.
class MatricesAsInputs {
 public:
  MatricesAsInputs(Graph& graph, std::vector<Sample>& samples) {
    constexpr int64_t kLarge = 1 << 16;
    std::erase_if(graph.constants, [&](const auto& entry) {
      const auto& [name, matrix] = entry;
      if (matrix.rank() != 2 || matrix.count() < kLarge || matrix.dtype() != DType::Float32)
        return false;
      const Tensor shared = Tensor::deferred(matrix.dtype(), matrix.shape(),
                                             [this, name = name] { return bytes_of(name); });
      for (Sample& sample : samples) sample.emplace(name, shared);
      matrices_.emplace(name, matrix);
      return true;
    });
  }
  MatricesAsInputs(const MatricesAsInputs&) = delete;
  MatricesAsInputs& operator=(const MatricesAsInputs&) = delete;

  double elements_read_by(const Node& node) const {
    int64_t count = 0;
    for (const std::string& name : names_read_by(node))
      if (const auto found = matrices_.find(name); found != matrices_.end())
        count += found->second.count();
    return static_cast<double>(count);
  }

  void forget_decoded() { decoded_.clear(); }

 private:
  Bytes bytes_of(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    if (!decoded_.contains(name)) decoded_.emplace(name, matrices_.at(name).bytes());
    return decoded_.at(name);
  }

  std::map<std::string, Tensor> matrices_;
  std::map<std::string, Bytes> decoded_;
  std::mutex mutex_;
};

}  // namespace

const Fingerprint* Trace::find(const std::string& value) const {
  const auto found = values.find(value);
  return found != values.end() ? &found->second : nullptr;
}

double Trace::error_in(const Trace& other, const std::string& value) const {
  const Fingerprint* expected = find(value);
  const Fingerprint* actual = other.find(value);
  return expected != nullptr && actual != nullptr ? expected->error_of(*actual) : 0;
}

Tracer::Tracer(const Graph& graph, std::vector<Sample> samples, size_t traced)
    : graph_(graph),
      samples_(samples.begin(),
               samples.begin() + static_cast<ptrdiff_t>(std::min(traced, samples.size()))),
      scores_(softmax_operands(graph, GraphIndex(graph))) {
  for (const Node& node : graph.main.nodes) {
    for (const std::string& output : node.outputs) {
      if (is_decision(graph, node, output)) decisions_[output] = &node;
      if (holds_floats(graph, output) || decisions_.contains(output)) watched_.insert(output);
    }
  }
  reference_ = walk(emulation_of(graph), std::move(samples), {}, &peaks_);
}

std::vector<Trace> Tracer::run(Graph candidate, std::vector<Sample> samples) const {
  Graph graph = emulation_of(std::move(candidate));
  GraphBuilder builder(graph);
  std::map<std::string, std::string> own_names;
  for (Node& node : graph.main.nodes) {
    for (std::string& output : node.outputs) {
      if (!decisions_.contains(output)) continue;
      for (size_t i = 0; i < samples.size(); ++i)
        samples[i][output] = reference_[i].tensors.at(output);
      const std::string name = std::exchange(output, builder.fresh(output + "/own"));
      own_names[output] = name;
    }
  }
  return walk(std::move(graph), std::move(samples), own_names, nullptr);
}

std::vector<Trace> Tracer::walk(Graph graph, std::vector<Sample> samples,
                                const std::map<std::string, std::string>& own_names,
                                Peaks* peaks) const {
  // Outside attention, fillers such as -1e9 are masks, and smaller numbers are ordinary ones.
  constexpr float kFiller = -1e8F;
  const auto original = [&](const std::string& name) -> const std::string& {
    const auto found = own_names.find(name);
    return found != own_names.end() ? found->second : name;
  };
  const auto is_watched = [&](const std::string& name) {
    return watched_.contains(original(name));
  };
  std::vector<Trace> traces(samples_.size());
  Spool spool;
  const auto observe = [&](size_t sample, const std::string& own_name, const Tensor& value) {
    const std::string& name = original(own_name);
    const Fingerprint fingerprint(value, scores_.contains(name) ? kMaskedScore : kFiller);
    if (peaks != nullptr && value.dtype() == DType::Float32)
      (*peaks)[name] = std::max((*peaks)[name], fingerprint.peak());
    if (sample >= traces.size()) return;
    traces[sample].values.emplace(name, fingerprint);
    if (decisions_.contains(name) || std::ranges::count(graph_.main.outputs, name) > 0)
      traces[sample].tensors[name] = spool.keep(value);
  };
  for (size_t i = 0; i < samples.size(); ++i)
    for (const std::string& input : graph_.main.inputs)
      if (samples[i].contains(input) && holds_floats(graph_, input))
        observe(i, input, samples[i].at(input));

  // A segment returns all its watched values at once, so they and its weights decide its end.
  constexpr double kMostElements = 1 << 24;
  MatricesAsInputs matrices(graph, samples);
  Walker walker(graph, std::move(samples));
  double elements = 0;
  for (size_t i = 0; i < graph.main.nodes.size(); ++i) {
    const std::string& output = graph.main.nodes[i].output();
    if (is_watched(output)) elements += estimated_count(graph_, original(output));
    elements += matrices.elements_read_by(graph.main.nodes[i]);
    if (elements < kMostElements && i + 1 < graph.main.nodes.size()) continue;
    walker.advance(i + 1, is_watched, observe);
    matrices.forget_decoded();
    elements = 0;
  }
  return traces;
}

}  // namespace snugfit
