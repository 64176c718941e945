#include "pipeline/search.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <numeric>

#include "base/json.h"
#include "base/text.h"
#include "optimize/search.h"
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

/// `jobs` has one for each model of the group. With a `search_margin`, they are a search's
/// candidate.
VerifyResult judge_jobs(const Jobs& jobs, const Group& group, Inputs& inputs,
                        const WriteRequest& request, const Monitor& monitor,
                        std::optional<double> search_margin = std::nullopt) {
  std::vector<Job*> own;
  for (const size_t model : group) {
    if (!request.calibrate.empty()) jobs[model]->calibrate(inputs.float_run(model), monitor);
    own.push_back(jobs[model].get());
  }
  return on_written(own, [&](const std::vector<ModelPtr>& written) {
    return search_margin ? inputs.judge_candidate(group, written, *search_margin)
                         : inputs.judge(group, written);
  });
}

/// Jobs by the index of their model, of which those outside one group are null, and their verdict.
struct Judged {
  Jobs jobs;
  VerifyResult verdict;
};

/// Chooses a scheme for each weight of some of the models.
class Search {
 public:
  Search(Inputs& inputs, const Group& models, PlanRequest planning, ChoiceRequest wanted,
         const WriteRequest& request, const Monitor& monitor)
      : inputs_(inputs), models_(models), request_(request), monitor_(monitor) {
    for (const size_t model : models) {
      Prepared& prepared = inputs.prepared[model];
      planning.model_names = {inputs.sources.models[model].stem, inputs.components[model]};
      wanted.model = model;
      if (!request.calibrate.empty())
        wanted.importance = std::bind_front(&FloatRun::importance_of, &inputs.float_run(model));
      in_context(prepared.source->path.native(), [&] {
        bases_[model] = add_choices(*prepared.model, *prepared.writer, planning,
                                    prepared.statistics, wanted, choices_);
      });
    }
  }

  int64_t least_size() const { return size_of(Selection(choices_.size())); }

  /// The smallest candidates must fit. A `warning` goes into the result.
  Jobs within_budget(int64_t budget, const std::string& warning) {
    weigh_choices();
    if (!warning.empty())
      for (Candidate& candidate : choices_.front().candidates) candidate.decision.warning = warning;
    return jobs_for(fill_budget(choices_, budget, std::bind_front(&Search::size_of, this)));
  }

  /// The smallest selection that does not fail or, if all do, the last that was tried.
  Judged smallest_passing(double margin = 0) {
    weigh_choices();
    std::optional<Judged> best;
    Judged last;
    const int tries = request_.calibrate.empty() ? 12 : 6;
    int done = 0;
    find_smallest_passing(choices_, tries, request_.max_error, [&](const Selection& selection) {
      last.jobs = jobs_for(selection);
      last.verdict = judge_jobs(last.jobs, models_, inputs_, request_, monitor_, margin);
      ++done;
      if (monitor_.progress) monitor_.progress("searching", done, std::max(tries, done));
      const Trial trial{last.verdict.verdict != Verdict::Failed, last.verdict.error};
      if (trial.passed) best = std::exchange(last, {});
      return trial;
    });
    return best ? std::move(*best) : std::move(last);
  }

  std::unique_ptr<Job> staying_exact() {
    const size_t model = models_.front();
    const auto check = [&](const Selection& selection) {
      return on_written(
          {jobs_for(selection)[model].get()}, [&](const std::vector<ModelPtr>& written) {
            return check_exactness(inputs_.runnable()[model], inputs_.sources.models[model].stem,
                                   written.front(), request_, {});
          });
    };
    if (const VerifyResult widest = check(largest_selection(choices_)); !widest.passed)
      fail<CheckFailed>("{}: is not exact even uncompressed: {}",
                        inputs_.prepared[model].source->path.string(), widest.failures.front());
    const Selection selection =
        narrow_while_passing(choices_, [&](const Selection& trial) { return check(trial).passed; });
    return std::move(jobs_for(selection)[model]);
  }

 private:
  void weigh_choices() {
    if (!inputs_.has_data() || std::exchange(is_weighed_, true)) return;
    for (auto first = choices_.begin(); first != choices_.end();) {
      const size_t model = first->model;
      const auto last = std::find_if(first, choices_.end(),
                                     [&](const WeightChoice& c) { return c.model != model; });
      weigh_by_sensitivity({first, last}, inputs_.float_run(model), *inputs_.prepared[model].model,
                           !request_.calibrate.empty(), monitor_.progress);
      first = last;
    }
  }

  int64_t size_of(const Selection& selection) const {
    int64_t size = 0;
    for (const auto& job : jobs_for(selection)) size += job->draft().size_bytes();
    return size;
  }

  Jobs jobs_for(const Selection& selection) const {
    std::map<size_t, Plan> plans = bases_;
    for (size_t i = 0; i < selection.size(); ++i)
      plans[choices_[i].model].decisions[choices_[i].weight] =
          choices_[i].candidates[selection[i]].decision;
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
  Choices choices_;
  bool is_weighed_ = false;
};

/// A budget that no form which stays compressed can meet is met with the others.
Jobs search_within_budget(Inputs& inputs, const Group& models, const PlanRequest& planning,
                          int64_t other_bytes, const WriteRequest& request,
                          const Monitor& monitor) {
  const int64_t budget = *request.budget_bytes;
  std::string warning;
  for (bool smallest = request.smallest_download;; smallest = true) {
    Search search(inputs, models, planning, {.smallest_download = smallest}, request, monitor);
    const int64_t least = search.least_size() + other_bytes;
    if (least <= budget) return search.within_budget(budget - other_bytes, warning);
    if (smallest)
      fail<CheckFailed>("nothing fits in {} bytes; the smallest possible is {} bytes ({})", budget,
                        least, size_text(least));
    warning = fmt::format(
        "forms that stay compressed in memory need {} bytes ({}) or more, so this budget takes "
        "some that the runtime expands when it loads them",
        least, size_text(least));
  }
}

/// The verdict is that of clips which the search has not seen. If its first choice fails on them, a
/// more cautious search follows.
Judged within_word_limit(Search& search, const Group& group, Inputs& inputs,
                         const WriteRequest& request, const Monitor& monitor) {
  const auto checked = [&](double margin) {
    Judged found = search.smallest_passing(margin);
    found.verdict = judge_jobs(found.jobs, group, inputs, request, monitor);
    return found;
  };
  Judged first = checked(1);
  if (first.verdict.verdict != Verdict::Failed) return first;
  Judged second = checked(3);
  if (second.verdict.verdict == Verdict::Failed)
    fail<CheckFailed>(
        "{}: nothing was written, since what the search found misses --max-wer on {}: {}. Give "
        "it more speech, or name a --scheme",
        second.verdict.reference, second.verdict.inputs, second.verdict.failures.front());
  second.verdict.warnings.push_back(fmt::format(
      "the search's first choice failed the final check ({}), so this is a more cautious one",
      first.verdict.failures.front()));
  return second;
}

std::string scheme_of(const Decision& decision) {
  return decision.action == Action::Encode ? format_as(decision.encoding.scheme)
         : decision.compresses             ? "float16"
                                           : "float32";
}

}  // namespace

bool is_search(const WriteRequest& request) {
  return request.budget_bytes || (request.compresses && !request.rules.scheme &&
                                  (request.has_limit() || request.checks_exactly()));
}

Choice search_schemes(Inputs& inputs, const PlanRequest& planning, int64_t other_bytes,
                      const WriteRequest& request, const Monitor& monitor) {
  Group all(inputs.prepared.size());
  std::iota(all.begin(), all.end(), 0);
  if (request.budget_bytes)
    return {search_within_budget(inputs, all, planning, other_bytes, request, monitor)};
  Choice choice{Jobs(all.size())};
  if (!request.has_limit()) {
    for (const size_t model : all)
      choice.jobs[model] =
          Search(inputs, {model}, planning, {.smallest_download = true}, request, monitor)
              .staying_exact();
    return choice;
  }
  for (const Group& group : inputs.groups()) {
    Search search(inputs, group, planning, {.smallest_download = request.smallest_download},
                  request, monitor);
    Judged found = request.max_wer ? within_word_limit(search, group, inputs, request, monitor)
                                   : search.smallest_passing();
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
      Judged found =
          Search(inputs, group, planning,
                 {.widths = Widths::FromEightBits, .smallest_download = request.smallest_download},
                 request, monitor)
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
