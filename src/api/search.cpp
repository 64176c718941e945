#include "api/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/conversion.h"
#include "api/verify.h"
#include "base/json.h"
#include "base/text.h"
#include "plan/ladders.h"
#include "plan/sensitivity.h"
#include "verify/compare.h"

namespace snugfit {
namespace {

/// Chooses among the ladders of some of the models.
class Search {
 public:
  Search(Inputs& inputs, const std::vector<size_t>& models, PlanRequest request,
         const Options& options, const Monitor& monitor)
      : inputs_(inputs), options_(options), monitor_(monitor) {
    for (const size_t model : models) {
      Prepared& prepared = inputs.prepared[model];
      request.model_names = {inputs.sources.models[model].stem, inputs.components[model]};
      in_context(prepared.source->path.native(), [&] {
        bases_[model] = add_ladders(*prepared.model, *prepared.writer, request, prepared.surveys,
                                    !options.target.empty(), model, ladders_);
      });
      if (inputs.has_data()) weigh_by_sensitivity(model);
    }
  }

  Jobs within_budget(int64_t other_bytes) {
    const int64_t budget = parse_size(options_.budget);
    const auto size_of = [&](const Levels& levels) {
      int64_t size = other_bytes;
      for (const auto& job : jobs_for(levels)) size += job->draft().size_bytes();
      return size;
    };
    if (const int64_t least = size_of(Levels(ladders_.size())); least > budget)
      fail<CheckFailed>("nothing fits in {} bytes; the smallest possible is {} bytes ({})", budget,
                        least, size_text(least));
    return jobs_for(fill_budget(ladders_, budget, size_of));
  }

  /// The predicted error falls along the widenings; real runs say where it is low enough.
  std::unique_ptr<Job> within_error(double limit) {
    const size_t model = bases_.begin()->first;
    std::vector<Levels> path{Levels(ladders_.size())};
    for (const Widening step : widenings_by_merit(ladders_)) {
      path.push_back(path.back());
      path.back()[step.ladder] = step.level;
    }
    std::unique_ptr<Job> best;
    double nearest = HUGE_VAL;
    size_t low = 0;  // every place below it fails, and `high` passes
    size_t high = path.size();
    double ratio = 1;  // of measured to predicted squared error
    const int tries = options_.calibrate.empty() ? 12 : 6;
    for (int attempt = 0; low < high && (attempt < tries || !best); ++attempt) {
      const auto should_pass = [&](const Levels& levels) {
        return ratio * predicted_error(levels) <= limit * limit;
      };
      const size_t guess = std::ranges::find_if(path, should_pass) - path.begin();
      const size_t place = attempt < 4 ? std::clamp(guess, low, high - 1) : (low + high) / 2;
      std::unique_ptr<Job> job = std::move(jobs_for(path[place]).front());
      if (!options_.calibrate.empty()) job->calibrate(inputs_.float_run(model), monitor_);
      const VerifyResult result = judge(*job, [&](const ModelPtr& written) {
        return compare_outputs(*inputs_.runnable()[model], *as_runnable(written, options_), limit,
                               &inputs_.judging_samples(model), options_, {}, Diagnosis::No);
      });
      if (monitor_.progress)
        monitor_.progress("searching", attempt + 1, std::max(tries, attempt + 1));
      ratio = result.error * result.error / std::max(predicted_error(path[place]), 1e-30);
      nearest = std::min(nearest, result.error);
      (result.passed ? high : low) = result.passed ? place : place + 1;
      if (result.passed) best = std::move(job);
    }
    if (!best)
      fail<CheckFailed>(
          "{}: no choice of schemes is within an error of {:.3g}; the nearest is {:.3g}",
          source_path(), limit, nearest);
    return best;
  }

  /// Narrows one weight at a time, the one with most to gain first, for as long as any can be.
  std::unique_ptr<Job> staying_exact() {
    const size_t model = bases_.begin()->first;
    const auto check = [&](const Levels& levels) {
      return judge(*jobs_for(levels).front(), [&](const ModelPtr& written) {
        return check_exactness(inputs_.runnable()[model], inputs_.sources.models[model].stem,
                               written, options_, {});
      });
    };
    Levels levels;
    for (const Ladder& ladder : ladders_) levels.push_back(ladder.rungs.size() - 1);
    if (const VerifyResult widest = check(levels); !widest.passed)
      fail<CheckFailed>("{}: is not exact even uncompressed: {}", source_path(),
                        widest.failures.front());
    std::vector<size_t> order(ladders_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t i) { return ladders_[i].rungs.back().bytes; });
    for (bool narrowed = true; narrowed;) {
      narrowed = false;
      for (const size_t i : order) {
        Levels trial = levels;
        for (trial[i] = 0; trial[i] < levels[i] && !check(trial).passed;) ++trial[i];
        narrowed = narrowed || trial[i] < levels[i];
        levels = trial;
      }
    }
    return std::move(jobs_for(levels).front());
  }

 private:
  std::string source_path() const { return inputs_.prepared[bases_.begin()->first].source->path; }

  void weigh_by_sensitivity(size_t model) {
    constexpr double kProbeError = 0.008;  // that of four bits, at which the effect is still linear
    std::map<size_t, Encoding> probes;
    for (const Ladder& ladder : ladders_) {
      if (ladder.model != model) continue;
      const Rung& probe = *std::ranges::min_element(ladder.rungs, {}, [](const Rung& rung) {
        return rung.decision.action == Action::Encode
                   ? std::abs(std::log((rung.error + 1e-30) / kProbeError))
                   : HUGE_VAL;
      });
      if (probe.decision.action == Action::Encode)
        probes[ladder.constant] = probe.decision.encoding;
    }
    const auto sensitivities =
        measure_sensitivities(inputs_.float_run(model), *inputs_.prepared[model].model, probes,
                              !options_.calibrate.empty(), monitor_.progress);
    double mean = 0;
    for (const auto& [constant, sensitivity] : sensitivities)
      mean += std::min(sensitivity, 1e6) / static_cast<double>(sensitivities.size());
    for (Ladder& ladder : ladders_) {
      if (ladder.model != model) continue;
      // A weight that the samples never reached, as in a branch not taken, may still matter.
      const auto found = sensitivities.find(ladder.constant);
      const double sensitivity = found != sensitivities.end() && found->second > 0 ? found->second
                                 : mean > 0                                        ? mean
                                                                                   : 1;
      for (Rung& rung : ladder.rungs) rung.error *= sensitivity;
    }
  }

  double predicted_error(const Levels& levels) const {
    double error = 0;
    for (size_t i = 0; i < levels.size(); ++i) error += ladders_[i].rungs[levels[i]].error;
    return error;
  }

  Jobs jobs_for(const Levels& levels) const {
    std::map<size_t, Plan> plans = bases_;
    for (size_t i = 0; i < levels.size(); ++i)
      plans[ladders_[i].model].decisions[ladders_[i].constant] =
          ladders_[i].rungs[levels[i]].decision;
    Jobs jobs;
    for (auto& [model, plan] : plans)
      jobs.push_back(std::make_unique<Job>(inputs_.prepared[model], std::move(plan)));
    return jobs;
  }

  /// A candidate is judged as the output will be: written out, and run by its own runtime.
  template <typename Check>
  static VerifyResult judge(Job& job, const Check& check) {
    const StagedOutput scratch(fs::temp_directory_path() /
                               fmt::format("candidate{}", job.format().extensions.front()));
    return check(job.write(scratch, {}, {}));
  }

  Inputs& inputs_;
  const Options& options_;
  const Monitor& monitor_;
  std::map<size_t, Plan> bases_;
  std::vector<Ladder> ladders_;
};

std::string scheme_of(const Decision& decision) {
  return decision.action == Action::Encode ? format_as(decision.encoding.scheme)
         : decision.compresses             ? "float16"
                                           : "float32";
}

}  // namespace

bool is_search(const Options& options, const PlanRequest& request) {
  const bool has_scheme = request.rules.scheme.has_value();
  if (!options.budget.empty() && has_scheme)
    fail(
        "--budget chooses the schemes, so it cannot go with --scheme, or with a recipe that has "
        "one");
  return !options.budget.empty() ||
         (request.compress && !has_scheme &&
          (options.max_error || options.exhaustive || !options.truth.empty()));
}

Jobs search_schemes(Inputs& inputs, const PlanRequest& request, int64_t other_bytes,
                    const Options& options, const Monitor& monitor) {
  std::vector<size_t> models(inputs.prepared.size());
  std::iota(models.begin(), models.end(), 0);
  if (!options.budget.empty())
    return Search(inputs, models, request, options, monitor).within_budget(other_bytes);
  Jobs jobs;
  // The errors of a chain's two models add up as squares.
  const double share = inputs.has_data() && inputs.chain() ? std::sqrt(0.5) : 1;
  for (const size_t model : models) {
    Search search(inputs, {model}, request, options, monitor);
    jobs.push_back(options.max_error ? search.within_error(*options.max_error * share)
                                     : search.staying_exact());
  }
  return jobs;
}

std::string recipe_of(const Jobs& jobs, const Inputs& inputs, const PlanRequest& request) {
  std::string text = "version = 1\nscheme = \"float32\"\n";
  const auto add = [&](const std::string& pattern, const std::string& scheme) {
    text += fmt::format("\n[[rule]]\nmatch = {}\nscheme = \"{}\"\n", json_text(pattern), scheme);
  };
  // A scheme with no block size of its own may fall back, which one that spells it out may not.
  for (const Rule& rule : request.rules.rules) add(rule.pattern, rule.spelling);
  for (size_t model = 0; model < jobs.size(); ++model) {
    const std::vector<Constant>& constants = inputs.prepared[model].model->constants;
    const std::string prefix = jobs.size() > 1 ? inputs.sources.models[model].stem + "/" : "";
    for (size_t i = 0; i < constants.size(); ++i) {
      const Decision& decision = jobs[model]->plan().decisions[i];
      if (!constants[i].is_weight() || decision.is_fixed ||
          (!decision.compresses && !decision.note.empty()))
        continue;
      add(prefix + constants[i].name, scheme_of(decision));
      for (const std::string& alias : constants[i].aliases)
        add(prefix + alias, scheme_of(decision));
    }
  }
  return text;
}

}  // namespace snugfit
