#include "optimize/float_run.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/cast.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "base/scores.h"
#include "base/text.h"
#include "codec/codec.h"
#include "codec/rotation.h"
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
      samples_(std::move(held_out.samples)),
      names_(std::move(held_out.names)) {
  graph_tools().infer_types(graph_);
  fix_random_ops(graph_);
  widen_to_float32(graph_, /*round=*/false);
  remove_dead_code(graph_);
  const auto held = std::ssize(samples_);
  if (!keeps_activations) samples.samples.resize(std::min(samples.samples.size(), kMostProbes));
  std::ranges::move(samples.samples, std::back_inserter(samples_));
  std::ranges::move(samples.names, std::back_inserter(names_));
  for (Sample& sample : samples_) sample = widened(std::move(sample));
  naming_samples(names_, [&] {
    fix_roundings();
    stages_ = find_stages(graph_, model);
    held_out_.inputs.assign(samples_.begin(), samples_.begin() + held);
    Walker walker(graph_, samples_);
    if (keeps_activations) {
      require_disk_space(model);
      record_activations(walker, progress);
    }
    walker.keep_first(held);
    held_out_.outputs = finish(walker);
  });
  // Only held-out samples went through the last layer, which may not take one that gave it no rows.
  for (size_t i = held; !activations_.empty() && i < samples_.size(); ++i) {
    if (activations_.back()[i].count() > 0) continue;
    Walker walker(graph_, {samples_[i]});
    naming_samples({names_[i]}, [&] { finish(walker); });
  }
  if (held == 0) probes_ = probes();
  const OutputKinds kinds(&graph_);
  for (const auto& [name, value] : (probes_ ? *probes_ : held_out_).outputs.front())
    if (is_numeric(value.dtype())) traits_[name] = kinds.of(name, value);
}

void FloatRun::fix_roundings() {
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
  Walker(graph_, samples_)
      .advance(end, is_rounded, [&](size_t i, const std::string& name, const Tensor& value) {
        samples_[i][name] = value;
      });
  std::erase_if(graph_.main.nodes, [&](const Node& node) {
    if (!is_rounded(node.output())) return false;
    graph_.main.inputs.push_back(node.output());
    graph_.main.outputs.push_back(node.input(0));
    return true;
  });
}

int64_t FloatRun::most_rows(const Patches& patches, size_t sample) const {
  constexpr int64_t kHeldOutRows = 1024;
  const int64_t held = std::ssize(held_out_.inputs);
  if (std::cmp_less(sample, held)) return divide_up(kHeldOutRows, held);
  const int64_t rows = std::clamp<int64_t>(16 * patches.columns, 12288, 32768);
  return divide_up(rows, std::ssize(samples_) - held);
}

Dense FloatRun::rows_at(const Stage& stage, const Walker& walker, size_t sample) const {
  return stage.patches.sample(walker.value(sample, stage.patches.input),
                              most_rows(stage.patches, sample), sample);
}

void FloatRun::require_disk_space(const Model& model) const {
  const fs::path folder = fs::temp_directory_path();
  std::error_code unknown;
  const auto available = static_cast<double>(fs::space(folder, unknown).available);
  const auto needed = [&](const auto& rows_of_a_sample) {
    double bytes = 0;
    for (const Stage& stage : stages_)  // in bf16
      bytes += 2.0 * static_cast<double>(rows_of_a_sample(stage) * std::ssize(samples_) *
                                         stage.patches.groups * stage.patches.columns);
    for (const Constant& constant : model.constants)  // plain and fitted codes
      if (constant.is_weight()) bytes += 2.0 * static_cast<double>(constant.values.count());
    return bytes;
  };
  const size_t last = samples_.size() - 1;
  if (unknown ||
      needed([&](const Stage& stage) { return most_rows(stage.patches, last); }) < available)
    return;
  // The samples may have far fewer rows than are allowed, which only running one tells.
  Walker walker(graph_, {samples_.front()});
  const double bytes = needed([&](const Stage& stage) {
    walker.advance(stage.position);
    const Patches& patches = stage.patches;
    return patches.sample(walker.value(0, patches.input), most_rows(patches, last), 0).all().rows;
  });
  if (bytes > available)
    fail(
        "calibration needs about {} in {}, which has {} free; set TMPDIR to another folder, or "
        "give "
        "fewer samples",
        size_text(static_cast<int64_t>(bytes)), folder.string(),
        size_text(static_cast<int64_t>(available)));
}

void FloatRun::record_activations(Walker& walker, const StepProgress& progress) {
  Spool spool;
  for (const Stage& stage : stages_) {
    walker.advance(stage.position);
    activations_.emplace_back();
    std::vector<float> energy(stage.patches.groups * stage.patches.columns);
    for (size_t i = 0; i < samples_.size(); ++i) {
      const Dense rows = rows_at(stage, walker, i);
      for (int64_t row = 0; i >= held_out_.inputs.size() && row < rows.all().rows; ++row)
        for (size_t j = 0; j < energy.size(); ++j) energy[j] += rows.row(row)[j] * rows.row(row)[j];
      const Buffer narrowed(2 * rows.values.size());
      narrow(rows.values, DType::BFloat16, narrowed.data());
      activations_.back().push_back(
          spool.keep({DType::BFloat16, {rows.all().rows, rows.all().columns}, narrowed.share()}));
    }
    // The floor is the one that the fit gives to inputs that were never seen.
    const auto floor =
        static_cast<float>(0.02 * sum_of_magnitudes(energy) / static_cast<double>(energy.size()));
    if (const float peak = peak_of(energy) + floor;
        stage.patches.groups == 1 && std::isnormal(peak)) {
      for (float& value : energy) value = (value + floor) / peak;
      for (const Layer& layer : stage.layers) importance_[layer.weight] = energy;
    }
    if (progress)
      progress("running the float model", std::ssize(activations_), std::ssize(stages_));
  }
}

std::vector<Sample> FloatRun::finish(Walker& walker) const {
  walker.advance(graph_.main.nodes.size());
  std::vector<Sample> outputs(walker.sample_count());
  for (size_t i = 0; i < outputs.size(); ++i)
    for (const std::string& name : graph_.main.outputs)
      outputs[i].emplace(name, walker.value(i, name));
  return outputs;
}

FloatOutputs FloatRun::probes() const {
  if (probes_) return *probes_;
  FloatOutputs probes;
  const size_t first = held_out_.inputs.size();
  const size_t most = std::min(kMostProbes, samples_.size() - first);
  // The first sample tells how many more are needed.
  for (size_t wanted = 1; probes.inputs.size() < wanted;) {
    const auto done = static_cast<ptrdiff_t>(first + probes.inputs.size());
    const std::vector more(samples_.begin() + done,
                           samples_.begin() + static_cast<ptrdiff_t>(first + wanted));
    Walker walker(graph_, more);
    naming_samples({names_.begin() + done, names_.end()},
                   [&] { std::ranges::move(finish(walker), std::back_inserter(probes.outputs)); });
    probes.inputs.insert(probes.inputs.end(), more.begin(), more.end());
    const int64_t positions = positions_in(probes.outputs.front().at(graph_.main.outputs.front()));
    wanted = std::min<size_t>(most, divide_up(kProbePositions, std::max<int64_t>(positions, 1)));
  }
  return probes;
}

std::vector<float> FloatRun::importance_of(WeightId weight) const {
  const auto found = importance_.find(weight);
  return found != importance_.end() ? found->second : std::vector<float>();
}

LayerInputs FloatRun::inputs_of(size_t stage, const Walker* walker, bool rotates) const {
  const Patches& patches = stages_[stage].patches;
  const int64_t width = patches.groups * patches.columns;
  std::vector<float> own;  // the rows of some samples, in the walker and in the float model
  std::vector<float> exact;
  const auto append = [&](size_t sample) {
    const Tensor& kept = activations_.at(stage)[sample];
    const size_t start = exact.size();
    exact.resize(start + kept.count());
    widen(DType::BFloat16, kept.bytes().data(), std::span(exact).subspan(start));
    Dense rows = walker != nullptr ? rows_at(stages_[stage], *walker, sample) : Dense(0, 0);
    // They are rounded as the float model's were, so that equal ones cancel.
    round_to(DType::BFloat16, rows.values);
    if (std::ssize(rows.values) == kept.count())
      own.insert(own.end(), rows.values.begin(), rows.values.end());
    else
      own.insert(own.end(), exact.begin() + static_cast<ptrdiff_t>(start), exact.end());
    if (rotates)
      for (std::vector<float>* side : {&own, &exact})
        rotate_blocks(std::span(*side).subspan(start));
  };

  const size_t held = held_out_.inputs.size();
  for (size_t i = 0; i < held; ++i) append(i);
  const Dense blank(std::ssize(own) / width, width);
  LayerInputs inputs{{}, blank, blank};
  inputs.held_out.values = std::exchange(own, {});
  inputs.float_held_out.values = std::exchange(exact, {});
  for (int64_t g = 0; g < patches.groups; ++g)
    inputs.groups.emplace_back(patches.columns, walker != nullptr);

  constexpr int64_t kRowsAtOnce = 1024;
  for (size_t i = held; i < samples_.size(); ++i) {
    append(i);
    const int64_t count = std::ssize(own) / width;
    if (count == 0 || (count < kRowsAtOnce && i + 1 < samples_.size())) continue;
    std::vector<float>& drift = exact;
    std::ranges::transform(exact, own, drift.begin(), std::minus());
    parallel_for(patches.groups, [&](int64_t g) {
      const auto group_of = [&](std::vector<float>& all) {
        return Block{all.data() + g * patches.columns, count, patches.columns, width};
      };
      inputs.groups[g].add(group_of(own), group_of(drift));
    });
    own.clear();
    exact.clear();
  }
  return inputs;
}

double FloatRun::error(Walker& walker, const FloatOutputs& expected) const {
  walker.keep_first(expected.outputs.size());
  walker.advance(graph_.main.nodes.size());
  double total = 0;
  for (const auto& [name, traits] : traits_) {
    ErrorSums sums;
    for (size_t i = 0; i < walker.sample_count(); ++i)
      sums += output_error(expected.outputs[i].at(name), walker.value(i, name), traits);
    // What is not finite in the float model too, such as a cache's filler, says nothing.
    if (sums.squared_signal > 0 && std::isfinite(sums.squared_signal))
      total += std::isfinite(sums.squared_error) ? sums.squared_error / sums.squared_signal : 1e30;
  }
  return total;
}

}  // namespace snugfit
