#include "pipeline/search.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "base/json.h"
#include "base/text.h"
#include "optimize/ladders.h"
#include "optimize/sensitivity.h"
#include "pipeline/verify.h"

namespace snugfit {
namespace {

/// Writes each job into the temporary folder, so that a candidate is judged as the output will be:
/// by its own runtime, from its files.
template <typename Check>
VerifyResult on_written(const std::vector<Job*>& jobs, const Check& check) {
  std::deque<StagedOutput> scratch;
  std::vector<ModelPtr> written;
  for (Job* job : jobs) {
    const std::string name =
        fmt::format("candidate{}{}", scratch.size(), job->format().extensions.front());
    written.push_back(job->write(scratch.emplace_back(fs::temp_directory_path() / name), {}, {}));
  }
  return check(written);
}

/// `jobs` has one for each model of the group.
VerifyResult judge_jobs(const Jobs& jobs, const Group& group, Inputs& inputs,
                        const WriteRequest& request, const Monitor& monitor) {
  std::vector<Job*> own;
  for (const size_t model : group) {
    if (!request.calibrate.empty()) jobs[model]->calibrate(inputs.float_run(model), monitor);
    own.push_back(jobs[model].get());
  }
  return on_written(
      own, [&](const std::vector<ModelPtr>& written) { return inputs.judge(group, written); });
}

/// Jobs by the index of their model, of which those outside one group are null, and their verdict.
struct Candidate {
  Jobs jobs;
  VerifyResult verdict;
};

/// Chooses among the ladders of some of the models.
class Search {
 public:
  Search(Inputs& inputs, const Group& models, PlanRequest planning, Widths widths,
         const WriteRequest& request, const Monitor& monitor)
      : inputs_(inputs), models_(models), request_(request), monitor_(monitor) {
    for (const size_t model : models) {
      Prepared& prepared = inputs.prepared[model];
      // A format that can be given a target is one whose schemes need different versions of an OS.
      const bool keeps_minimum_os = request.settings.target.empty() &&
                                    std::ranges::count(prepared.format.options, "target") > 0;
      planning.model_names = {inputs.sources.models[model].stem, inputs.components[model]};
      in_context(prepared.source->path.native(), [&] {
        bases_[model] = add_ladders(*prepared.model, *prepared.writer, planning, prepared.surveys,
                                    keeps_minimum_os, widths, model, ladders_);
      });
      if (inputs.has_data()) weigh_by_sensitivity(model);
    }
  }

  Jobs within_budget(int64_t other_bytes) {
    const int64_t budget = *request_.budget_bytes;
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

  /// The smallest candidate that does not fail or, if all do, the last that was tried. The
  /// predicted error falls along the widenings; real runs say where it is low enough.
  Candidate smallest_passing() {
    std::vector<Levels> path{Levels(ladders_.size())};
    for (const Widening step : widenings_by_merit(ladders_)) {
      path.push_back(path.back());
      path.back()[step.ladder] = step.level;
    }
    std::optional<Candidate> best;
    Candidate last;
    size_t low = 0;  // every place below it fails, and `high` passes
    size_t high = path.size();
    double ratio = 1;  // of measured to predicted squared error
    const int tries = request_.calibrate.empty() ? 12 : 6;
    for (int attempt = 0; low < high && (attempt < tries || !best); ++attempt) {
      size_t place = (low + high) / 2;
      if (request_.max_error && attempt < 4 && !std::isnan(ratio)) {
        const auto should_pass = [&](const Levels& levels) {
          return ratio * predicted_error(levels) <= *request_.max_error * *request_.max_error;
        };
        place = std::clamp<size_t>(std::ranges::find_if(path, should_pass) - path.begin(), low,
                                   high - 1);
      }
      last.jobs = jobs_for(path[place]);
      last.verdict = judge_jobs(last.jobs, models_, inputs_, request_, monitor_);
      if (monitor_.progress)
        monitor_.progress("searching", attempt + 1, std::max(tries, attempt + 1));
      ratio = std::pow(last.verdict.error, 2) / std::max(predicted_error(path[place]), 1e-30);
      if (last.verdict.verdict == Verdict::Failed) {
        low = place + 1;
      } else {
        high = place;
        best = std::exchange(last, {});
      }
    }
    return best ? std::move(*best) : std::move(last);
  }

  /// Narrows one weight at a time, the one with most to gain first, for as long as any can be.
  std::unique_ptr<Job> staying_exact() {
    const size_t model = models_.front();
    const auto check = [&](const Levels& levels) {
      return on_written({jobs_for(levels)[model].get()}, [&](const std::vector<ModelPtr>& written) {
        return check_exactness(inputs_.runnable()[model], inputs_.sources.models[model].stem,
                               written.front(), request_, {});
      });
    };
    Levels levels;
    for (const Ladder& ladder : ladders_) levels.push_back(ladder.rungs.size() - 1);
    if (const VerifyResult widest = check(levels); !widest.passed)
      fail<CheckFailed>("{}: is not exact even uncompressed: {}",
                        inputs_.prepared[model].source->path.string(), widest.failures.front());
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
    return std::move(jobs_for(levels)[model]);
  }

 private:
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
                              !request_.calibrate.empty(), monitor_.progress);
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
    Jobs jobs(inputs_.prepared.size());
    for (auto& [model, plan] : plans)
      jobs[model] = std::make_unique<Job>(inputs_.prepared[model], std::move(plan));
    return jobs;
  }

  Inputs& inputs_;
  Group models_;
  const WriteRequest& request_;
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

bool is_search(const WriteRequest& request) {
  return request.budget_bytes || (request.compresses && !request.rules.scheme &&
                                  (request.max_error || request.checks_exactly()));
}

Choice search_schemes(Inputs& inputs, const PlanRequest& planning, int64_t other_bytes,
                      const WriteRequest& request, const Monitor& monitor) {
  Group all(inputs.prepared.size());
  std::iota(all.begin(), all.end(), 0);
  if (request.budget_bytes)
    return {
        Search(inputs, all, planning, Widths::All, request, monitor).within_budget(other_bytes)};
  Choice choice{Jobs(all.size())};
  if (!request.max_error) {
    for (const size_t model : all)
      choice.jobs[model] =
          Search(inputs, {model}, planning, Widths::All, request, monitor).staying_exact();
    return choice;
  }
  for (const Group& group : inputs.groups()) {
    Candidate found =
        Search(inputs, group, planning, Widths::All, request, monitor).smallest_passing();
    if (found.verdict.verdict == Verdict::Failed)
      fail<CheckFailed>("{}: no choice of schemes is within an error of {:.3g}; at the widest, {}",
                        found.verdict.reference, *request.max_error,
                        found.verdict.failures.front());
    for (const size_t model : group) choice.jobs[model] = std::move(found.jobs[model]);
    choice.verdicts.emplace(group, std::move(found.verdict));
  }
  return choice;
}

bool widen_until_passing(Choice& choice, Inputs& inputs, const PlanRequest& planning,
                         const WriteRequest& request, const Monitor& monitor) {
  bool has_widened = false;
  for (const Group& group : inputs.groups()) {
    VerifyResult verdict = judge_jobs(choice.jobs, group, inputs, request, monitor);
    if (verdict.verdict == Verdict::Failed) {
      Candidate found = Search(inputs, group, planning, Widths::FromEightBits, request, monitor)
                            .smallest_passing();
      if (found.verdict.verdict == Verdict::Failed)
        continue;  // the check of the output will say why
      for (const size_t model : group) choice.jobs[model] = std::move(found.jobs[model]);
      verdict = std::move(found.verdict);
      has_widened = true;
    }
    choice.verdicts.emplace(group, std::move(verdict));
  }
  return has_widened;
}

std::string recipe_of(const Jobs& jobs, const Inputs& inputs, const PlanRequest& planning) {
  std::string text = "version = 1\nscheme = \"float32\"\n";
  const auto add = [&](const std::string& pattern, const std::string& scheme) {
    text += fmt::format("\n[[rule]]\nmatch = {}\nscheme = \"{}\"\n", json_text(pattern), scheme);
  };
  // A scheme with no block size of its own may fall back, which one that spells it out may not.
  for (const Rule& rule : planning.rules.rules) add(rule.pattern, rule.spelling);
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
