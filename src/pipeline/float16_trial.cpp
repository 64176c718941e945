#include "pipeline/float16_trial.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "data/carry.h"
#include "data/trial_samples.h"
#include "engine/graph_runner.h"
#include "engine/sample_failure.h"
#include "formats/formats.h"
#include "graph/multiply_adds.h"
#include "graph/passes/passes.h"
#include "graph/passes/reorder_attention.h"
#include "optimize/float16/emulation.h"
#include "optimize/float16/summary.h"
#include "optimize/float16/trial.h"
#include "pipeline/built_models.h"

namespace snugfit {
namespace {

constexpr double kLimit = 0.01;
/// In multiply-adds. A run of all the samples then takes about half a second on one core.
constexpr double kAffordable = 2e10;

double multiply_adds_of(const Graph& graph) {
  double total = 0;
  for_each_node(graph.main, [&](const Node& node) { total += multiply_adds(graph, node); });
  return total;
}

/// The user's samples, each with the states that the fp32 graph has reached by then. None if there
/// are none for this model.
std::optional<Samples> given_samples(const Graph& graph, const fs::path& model,
                                     const WriteRequest& request) {
  const fs::path& data = request.inputs.empty() ? request.calibrate : request.inputs;
  if (data.empty()) return std::nullopt;
  GraphRunner runner(emulation_of(graph), {});
  Carry carry(request.carry, runner);
  Samples given;
  try {
    given = read_samples(data, runner.inputs, model);
    fit_sample(carry.feed(given.samples.front()), runner.inputs);
  } catch (const Error&) {
    // They are for the model that feeds this one, or the comparison will say what is wrong.
    return std::nullopt;
  }
  Spool spool;
  for (size_t i = 0; i < given.samples.size(); ++i) {
    Sample sample = sample_for(runner.inputs, carry, given, i);
    if (!carry.empty()) {
      carry.remember(in_context(given.names[i], [&] { return runner.run(sample); }));
      for (auto& [name, tensor] : sample) tensor = spool.keep(tensor);
    }
    given.samples[i] = widened(std::move(sample));
  }
  return given;
}

/// Noise is no state that a model would reach, so each sample gets the one that a few steps on its
/// own inputs lead to.
void warm_up_states(const Graph& graph, const WriteRequest& request, Samples& seeded) {
  constexpr int kSteps = 3;
  if (graph.states.empty() && request.carry.empty()) return;
  GraphRunner runner(emulation_of(graph), {});
  for (Sample& sample : seeded.samples) {
    Carry carry(request.carry, runner);
    Sample inputs = sample;
    for (const auto& [state, zeros] : carry.feed({})) inputs.erase(state);
    try {
      for (int step = 0; step < kSteps; ++step) carry.remember(runner.run(carry.feed(inputs)));
      runner.run(carry.feed(inputs));
      sample = carry.feed(inputs);
    } catch (const Error&) {
      continue;  // A cache that grows needs other inputs at each step, so it stays noise.
    }
  }
}

/// A costly model gets only the most telling samples.
Samples seeded_samples(const Graph& graph, int64_t length, const WriteRequest& request) {
  constexpr double kLeastSamples = 2;
  constexpr double kCostOfReadingWeight = 10;  // in multiply-adds
  Samples seeded = trial_samples(graph, length);
  double cost = 1 + multiply_adds_of(graph);
  for (const auto& [name, tensor] : graph.constants)
    cost += kCostOfReadingWeight * static_cast<double>(tensor.count());
  const double affordable = kAffordable / cost;
  const auto count = static_cast<size_t>(
      std::min(std::max(affordable, kLeastSamples), static_cast<double>(seeded.samples.size())));
  seeded.samples.resize(count);
  seeded.names.resize(count);
  warm_up_states(graph, request, seeded);
  return seeded;
}

/// The shapes of the inputs that have a long axis, with that axis cut short.
std::vector<ShapeOption> short_shapes(const Graph& graph) {
  constexpr int64_t kLongAxis = 512;
  constexpr int64_t kShortAxis = 64;
  std::vector<ShapeOption> shapes;
  for (const std::string& input : graph.main.inputs) {
    Shape sizes = graph.type_of(input).static_shape().value_or(Shape{});
    if (sizes.size() < 2 || std::ranges::max(sizes) < kLongAxis) continue;
    int64_t& longest = *std::ranges::max_element(sizes);
    longest = std::max(longest / 48, kShortAxis);
    ShapeOption& option = shapes.emplace_back(ShapeOption{input});
    for (const int64_t size : sizes) option.axes.push_back({{size}});
  }
  return shapes;
}

/// An architecture's graph spells out its sizes, so it is built again from its checkpoint.
std::optional<Graph> built_again(const Graph& graph, const Model& source,
                                 const ReadRequest& sized) {
  for (const auto build : {built_in_parts, built_whole}) {
    for (const Source& part : build(open_sources({source.path}, sized), sized).models) {
      Graph built = part.model->lift();
      if (built.main.inputs == graph.main.inputs && built.main.outputs == graph.main.outputs)
        return built;
    }
  }
  return std::nullopt;
}

/// The source with its long input axes cut short. It runs only if no op depends on their sizes.
std::optional<Graph> shortened(const Graph& graph, const Model& source, ReadRequest request) {
  request.settings.shapes = short_shapes(graph);
  if (request.settings.shapes.empty()) return std::nullopt;
  const Format* format = format_of(source);
  std::optional<Graph> lifted =
      format != nullptr && format->has_graph ? source.lift() : built_again(graph, source, request);
  if (!lifted) return std::nullopt;
  Graph small = std::move(*lifted);
  for (const std::string& input : graph.main.inputs) small.types[input] = graph.type_of(input);
  for (const ShapeOption& option : request.settings.shapes) small.types[option.name].dims.reset();
  set_input_shapes(small, request.settings.shapes);
  simplify(small, graph_tools());
  reorder_attention(small);
  fuse(small, kAnyOpset);
  clamp_masks(small);
  remove_dead_code(small);
  return small;
}

/// Spares a costly model the trial at its own size, if a shorter form of it needs no repair.
std::optional<Float16Result> try_shortened(const Graph& graph, const Float32Islands& islands,
                                           const Model& source, const WriteRequest& request) {
  if (multiply_adds_of(graph) < kAffordable || !request.simplifies) return std::nullopt;
  try {
    const std::optional<Graph> small = shortened(graph, source, request);
    const std::optional<Float16Result> passed =
        small ? passes_in_float16(*small, find_float32_islands(*small),
                                  seeded_samples(*small, trial_lengths(*small).front(), request),
                                  kLimit)
              : std::nullopt;
    if (!passed) return std::nullopt;
    Float16Result result = summarize_islands(graph, islands);
    result.trial_inputs = "shorter " + passed->trial_inputs;
    result.trial_error = passed->trial_error;
    return result;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Narrowed conclusion(TrialOutcome outcome, bool is_synthetic) {
  if (outcome.is_fault)
    fail<CheckFailed>(
        "{}, and no repair that leaves most of the work in fp16 brings it within 1%; use "
        "--precision float32{}",
        outcome.remaining_error,
        is_synthetic ? ", or try real inputs with --inputs (--no-check skips the trial)" : "");
  Narrowed narrowed{std::move(outcome.result)};
  if (is_synthetic && !outcome.remaining_error.empty())
    narrowed.warnings.push_back(outcome.remaining_error +
                                ". Made-up inputs can do that to a sound model, so check it with "
                                "--inputs");
  return narrowed;
}

}  // namespace

Narrowed run_float16_trial(Graph& graph, Float32Islands& islands, const Model& source,
                           const WriteRequest& request) {
  if (std::optional<Samples> given = given_samples(graph, source.path, request)) {
    const std::vector<std::string> names = given->names;
    TrialOutcome outcome;
    naming_samples(names, [&] {
      outcome = try_float16(graph, islands, std::move(*given),
                            std::min(kLimit, request.max_error.value_or(kLimit)));
    });
    return conclusion(std::move(outcome), /*is_synthetic=*/false);
  }
  if (std::optional<Float16Result> result = try_shortened(graph, islands, source, request))
    return {std::move(result)};
  std::string first_failure;
  for (const int64_t length : trial_lengths(graph)) {
    std::optional<TrialOutcome> outcome;
    try {
      Graph repaired = graph;
      outcome = try_float16(repaired, islands, seeded_samples(graph, length, request), kLimit);
      graph = std::move(repaired);
    } catch (const Error& error) {
      if (first_failure.empty()) first_failure = error.what();
    }
    if (outcome) return conclusion(std::move(*outcome), /*is_synthetic=*/true);
  }
  return {summarize_islands(graph, islands),
          {fmt::format("fp16 was not tried, since the model does not run on seeded inputs; pass "
                       "--inputs ({})",
                       first_failure)}};
}

}  // namespace snugfit
