#include "api/batch.h"

#include <algorithm>
#include <map>
#include <set>

#include "api/conversion.h"
#include "api/formats.h"
#include "api/verify.h"
#include "base/error.h"
#include "base/text.h"

namespace snugfit {
namespace {

void drop_tensors(const std::vector<std::string>& patterns, std::vector<Source>& sources) {
  for (const std::string& pattern : patterns) {
    size_t dropped = 0;
    const auto matches = [&](const std::string& name) { return matches_glob(pattern, name); };
    for (const Source& source : sources) {
      for (Constant& constant : source.model->constants) {
        dropped += std::erase_if(constant.aliases, matches);
        if (!matches(constant.name) || constant.aliases.empty()) continue;
        constant.name = constant.aliases.front();
        constant.aliases.erase(constant.aliases.begin());
        ++dropped;
      }
      dropped += std::erase_if(source.model->constants,
                               [&](const Constant& c) { return matches(c.name); });
    }
    if (dropped == 0)
      fail("--drop {} matches no tensor; \"snugfit inspect\" lists their names", pattern);
  }
}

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

Inputs::Inputs(Sources opened, const Format* format, bool compress, const Options& options)
    : sources(std::move(opened)), components(component_names(sources.models)) {
  drop_tensors(options.drop, sources.models);
  for (const Source& source : sources.models) {
    files.insert(files.end(), source.model->files.begin(), source.model->files.end());
    in_context(source.model->path.native(), [&] {
      const Format& target = format != nullptr ? *format : writable_format(source.model->format);
      if (target.has_graph && !options.drop.empty())
        fail("--drop is for checkpoints; a graph needs all its tensors");
      if (target.name != "mnn" && !options.biz_code.empty()) fail("--biz-code is for .mnn outputs");
      if (target.name != "onnx" && options.standard_ops)
        fail("--standard-ops is for .onnx outputs");
      if (!target.has_graph && !options.target.empty())
        fail("--target does not apply to {}", target.name);
      if (target.name != "boopit" && !(options.config.empty() && options.extra.empty()))
        fail("--config and --extra are for .boopit outputs");
      prepared.emplace_back(source, target, compress, options);
    });
  }
  for (const std::string& file : {options.recipe, options.inputs})
    if (fs::is_regular_file(file)) files.emplace_back(file);
}

Batch::Batch(Inputs& inputs, const fs::path& output, Into into, PlanRequest request,
             const Options& options)
    : inputs_(inputs), output_(named_path(output)), into_(into), options_(options) {
  for (size_t i = 0; i < inputs.prepared.size(); ++i) {
    Prepared& prepared = inputs.prepared[i];
    const std::string& stem = inputs.sources.models[i].stem;
    request.model_names = {stem, inputs.components[i]};
    const Job& job = *in_context(prepared.source->path.native(),
                                 [&] { return &jobs_.emplace_back(prepared, request); });
    paths_.push_back(into == Into::File
                         ? output_
                         : output_ / file_name(options.name, stem,
                                               bits_label(*prepared.model, job.plan()),
                                               prepared.format));
    require_replaceable(paths_.back(), job.draft().paths(paths_.back()), inputs.files,
                        options.in_place);
  }
  std::set<fs::path> taken(paths_.begin(), paths_.end());
  if (taken.size() < paths_.size())
    fail("{}: two models would get one name there", output_.string());
  if (into == Into::Folder) {
    for (const fs::path& file : inputs.sources.side_files) {
      const fs::path copy = output_ / file.filename();
      if (contains_path(copy, file)) continue;  // it is there already
      if (!taken.insert(copy).second) fail("{}: two files would get this name", copy.string());
      require_replaceable(copy, {}, inputs.files, options.in_place);
      side_files_.push_back(file);
    }
  }
  require_effect(request);
  require_size(options.max_size);
}

void Batch::require_effect(const PlanRequest& request) const {
  const std::vector<Rule>& rules = request.rules.rules;
  for (size_t i = 0; i < rules.size(); ++i)
    if (std::ranges::none_of(jobs_, [&](const Job& job) { return job.plan().rule_matched[i]; }))
      fail("{} matches no weight; \"snugfit inspect\" lists their names", rules[i].origin);
  if (!request.compress || request.rules.scheme == Scheme{Method::Float, 32}) return;
  for (const Job& job : jobs_)
    if (std::ranges::any_of(job.plan().decisions, &Decision::compresses)) return;
  const WriteResult first = jobs_.front().result(paths_.front());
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
  for (size_t i = 0; i < jobs_.size(); ++i)
    if (const int64_t limit = jobs_[i].format().default_max_size; limit > 0)
      require(jobs_[i].result(paths_[i]), limit);
}

void Batch::write(Outputs& outputs, std::string_view stage, const Monitor& monitor) {
  if (into_ == Into::Folder) outputs.make_folder(output_);
  for (size_t i = 0; i < jobs_.size(); ++i) {
    const std::string label = fmt::format("{} {}", stage, inputs_.components[i]);
    jobs_[i].write(outputs.stage(paths_[i]), label, options_, monitor);
  }
  for (const fs::path& file : side_files_)
    outputs.stage(output_ / file.filename()).write(MappedFile(file).read().span());
}

WriteResult Batch::result() const {
  WriteResult folder{
      .output = output_, .dry_run = options_.dry_run, .warnings = inputs_.sources.warnings};
  for (size_t i = 0; i < jobs_.size(); ++i) {
    folder.models.push_back(jobs_[i].result(paths_[i]));
    folder.models.back().dry_run = options_.dry_run;
  }
  if (into_ == Into::File) return std::move(folder.models.front());
  add_up_models(folder);
  folder.input = fs::path(folder.models.front().input).parent_path();
  for (const fs::path& file : side_files_) {
    folder.side_files.push_back(file.filename());
    folder.bytes_before += size_on_disk(file);
    folder.bytes_after += size_on_disk(file);
  }
  return folder;
}

PlanRequest plan_request(const Options& options, bool compress) {
  require_sound_checks(options);
  if (options.max_error && options.inputs.empty())
    fail("--max-error needs --inputs to measure it on");
  return {.rules = rules_from(options),
          .compress = compress,
          .precision = requested_precision(options)};
}

}  // namespace snugfit
