#include "api/batch.h"

#include <algorithm>
#include <map>
#include <set>

#include "api/conversion.h"
#include "api/formats.h"
#include "api/protected_files.h"
#include "api/verify.h"
#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

/// "w8" for the width that holds most of the weights; "fp32" or "fp16" if they are floats.
std::string bits_label(const Model& model, const Plan& plan) {
  std::map<std::string, int64_t> weights{{"fp32", 0}};
  for (size_t i = 0; i < plan.decisions.size(); ++i) {
    const Constant& constant = model.constants[i];
    const Decision& decision = plan.decisions[i];
    if (!constant.is_weight()) continue;
    const int bits = decision.action == Action::Encode ? decision.encoding.scheme.bits
                     : decision.action == Action::Cast
                         ? bits_of(decision.dtype)
                         : static_cast<int>(std::ceil(constant.information_bits()));
    weights[fmt::format("{}{}", bits > 8 ? "fp" : "w", bits)] += constant.values.count();
  }
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

fs::path file_name(const std::string& pattern, const std::string& stem, const std::string& bits,
                   const Format& format) {
  std::string name;
  try {
    name = fmt::format(fmt::runtime(pattern.empty() ? "{stem}" : pattern), fmt::arg("stem", stem),
                       fmt::arg("bits", bits));
  } catch (const fmt::format_error&) {
    fail("--name {}: the fields are {{stem}} and {{bits}}", pattern);
  }
  if (name.find('/') != std::string::npos)
    fail("--name {}: must be a file's name, with no folder", pattern);
  return !pattern.empty() && format_by_extension(name) == &format
             ? name
             : name + std::string(format.extensions.front());
}

std::string why_nothing_compresses(const WriteResult& result) {
  std::map<std::string, int64_t> reasons;
  for (const TensorResult& tensor : result.tensors)
    if (tensor.is_weight)
      ++reasons[tensor.note.empty() ? "stored as " + tensor.encoding + " already" : tensor.note];
  if (reasons.empty())
    return "it has no weights (float matrices that a product, a convolution or a look-up uses)";
  std::vector<std::string> parts;
  for (const auto& [reason, count] : reasons)
    parts.push_back(fmt::format("{}: {}", count_text(count, "weight"), reason));
  return fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace

Batch::Batch(Inputs& inputs, const fs::path& output, Into into, PlanRequest request,
             const Options& options, const Monitor& monitor)
    : inputs_(inputs),
      output_(named_path(output)),
      into_(into),
      options_(options),
      monitor_(monitor),
      is_as_asked_(request.rules.scheme || !request.rules.rules.empty() ||
                   !options.budget.empty()) {
  // A search takes time, so what is plainly wrong with the output is found before it.
  if (into == Into::File) {
    require_safe_place(output_, inputs.sources, options);
    require_replaceable(output_, {}, inputs.files, options.in_place);
  } else {
    side_files_ = side_files_to_copy(inputs.sources, output_);
  }
  plan_jobs(request);
  place_outputs();
  require_effect(request);
  if (may_widen(request) && widen_until_passing(choice_, inputs, request, options, monitor)) {
    has_widened_ = true;
    keep_recipe(request);
    place_outputs();
  }
  require_size(options.max_size);
}

void Batch::plan_jobs(PlanRequest& request) {
  if (is_search(options_, request)) {
    int64_t side_bytes = 0;
    for (const fs::path& file : side_files_) side_bytes += size_on_disk(file);
    for (const auto& [name, text] : inputs_.sources.made_files) side_bytes += std::ssize(text);
    choice_ = search_schemes(inputs_, request, side_bytes, options_, monitor_);
    return keep_recipe(request);
  }
  for (size_t i = 0; i < inputs_.prepared.size(); ++i) {
    Prepared& prepared = inputs_.prepared[i];
    request.model_names = {inputs_.sources.models[i].stem, inputs_.components[i]};
    in_context(prepared.source->path.native(), [&] {
      choice_.jobs.push_back(std::make_unique<Job>(
          prepared, make_plan(*prepared.model, *prepared.writer, request, prepared.surveys)));
    });
  }
}

void Batch::keep_recipe(const PlanRequest& request) {
  recipe_ = recipe_of(choice_.jobs, inputs_, request);
  require_replaceable(recipe_path(), {}, inputs_.files, options_.in_place);
  require_unclaimed(recipe_path(), std::ssize(recipe_));
}

bool Batch::may_widen(const PlanRequest& request) const {
  return request.compress && !request.rules.scheme && recipe_.empty() && inputs_.has_data() &&
         !inputs_.prepared.front().writer->native_scheme();
}

void Batch::place_outputs() {
  paths_.clear();
  std::set<fs::path> taken;
  const auto claim = [&](const fs::path& path, const std::vector<fs::path>& files) {
    if (!taken.insert(path).second) fail("{}: two files would get this name", path.string());
    require_replaceable(path, files, inputs_.files, options_.in_place);
  };
  for (size_t i = 0; i < choice_.jobs.size(); ++i) {
    const Prepared& prepared = inputs_.prepared[i];
    const std::string bits = bits_label(*prepared.model, choice_.jobs[i]->plan());
    paths_.push_back(into_ == Into::File
                         ? output_
                         : output_ / file_name(options_.name, inputs_.sources.models[i].stem, bits,
                                               prepared.format));
    require_safe_place(paths_.back(), inputs_.sources, options_);
    claim(paths_.back(), choice_.jobs[i]->draft().paths(paths_.back()));
    require_files_unclaimed(paths_.back(), choice_.jobs[i]->draft(), models_are_named());
  }
  for (const fs::path& file : side_files_) {
    claim(output_ / file.filename(), {});
    require_unclaimed(output_ / file.filename(), size_on_disk(file));
  }
  for (const auto& [name, text] : inputs_.sources.made_files) {
    claim(output_ / name, {});
    require_unclaimed(output_ / name, std::ssize(text));
  }
}

void Batch::require_effect(const PlanRequest& request) const {
  const std::vector<Rule>& rules = request.rules.rules;
  for (size_t i = 0; i < rules.size(); ++i)
    if (std::ranges::none_of(choice_.jobs,
                             [&](const auto& job) { return job->plan().rule_matched[i]; }))
      fail("{} matches no weight{}; \"snugfit inspect\" lists their names", rules[i].origin,
           did_you_mean_glob(rules[i].pattern,
                             tensor_names(inputs_.sources.models, /*weights_only=*/true)));
  if (!request.compress || !recipe_.empty() || request.rules.scheme == Scheme{Method::Float, 32})
    return;
  for (const auto& job : choice_.jobs)
    if (std::ranges::any_of(job->plan().decisions, &Decision::compresses)) return;
  const WriteResult first = choice_.jobs.front()->result(paths_.front());
  fail("{}: nothing would be compressed: {}", first.input, why_nothing_compresses(first));
}

void Batch::require_size(const std::string& max_size) const {
  const auto require = [](const WriteResult& result, int64_t limit) {
    if (result.bytes_after <= limit) return;
    std::vector<TensorResult> tensors = result.tensors;
    for (const WriteResult& model : result.models)
      tensors.insert(tensors.end(), model.tensors.begin(), model.tensors.end());
    std::ranges::stable_sort(tensors, std::greater(), &TensorResult::bytes);
    std::string largest;
    for (const TensorResult& tensor : std::span(tensors).first(std::min<size_t>(5, tensors.size())))
      largest +=
          fmt::format("\n  {}: {} as {}", tensor.name, size_text(tensor.bytes), tensor.encoding);
    fail<CheckFailed>(
        "{}: needs {} bytes ({}), but --max-size is {} bytes ({}); nothing was written. The "
        "largest tensors:{}",
        result.output, result.bytes_after, size_text(result.bytes_after), limit, size_text(limit),
        largest);
  };
  if (!max_size.empty()) return require(result(), parse_size(max_size));
  for (size_t i = 0; i < choice_.jobs.size(); ++i)
    if (const int64_t limit = choice_.jobs[i]->format().default_max_size; limit > 0)
      require(choice_.jobs[i]->result(paths_[i]), limit);
}

void Batch::write(Outputs& outputs, std::string_view stage) {
  if (into_ == Into::Folder) outputs.make_folder(output_);
  std::vector<ModelPtr> written;
  for (size_t i = 0; i < choice_.jobs.size(); ++i) {
    const StagedOutput& staged =
        models_are_named() ? outputs.stage_named(paths_[i]) : outputs.stage(paths_[i]);
    if (!options_.calibrate.empty()) choice_.jobs[i]->calibrate(inputs_.float_run(i), monitor_);
    written.push_back(choice_.jobs[i]->write(
        staged, fmt::format("{} {}", stage, inputs_.components[i]), monitor_));
  }
  check(written);
  for (const fs::path& file : side_files_) outputs.stage_copy(file, output_ / file.filename());
  for (const auto& [name, text] : inputs_.sources.made_files)
    outputs.stage(output_ / name).write(bytes_of(text));
  if (!recipe_.empty()) outputs.stage(recipe_path()).write(bytes_of(recipe_));
}

void Batch::check(const std::vector<ModelPtr>& written) {
  const bool exactly = options_.exhaustive || !options_.truth.empty();
  if (!exactly && !inputs_.has_data()) return;
  if (exactly) {
    for (size_t i = 0; i < written.size(); ++i) {
      VerifyResult result = check_exactness(inputs_.runnable()[i], inputs_.sources.models[i].stem,
                                            written[i], options_, monitor_);
      result.candidate = paths_[i];
      if (!result.passed) refuse_output(paths_[i], trimmed(to_text(result)));
      choice_.verdicts[{i}] = std::move(result);
    }
    return;
  }
  const auto refuses = [&](const VerifyResult& result) {
    const auto makes_nans = [](const Comparison& output) { return output.new_non_finite > 0; };
    return result.verdict == Verdict::Failed &&
           (!is_as_asked_ || options_.max_error || std::ranges::any_of(result.outputs, makes_nans));
  };
  for (const Group& group : inputs_.groups()) {
    std::vector<ModelPtr> own;
    for (const size_t model : group) own.push_back(written[model]);
    if (!choice_.verdicts.contains(group))
      choice_.verdicts[group] = inputs_.judge(group, own, refuses);
    VerifyResult& result = choice_.verdicts[group];
    result.candidate = group.size() > 1 ? output_ : paths_[group.front()];
    if (refuses(result))
      refuse_output(
          result.candidate,
          std::string(trimmed(to_text(result))) +
              (is_as_asked_ || options_.max_error
                   ? ""
                   : "\nTo accept a larger difference, give its limit with --max-error."));
    if (options_.max_error && result.verdict == Verdict::NothingShown)
      fail(
          "{}: was not written, because these inputs cannot show whether it is within --max-error: "
          "{}; pass real ones",
          result.candidate, result.doubts.front());
  }
}

std::optional<VerifyResult> Batch::verdict_on(const Group& group) const {
  const auto found = choice_.verdicts.find(group);
  if (options_.dry_run || found == choice_.verdicts.end()) return std::nullopt;
  return found->second;
}

WriteResult Batch::result() const {
  WriteResult folder{
      .output = output_, .dry_run = options_.dry_run, .warnings = inputs_.sources.warnings};
  for (size_t i = 0; i < choice_.jobs.size(); ++i) {
    folder.models.push_back(choice_.jobs[i]->result(paths_[i]));
    folder.models.back().dry_run = options_.dry_run;
    folder.models.back().comparison = verdict_on({i});
  }
  WriteResult& whole = into_ == Into::File ? folder.models.front() : folder;
  if (!recipe_.empty() && !options_.dry_run) whole.recipe = recipe_path();
  if (!options_.budget.empty() && !inputs_.has_data())
    whole.warnings.emplace_back(
        "with no --calibrate or --inputs, schemes were chosen by weight error, not by their effect "
        "on the outputs");
  if (has_widened_)
    whole.warnings.emplace_back(
        "int8 failed on these inputs, so the weights that matter most were widened");
  for (const auto& [group, verdict] : choice_.verdicts)
    if (!verdict.passed && !options_.dry_run)
      whole.warnings.push_back(verdict.failures.empty()
                                   ? fmt::format("the inputs show nothing of {}", verdict.candidate)
                                   : fmt::format("{} would fail verification: {}",
                                                 verdict.candidate, verdict.failures.front()));
  if (into_ == Into::File) return std::move(whole);
  if (choice_.verdicts.size() == 1 && choice_.verdicts.begin()->first.size() > 1)
    folder.comparison = verdict_on(choice_.verdicts.begin()->first);
  add_up_models(folder);
  folder.input = fs::path(folder.models.front().input).parent_path();
  for (const fs::path& file : side_files_) {
    folder.side_files.push_back(file.filename());
    folder.bytes_before += size_on_disk(file);
    folder.bytes_after += size_on_disk(file);
  }
  for (const auto& [name, text] : inputs_.sources.made_files) {
    folder.side_files.push_back(name);
    folder.bytes_after += std::ssize(text);
  }
  return folder;
}

PlanRequest plan_request(const Options& options, bool compress) {
  require_sound_checks(options);
  if (options.max_error && options.inputs.empty() && options.calibrate.empty())
    fail("--max-error needs --inputs or --calibrate to measure it on");
  return {.rules = rules_from(options),
          .compress = compress,
          .precision = requested_precision(options),
          .neural_engine = is_for_neural_engine(options)};
}

}  // namespace snugfit
