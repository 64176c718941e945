#include "optimize/float_run.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "base/scores.h"
#include "codec/codec.h"
#include "engine/graph_runner.h"
#include "engine/sample_failure.h"
#include "engine/spool.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

constexpr size_t kMostProbes = 24;
/// An error that is measured on this many tokens, frames or pictures is steady enough.
constexpr int64_t kProbePositions = 400;

/// How many tokens, frames or pictures an output tells of. Each is one of its rows, but a waveform
/// is a single long row that stands for the frames of a sentence.
int64_t positions_in(const Tensor& output) {
  constexpr int64_t kShortestWaveform = 1 << 14;
  constexpr int64_t kFramesInSentence = 150;
  const int64_t width = output.rank() > 0 ? output.shape().back() : 1;
  const bool is_waveform = width > kShortestWaveform && width == output.count();
  return output.count() / std::clamp<int64_t>(width, 1, 1 << 16) +
         (is_waveform ? kFramesInSentence : 0);
}

/// The error as `squared_error`, and what it is a share of as `squared_signal`.
ErrorSums output_error(const Tensor& expected, const Tensor& actual, const OutputTraits& traits) {
  const auto count = static_cast<double>(expected.count());
  if (traits.kind == OutputKind::Integers) {
    if (actual.shape() != expected.shape()) return {count, count};
    const Shape p = to_integers(expected);
    const Shape q = to_integers(actual);
    return {
        std::inner_product(p.begin(), p.end(), q.begin(), 0.0, std::plus(), std::not_equal_to()),
        count};
  }
  const Tensor values = is_float(expected.dtype()) ? expected : cast(expected, DType::Float32);
  if (actual.shape() != expected.shape()) {
    const double signal = measure_error(values, values).squared_signal;
    return {signal, signal};
  }
  if (traits.kind != OutputKind::Scores && traits.kind != OutputKind::Probabilities)
    return measure_error(values, cast(actual, values.dtype()));
  const bool are_probabilities = traits.kind == OutputKind::Probabilities;
  const Tensor p = with_classes_last(expected, traits);
  const ScoreSums sums = compare_scores(p, with_classes_last(actual, traits), are_probabilities);
  // Rows with a NaN were left out. They count if they are new.
  const bool has_new_nans = p.count() > 0 && sums.rows < p.count() / p.shape().back() &&
                            sums.rows < compare_scores(p, p, are_probabilities).rows;
  return {has_new_nans ? HUGE_VAL : sums.divergence,
          static_cast<double>(sums.rows) + (has_new_nans ? 1 : 0)};
}

}  // namespace

FloatRun::FloatRun(Graph graph, const Model& model, FittedSamples samples, FittedSamples held_out,
                   bool keeps_activations, const StepProgress& progress)
    : graph_(std::move(graph)),
      samples_(std::move(samples.samples)),
      held_out_(std::move(held_out.samples)) {
  graph_tools().infer_types(graph_);
  fix_random_ops(graph_);
  widen_to_float32(graph_, /*round=*/false);
  remove_dead_code(graph_);
  for (auto* list : {&samples_, &held_out_})
    for (Sample& sample : *list) sample = widened(std::move(sample));
  fix_roundings(samples.names, held_out.names);
  stages_ = find_stages(graph_, model);
  if (!keeps_activations) samples_.resize(std::min(samples_.size(), kMostProbes));
  naming_samples(samples.names,
                 [&] { expected_ = outputs_of(samples_, keeps_activations, progress); });
  naming_samples(held_out.names, [&] { expected_held_out_ = outputs_of(held_out_, false, {}); });
  const OutputKinds kinds(&graph_);
  for (const auto& [name, value] : expected_.front())
    if (is_numeric(value.dtype())) traits_[name] = kinds.of(name, value);

  for (int64_t positions = 0; probe_count_ < expected_.size() && positions < kProbePositions;)
    positions += positions_in(expected_[probe_count_++].at(graph_.main.outputs.front()));
}

void FloatRun::fix_roundings(const std::vector<std::string>& names,
                             const std::vector<std::string>& held_out_names) {
  std::unordered_set<std::string> predicted;
  std::vector<std::string> rounded;
  size_t end = 0;
  for (size_t i = 0; i < graph_.main.nodes.size(); ++i) {
    const Node& node = graph_.main.nodes[i];
    const bool is_predicted = is_any(node, {"MatMul", "Gemm", "Conv", "LSTM", "GRU"}) ||
                              (!is_any(node, {"Shape", "Size"}) &&
                               std::ranges::any_of(node.inputs, [&](const std::string& name) {
                                 return predicted.contains(name);
                               }));
    if (is_predicted && is_any(node, {"Ceil", "Round"})) {
      rounded.push_back(node.output());
      end = i + 1;
    } else if (is_predicted) {
      predicted.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  const auto is_rounded = [&](const std::string& name) {
    return std::ranges::count(rounded, name) > 0;
  };
  const auto record_roundings = [&](std::vector<Sample>& list) {
    Walker(graph_, list)
        .advance(end, is_rounded, [&](size_t i, const std::string& name, const Tensor& value) {
          list[i][name] = value;
        });
  };
  naming_samples(names, [&] { record_roundings(samples_); });
  naming_samples(held_out_names, [&] { record_roundings(held_out_); });
  std::erase_if(graph_.main.nodes, [&](const Node& node) {
    if (!is_rounded(node.output())) return false;
    graph_.main.inputs.push_back(node.output());
    graph_.main.outputs.push_back(node.input(0));
    return true;
  });
}

int64_t FloatRun::rows_per_sample(const Patches& patches) const {
  const int64_t rows = std::clamp<int64_t>(16 * patches.columns, 12288, 32768);
  return divide_up(rows, std::ssize(samples_));
}

std::vector<Sample> FloatRun::outputs_of(std::vector<Sample> samples, bool keeps_activations,
                                         const StepProgress& progress) {
  const size_t count = samples.size();
  Walker walker(graph_, std::move(samples));
  Spool spool;
  for (size_t stage = 0; keeps_activations && stage < stages_.size(); ++stage) {
    const Patches& patches = stages_[stage].patches;
    walker.advance(stages_[stage].position);
    activations_.emplace_back();
    for (size_t i = 0; i < count; ++i) {
      const Dense rows =
          patches.sample(walker.value(i, patches.input), rows_per_sample(patches), i);
      const Buffer narrowed(2 * rows.values.size());
      narrow(rows.values, DType::BFloat16, narrowed.data());
      activations_.back().push_back(
          spool.keep({DType::BFloat16, {rows.all().rows, rows.all().columns}, narrowed.share()}));
    }
    if (progress)
      progress("running the float model", static_cast<int64_t>(stage) + 1, std::ssize(stages_));
  }
  walker.keep_first(std::min(count, keeps_activations ? kMostProbes : count));
  walker.advance(graph_.main.nodes.size());
  std::vector<Sample> outputs(walker.sample_count());
  for (size_t i = 0; i < outputs.size(); ++i)
    for (const std::string& name : graph_.main.outputs)
      outputs[i].emplace(name, walker.value(i, name));
  return outputs;
}

std::vector<InputMoments> FloatRun::moments(size_t stage, const Walker* walker) const {
  const Patches& patches = stages_[stage].patches;
  const int64_t width = patches.groups * patches.columns;
  std::vector<InputMoments> groups(patches.groups,
                                   InputMoments(patches.columns, walker != nullptr));
  constexpr int64_t kRowsAtOnce = 1024;
  std::vector<float> inputs;
  std::vector<float> drift;
  for (size_t i = 0; i < samples_.size(); ++i) {
    std::vector<float> rows = to_floats(activations_.at(stage)[i]);
    if (walker != nullptr) {
      Dense own = patches.sample(walker->value(i, patches.input), rows_per_sample(patches), i);
      round_to(DType::BFloat16,
               own.values);  // as the float model's were, so that equal ones cancel
      if (own.values.size() != rows.size()) rows = own.values;
      std::ranges::transform(rows, own.values, std::back_inserter(drift), std::minus());
      rows = std::move(own.values);
    }
    inputs.insert(inputs.end(), rows.begin(), rows.end());
    const int64_t count = std::ssize(inputs) / width;
    if (count == 0 || (count < kRowsAtOnce && i + 1 < samples_.size())) continue;
    parallel_for(patches.groups, [&](int64_t g) {
      const auto group_of = [&](std::vector<float>& all) {
        return Block{all.empty() ? nullptr : all.data() + g * patches.columns, count,
                     patches.columns, width};
      };
      groups[g].add(group_of(inputs), group_of(drift));
    });
    inputs.clear();
    drift.clear();
  }
  return groups;
}

double FloatRun::error(Walker& walker, bool on_held_out) const {
  walker.advance(graph_.main.nodes.size());
  double total = 0;
  for (const auto& [name, traits] : traits_) {
    ErrorSums sums;
    for (size_t i = 0; i < walker.sample_count(); ++i) {
      const Tensor& expected = (on_held_out ? expected_held_out_ : expected_)[i].at(name);
      sums += output_error(expected, walker.value(i, name), traits);
    }
    // What is not finite in the float model too, such as a cache's filler, says nothing.
    if (sums.squared_signal > 0 && std::isfinite(sums.squared_signal))
      total += std::isfinite(sums.squared_error) ? sums.squared_error / sums.squared_signal : 1e30;
  }
  return total;
}

}  // namespace snugfit
