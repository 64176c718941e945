#include "verify/compare.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "engine/spool.h"
#include "verify/carry.h"
#include "verify/difference.h"
#include "verify/divergence.h"
#include "verify/names.h"
#include "verify/synthetic_samples.h"
#include "verify/transcripts.h"

namespace snugfit {
namespace {

/// The narrowest width that holds a twentieth of the weights: one small tensor excuses nothing.
double typical_bits(const Model& model) {
  std::map<double, int64_t> counts;
  int64_t total = 0;
  for (const Constant& constant : model.constants) {
    if (!constant.is_weight()) continue;
    counts[constant.information_bits()] += constant.values.count();
    total += constant.values.count();
  }
  int64_t narrower = 0;
  for (const auto& [bits, count] : counts) {
    narrower += count;
    if (narrower > total / 20) return bits;
  }
  return 32;
}

Samples renamed_for(const Runner& candidate, const Runner& reference, Samples samples) {
  for (const auto& [name, own] : pair_names(names_of(reference.inputs), names_of(candidate.inputs)))
    for (Sample& sample : samples.samples)
      if (const auto found = sample.find(name); found != sample.end())
        sample.emplace(own, found->second);
  return samples;
}

/// Synthetic inputs must suit both models, of which one may have had its sizes fixed.
void take_fixed_sizes(Runner& reference, const Runner& candidate) {
  for (const auto& [name, other] :
       pair_names(names_of(reference.inputs), names_of(candidate.inputs))) {
    auto& dims = std::ranges::find(reference.inputs, name, &TypedName::name)->type.dims;
    const auto& fixed = std::ranges::find(candidate.inputs, other, &TypedName::name)->type.dims;
    for (size_t axis = 0; dims && fixed && dims->size() == fixed->size() && axis < dims->size();
         ++axis)
      if (!(*dims)[axis].is_known() && (*fixed)[axis].is_known()) (*dims)[axis] = (*fixed)[axis];
  }
}

void judge(const Comparison& comparison, std::string_view noun, VerifyResult& result) {
  const std::string what =
      fmt::format("{} \"{}\"{}", noun, comparison.name,
                  comparison.runtime.empty() ? "" : " on " + comparison.runtime);
  result.error = std::max(result.error, comparison.error);
  if (comparison.new_non_finite > 0)
    result.failures.push_back(fmt::format("{} has {} NaNs or infinities that the reference lacks",
                                          what, comparison.new_non_finite));
  if (!comparison.shape_mismatch.empty())
    (result.max_error ? result.failures : result.warnings)
        .push_back(fmt::format("{} has the shape {}", what, comparison.shape_mismatch));
  if (result.max_error && comparison.error > *result.max_error)
    result.failures.push_back(fmt::format("{} differs by {:.3g}, above the limit of {:.3g}", what,
                                          comparison.error, *result.max_error));
  result.outputs.push_back(comparison);
}

class OutputComparer {
 public:
  OutputComparer(const Model& reference, const Model& candidate, const Options& options,
                 const Monitor& monitor)
      : options_(options),
        monitor_(monitor),
        reference_path_(reference.path),
        candidate_path_(candidate.path) {
    const RunnerRequest request{.noise_as_inputs = true};
    reference_ = in_context(reference_path_,
                            [&] { return std::move(runners_for(reference, request).front()); });
    candidates_ = in_context(candidate_path_, [&] { return runners_for(candidate, request); });
  }

  VerifyResult run(std::optional<double> max_error, const Samples* given, Diagnosis diagnosis) {
    diagnosis_ = diagnosis;
    result_ = {.reference = reference_path_,
               .candidate = candidate_path_,
               .kind = "outputs",
               .max_error = max_error};
    take_fixed_sizes(*reference_, *candidates_.front());
    const auto is_sound = [](const TypedName& input) {
      return is_float(input.type.dtype.value_or(DType::Bool));
    };
    if (std::ranges::any_of(reference_->inputs, is_sound) &&
        (given != nullptr || !options_.inputs.empty()))
      transcriber_ = Transcriber::beside(reference_path_);
    samples_ = given != nullptr ? *given
               : !options_.inputs.empty()
                   ? read_samples(options_.inputs, reference_->inputs, reference_path_)
                   : in_context(reference_path_, [&] {
                       return synthetic_samples(*reference_, options_.carry, result_.warnings);
                     });
    result_.inputs = samples_.origin;
    result_.synthetic = samples_.synthetic;
    result_.cases = std::ssize(samples_.samples);
    result_.runtime = candidates_.front()->runtime;

    Spool spool;
    in_context(reference_path_, [&] {
      run_samples(*reference_, samples_, options_.carry, [&](size_t i, Sample outputs) {
        for (auto& [name, tensor] : outputs) tensor = spool.keep(tensor);
        expected_.push_back(std::move(outputs));
        report("running the reference", i);
      });
    });
    for (const auto& candidate : candidates_)
      in_context(candidate_path_, [&] { compare(*candidate); });
    result_.passed = result_.failures.empty();
    return result_;
  }

 private:
  void report(std::string_view stage, size_t sample) const {
    if (monitor_.progress)
      monitor_.progress(stage, static_cast<int64_t>(sample) + 1, result_.cases);
  }

  void compare(Runner& candidate) {
    const auto names = pair_names(reference_->outputs, candidate.outputs);
    std::vector<Difference> differences;
    std::vector<std::string> compared;
    for (const std::string& name : reference_->outputs) {
      if (!names.contains(name)) {
        result_.failures.push_back(fmt::format("the candidate lacks the output \"{}\"", name));
        continue;
      }
      differences.emplace_back(name);
      compared.push_back(name);
    }
    const Samples own = renamed_for(candidate, *reference_, samples_);
    run_samples(candidate, own, options_.carry, [&](size_t i, const Sample& outputs) {
      for (size_t k = 0; k < compared.size(); ++k)
        differences[k].add(expected_[i].at(compared[k]), outputs.at(names.at(compared[k])),
                           samples_.names[i]);
      if (&candidate == candidates_.front().get())
        compare_words(expected_[i], outputs, samples_.names[i]);
      report("comparing", i);
    });
    const size_t failures = result_.failures.size();
    std::optional<Comparison> worst;
    for (const Difference& difference : differences) {
      Comparison comparison = difference.result();
      if (candidates_.size() > 1) comparison.runtime = candidate.runtime;
      judge(comparison, "output", result_);
      if (!worst || std::pair(is_broken(comparison), comparison.error) >
                        std::pair(is_broken(*worst), worst->error))
        worst = comparison;
    }
    if (diagnosis_ == Diagnosis::Yes && worst && result_.failures.size() > failures &&
        reference_->graph() != nullptr && candidate.graph() != nullptr)
      find_first_layer(candidate, own, *worst);
  }

  void compare_words(const Sample& expected, const Sample& actual, const std::string& sample) {
    const auto said = transcriber_ ? transcriber_->words(expected) : std::nullopt;
    if (!said) return;
    if (!result_.transcripts) result_.transcripts.emplace();
    add_word_changes(*said, transcriber_->words(actual).value_or(std::vector<std::string>()),
                     sample, *result_.transcripts);
  }

  void find_first_layer(const Runner& candidate, const Samples& own, const Comparison& worst) {
    const std::string& name = is_broken(worst) ? worst.first_broken_sample : worst.worst_sample;
    const size_t i =
        std::min<size_t>(std::ranges::find(samples_.names, name) - samples_.names.begin(),
                         samples_.names.size() - 1);
    // Both get the reference's states, so that what differs arises within this step.
    const auto inputs = [&](const Runner& runner, const Samples& samples) {
      Carry carry(options_.carry, runner);
      if (i > 0 && !carry.empty()) carry.remember(expected_[i - 1]);
      return fit_sample(carry.feed(samples.samples[i]), runner.inputs);
    };
    const double threshold =
        is_broken(worst) ? HUGE_VAL
                         : std::min(result_.max_error.value_or(HUGE_VAL), worst.worst_error / 10);
    result_.first_layer = first_divergence(*reference_->graph(), inputs(*reference_, samples_),
                                           *candidate.graph(), inputs(candidate, own), threshold);
  }

  const Options& options_;
  const Monitor& monitor_;
  std::string reference_path_;
  std::string candidate_path_;
  std::unique_ptr<Runner> reference_;
  std::vector<std::unique_ptr<Runner>> candidates_;
  Samples samples_;
  std::optional<Transcriber> transcriber_;
  Diagnosis diagnosis_ = Diagnosis::Yes;
  std::vector<Sample> expected_;
  VerifyResult result_;
};

std::map<std::string, Tensor> tensors_by_name(const Model& model) {
  std::map<std::string, Tensor> tensors;
  for (const Constant& constant : model.constants) {
    tensors.emplace(constant.name, constant.values);
    for (const std::string& alias : constant.aliases) tensors.emplace(alias, constant.values);
  }
  return tensors;
}

}  // namespace

VerifyResult compare_outputs(const Model& reference, const Model& candidate,
                             std::optional<double> max_error, const Samples* samples,
                             const Options& options, const Monitor& monitor, Diagnosis diagnosis) {
  return OutputComparer(reference, candidate, options, monitor).run(max_error, samples, diagnosis);
}

VerifyResult compare_weights(const Model& reference, const Model& candidate, double max_error) {
  VerifyResult result{.reference = reference.path,
                      .candidate = candidate.path,
                      .kind = "weights",
                      .max_error = max_error};
  const std::map<std::string, Tensor> expected = tensors_by_name(reference);
  const std::map<std::string, Tensor> actual = tensors_by_name(candidate);
  std::vector<std::string> names;
  std::vector<int64_t> sizes;
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name)) {
      result.failures.push_back(fmt::format("the candidate lacks the tensor \"{}\"", name));
      continue;
    }
    names.push_back(name);
    sizes.push_back(tensor.count());
  }
  for (const auto& [name, tensor] : actual)
    if (!expected.contains(name))
      result.warnings.push_back(fmt::format("only the candidate has the tensor \"{}\"", name));
  std::vector<Comparison> comparisons(names.size());
  for_each_tensor(sizes, [&](size_t i) {
    const auto comparable = [](const Tensor& t) {
      return is_numeric(t.dtype()) ? t : t.viewed_as(DType::UInt8, {t.size_bytes()});
    };
    Difference difference(names[i]);
    difference.add(comparable(expected.at(names[i])), comparable(actual.at(names[i])), "");
    comparisons[i] = difference.result();
  });
  for (const Comparison& comparison : comparisons) {
    judge(comparison, "tensor", result);
    if (result.first_layer.empty() && (is_broken(comparison) || comparison.error > max_error))
      result.first_layer = comparison.name;
  }
  result.cases = std::ssize(names);
  result.passed = result.failures.empty();
  return result;
}

double default_max_error(const Model& reference, const Model& candidate) {
  const double bits = typical_bits(candidate);
  if (bits >= typical_bits(reference))
    return reference.format == candidate.format && bits != 16 ? 1e-4 : bits > 16 ? 1e-3 : 1e-2;
  return bits >= 16 ? 1e-2 : bits >= 8 ? 0.05 : bits >= 6 ? 0.1 : 0.25;
}

}  // namespace snugfit
