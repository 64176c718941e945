#include "optimize/float16/trial.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "base/cast.h"
#include "base/error.h"
#include "base/floats.h"
#include "engine/sample_failure.h"
#include "graph/multiply_adds.h"
#include "graph/output_kinds.h"
#include "graph/passes/narrow_to_float16.h"
#include "optimize/float16/deviation.h"
#include "optimize/float16/summary.h"
#include "optimize/float16/suspects.h"

namespace snugfit {
namespace {

/// Further samples only show the range of each value.
constexpr size_t kMostTraced = 32;
/// Rounding that merely adds up stays below this.
constexpr double kGrossError = 0.1;
/// A model with fewer weights gains so little from fp16 that any repair is worth making.
constexpr double kFewWeights = 1 << 17;

constexpr int kLeastRuns = 8;
constexpr double kSmallShare = 0.05;
/// A repair aims at this share of the limit.
constexpr double kAim = 0.5;

/// A cheap repair keeps a small share of the multiply-adds in fp32.
enum class Cost : uint8_t { Cheap, Costly };

/// The ops that a trial keeps in fp32, and how the graph runs with them.
struct Attempt {
  Float32Reasons kept;
  std::vector<Trace> traces;
  std::vector<Deviation> deviations;
};

Tensor rounded(const Tensor& tensor) {
  if (tensor.dtype() != DType::Float32) return tensor;
  return Tensor::deferred(DType::Float32, tensor.shape(), [tensor] {
    std::vector<float> values = to_floats(tensor);
    round_to(DType::Float16, values);
    return Bytes::owning(std::move(values));
  });
}

class Trial {
 public:
  Trial(Graph& graph, const Float32Islands& islands, Samples samples, double limit)
      : graph_(graph), islands_(islands), samples_(std::move(samples)), limit_(limit) {
    for (const auto& [name, tensor] : graph.constants)
      weights_ += static_cast<double>(tensor.count());
    trace_reference();
  }

  /// Says whether it changed the graph.
  bool rescale(Rescaling which) {
    const int64_t count = rescale_values(graph_, tracer_->peaks(), which, islands_.reasons);
    if (count == 0) return false;
    rescaled_ += count;
    islands_ = find_float32_islands(graph_);
    trace_reference();
    return true;
  }

  /// Runs the graph with only the ops that overflow added to its islands, and says whether it
  /// passes.
  bool start() {
    best_ = attempt(without_islands(overflowing_ops(graph_, tracer_->peaks())));
    return excess(best_) <= 1;
  }

  /// Cheap repairs come first. Costly ones are not made for a sample on which the model is chaotic.
  void search() {
    runs_left_ = affordable_runs();
    improve_all(Cost::Cheap);
    if (samples_.synthetic && excess(best_) > 1) allow_for_chaos();
    runs_left_ = std::max(runs_left_, kLeastRuns / 2);
    improve_all(Cost::Costly);
    prune();
  }

  bool has_repairs() const { return rescaled_ > 0 || !best_.kept.empty(); }

  Float32Islands islands() const { return islands_with(best_.kept); }

  TrialOutcome outcome() const {
    TrialOutcome outcome{summarize_islands(graph_, islands(), counts())};
    outcome.result.rescaled_values = rescaled_;
    outcome.result.trial_inputs = samples_.origin;
    for (size_t i = 0; i < limits_.size() && compares_something(); ++i) {
      const double error = best_.deviations[i].error;
      const bool is_chaos = error > limit_ && error <= limits_[i];
      if (!is_chaos)
        outcome.result.trial_error = std::max(error, outcome.result.trial_error.value_or(0));
    }
    const auto badness = [&](size_t i) { return std::pair(is_fault(i), excess(best_, i)); };
    size_t worst = 0;
    for (size_t i = 0; i < limits_.size(); ++i)
      if (badness(i) > badness(worst)) worst = i;
    if (excess(best_, worst) <= 1) return outcome;
    outcome.remaining_error = describe_error(worst);
    outcome.is_fault = is_fault(worst);
    return outcome;
  }

 private:
  void trace_reference() {
    while (true) {
      try {
        tracer_.emplace(graph_, samples_.samples, kMostTraced);
        break;
      } catch (const SampleFailure& failure) {
        if (!samples_.synthetic || failure.sample == 0) throw;
        const auto place = static_cast<ptrdiff_t>(failure.sample);
        samples_.samples.erase(samples_.samples.begin() + place);
        samples_.names.erase(samples_.names.begin() + place);
      }
    }
    limits_.assign(tracer_->samples().size(), limit_);
  }

  Float32Reasons without_islands(Float32Reasons ops) const {
    Float32Reasons floats;
    for_each_node(graph_.main, [&](const Node& node) {
      if (islands_.safe_in_float16.contains(node.output()) &&
          (computes_in_float32(graph_, node) || node.is("Cast")))
        floats.insert(ops.extract(node.output()));
    });
    return floats;
  }

  Float32Islands islands_with(const Float32Reasons& kept) const {
    Float32Islands islands = islands_;
    islands.add(kept);
    return islands;
  }

  Attempt attempt(Float32Reasons kept) {
    --runs_left_;
    Graph narrowed = graph_;
    narrow_to_float16(narrowed, islands_with(kept));
    Attempt made{std::move(kept), tracer_->run(std::move(narrowed), tracer_->samples())};
    made.deviations = deviations(graph_, *tracer_, made.traces, samples_.synthetic);
    return made;
  }

  /// A sample's error over its limit.
  double excess(const Attempt& attempt, size_t sample) const {
    return attempt.deviations[sample].error / limits_[sample];
  }

  double excess(const Attempt& attempt) const {
    double largest = 0;
    for (size_t i = 0; i < limits_.size(); ++i) largest = std::max(largest, excess(attempt, i));
    return largest;
  }

  ElementCounts counts() const {
    return [this](const std::string& name) -> std::optional<int64_t> {
      const Fingerprint* value = tracer_->reference().front().find(name);
      return value != nullptr ? std::optional(value->count()) : std::nullopt;
    };
  }

  /// It follows from sizes and not from a clock, so that a model always gets the same repairs.
  int affordable_runs() const {
    double nanoseconds = 3 * weights_;
    for_each_node(graph_.main, [&](const Node& node) {
      const double work = multiply_adds(graph_, node, counts()) / 50 +
                          3 * static_cast<double>(counts()(node.output()).value_or(0));
      nanoseconds += 2e5 + work * static_cast<double>(limits_.size());
    });
    return static_cast<int>(std::clamp(5e9 / nanoseconds, double{kLeastRuns}, 64.0));
  }

  /// A made-up input may be one on which the model is chaotic. Merely rounding the inputs and the
  /// embeddings then moves its outputs, and fp16 is held to a multiple of that.
  void allow_for_chaos() {
    constexpr double kRoundingsInModel = 10;
    Graph graph = graph_;
    for (const Node& node : graph.main.nodes)
      if (node.is("Gather") && graph.constant(node.input(0)) != nullptr &&
          islands_.safe_in_float16.contains(node.output()))
        graph.constants.at(node.input(0)) = rounded(graph_.constants.at(node.input(0)));
    // An input that only fp32 ops read is never rounded.
    const GraphIndex index(graph_);
    const Float32Islands islands = this->islands();
    const auto is_narrowed = [&](const Node* user) {
      return islands.safe_in_float16.contains(user->output());
    };
    std::vector<Sample> samples = tracer_->samples();
    for (Sample& sample : samples)
      for (auto& [name, tensor] : sample)
        if (std::ranges::any_of(index.users(name), is_narrowed)) tensor = rounded(tensor);
    const std::vector<Deviation> moved =
        deviations(graph_, *tracer_, tracer_->run(std::move(graph), std::move(samples)), true);
    for (size_t i = 0; i < limits_.size(); ++i)
      if (std::isfinite(moved[i].error))
        limits_[i] = std::max(limit_, kRoundingsInModel * moved[i].error);
  }

  /// The least change of pitch gives another waveform, which sounds the same.
  bool is_about_waveform(size_t sample) const {
    const std::string& value = best_.deviations[sample].value;
    const Sample& tensors = tracer_->reference()[sample].tensors;
    return tensors.contains(value) &&
           OutputKinds(&graph_).of(value, tensors.at(value)).kind == OutputKind::Audio;
  }

  /// The share of the multiply-adds that may stay in fp32 for a sample's sake.
  double allowed_share(size_t sample, Cost cost) const {
    const double error = best_.deviations[sample].error;
    if (cost == Cost::Cheap) return kSmallShare;
    if (std::isinf(error) || weights_ < kFewWeights) return 1;
    const bool is_sure = !samples_.synthetic || error > kGrossError;
    return is_sure && !is_about_waveform(sample) ? 0.5 : 0;
  }

  /// Leaves out the costliest of `more`'s products, until they and what is kept fit the share.
  void trim_to_share(Float32Reasons& more, double share) const {
    const Float32Islands now = islands();
    std::multimap<double, std::string> products;
    double room = 0;
    for_each_node(graph_.main, [&](const Node& node) {
      const double cost = multiply_adds(graph_, node, counts());
      const bool is_kept = now.reasons.contains(node.output());
      room += (is_kept ? share - 1 : share) * cost;
      if (cost > 0 && !is_kept && more.contains(node.output()))
        products.emplace(cost, node.output());
    });
    for (const auto& [cost, name] : products) {
      room -= cost;
      if (room < 0 && share < 1) more.erase(name);
    }
  }

  /// The repairs within a share, each with what is kept already, the cheapest first.
  std::vector<Float32Reasons> repairs_for(size_t sample, double share) const {
    // A slight error on an extreme made-up input is not worth a cast at every layer.
    const bool may_spread = sample == 0 || allowed_share(sample, Cost::Costly) > 0;
    const auto ops_now = std::ssize(islands().reasons);
    std::map<double, Float32Reasons> by_cost;
    for (Float32Reasons& more :
         possible_repairs(graph_, tracer_->reference()[sample], best_.traces[sample])) {
      trim_to_share(more, share);
      Float32Reasons kept = best_.kept;
      kept.merge(without_islands(std::move(more)));
      const Float16Result cost = summarize_islands(graph_, islands_with(kept), counts());
      // A few more products cost less than a cast before and after every layer.
      const double price = cost.float32_share + kSmallShare *
                                                    static_cast<double>(cost.float32_ops) /
                                                    static_cast<double>(cost.ops + 1);
      const bool is_widespread = 4 * (cost.float32_ops - ops_now) > cost.ops;
      if (kept.size() > best_.kept.size() && (may_spread || !is_widespread))
        by_cost.emplace(price, std::move(kept));
    }
    std::vector<Float32Reasons> repairs;
    for (auto& [cost, kept] : by_cost) repairs.push_back(std::move(kept));
    return repairs;
  }

  /// Takes the cheapest repair that cures the sample or, if none does, that does about as well as
  /// the largest. Says whether the error fell enough to be worth a repair.
  bool improve(size_t sample, Cost cost) {
    const double share = allowed_share(sample, cost);
    std::vector<Float32Reasons> repairs =
        share > 0 ? repairs_for(sample, share) : std::vector<Float32Reasons>();
    if (repairs.empty()) return false;
    Attempt found = attempt(std::move(repairs.back()));
    repairs.pop_back();
    const double least = excess(found, sample);
    if (!(least <= 1 || least < excess(best_, sample) / 2)) return false;
    // The aim is below the limit, for the sake of inputs that are not tried.
    const double aim = least <= 1 ? std::clamp(1.25 * least, kAim, 1.0) : 1.25 * least;
    for (Float32Reasons& kept : repairs) {
      if (runs_left_ <= 0) break;
      if (Attempt next = attempt(std::move(kept)); excess(next, sample) <= aim) {
        found = std::move(next);
        break;
      }
    }
    best_ = std::move(found);
    return true;
  }

  /// The worst sample comes first, since its repair may cure the others.
  void improve_all(Cost cost) {
    std::set<size_t> given_up;
    while (runs_left_ > 0) {
      std::optional<size_t> worst;
      for (size_t i = 0; i < limits_.size(); ++i)
        if (!given_up.contains(i) && excess(best_, i) > (worst ? excess(best_, *worst) : 1))
          worst = i;
      if (!worst) return;
      if (!improve(*worst, cost)) given_up.insert(*worst);
    }
  }

  /// Gives back to fp16 the ops that the repairs do not need: first the products, and then shorter
  /// and shorter runs of ops. Each error stays well within its limit, or about where it was.
  void prune() {
    std::vector<double> allowed;
    for (size_t i = 0; i < limits_.size(); ++i)
      allowed.push_back(
          std::max({kAim * limit_, std::min(limits_[i], 1.1 * best_.deviations[i].error),
                    best_.deviations[i].error}));
    const auto try_without = [&](std::span<const std::string> names) {
      Float32Reasons kept = best_.kept;
      for (const std::string& name : names) kept.erase(name);
      if (runs_left_ <= 0 || kept.size() == best_.kept.size()) return;
      Attempt next = attempt(std::move(kept));
      for (size_t i = 0; i < allowed.size(); ++i)
        if (!(next.deviations[i].error <= allowed[i])) return;
      best_ = std::move(next);
    };
    const auto removable = [&](bool only_products) {
      std::vector<std::string> names;
      for_each_node(graph_.main, [&](const Node& node) {
        const auto found = best_.kept.find(node.output());
        if (found != best_.kept.end() && found->second != Float32Reason::Overflow &&
            (!only_products || has_multiply_adds(node)))
          names.push_back(node.output());
      });
      return names;
    };
    for (const bool only_products : {true, false}) {
      for (size_t length = (removable(only_products).size() + 1) / 2; length > 0;
           length = length > 1 ? (length + 1) / 2 : 0) {
        const std::vector<std::string> names = removable(only_products);
        for (size_t at = 0; at < names.size(); at += length)
          try_without(std::span(names).subspan(at, std::min(length, names.size() - at)));
      }
    }
  }

  bool compares_something() const {
    return !tracer_->decisions().empty() ||
           std::ranges::any_of(tracer_->reference(), [&](const Trace& trace) {
             return std::ranges::any_of(graph_.main.outputs, [&](const std::string& output) {
               return trace.find(output) != nullptr && trace.find(output)->rms() > 0;
             });
           });
  }

  /// Noise is no input that a model was trained for, and may be a few percent off where real inputs
  /// are not. The judge gives the verdict on real inputs, by the measure that suits each output.
  bool is_fault(size_t sample) const {
    const double error = best_.deviations[sample].error;
    return std::isinf(error) || (samples_.synthetic && sample == 0 && excess(best_, sample) > 1 &&
                                 error > kGrossError && !is_about_waveform(sample));
  }

  std::string describe_error(size_t sample) const {
    const auto& [error, value] = best_.deviations[sample];
    const std::vector<const Node*> nodes =
        suspects(graph_, tracer_->reference()[sample], best_.traces[sample]);
    return fmt::format(
        "in fp16, \"{}\" {} on {}; {}", value,
        std::isinf(error) ? "has NaNs or infinities" : fmt::format("is {:.3g}% off", 100 * error),
        samples_.names[sample],
        nodes.empty() ? "the error builds up over many ops"
                      : "the error grows most at " + nodes.front()->label());
  }

  Graph& graph_;
  Float32Islands islands_;
  Samples samples_;
  const double limit_;
  double weights_ = 0;
  std::optional<Tracer> tracer_;
  std::vector<double> limits_;  // for each traced sample
  Attempt best_;
  int64_t rescaled_ = 0;
  int runs_left_ = 0;
};

}  // namespace

TrialOutcome try_float16(Graph& graph, Float32Islands& islands, Samples samples, double limit) {
  Trial trial(graph, islands, std::move(samples), limit);
  trial.rescale(Rescaling::LargeValues);
  if (!trial.start() && !(trial.rescale(Rescaling::SmallValues) && trial.start())) trial.search();
  islands = trial.islands();
  return trial.outcome();
}

std::optional<Float16Result> passes_in_float16(const Graph& graph, const Float32Islands& islands,
                                               Samples samples, double limit) {
  Graph copy = graph;
  Trial trial(copy, islands, std::move(samples), limit);
  if (trial.rescale(Rescaling::LargeValues) || !trial.start() || trial.has_repairs())
    return std::nullopt;
  return trial.outcome().result;
}

}  // namespace snugfit
