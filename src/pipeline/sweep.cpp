#include <algorithm>

#include "base/error.h"
#include "formats/formats.h"
#include "pipeline/batch.h"
#include "pipeline/built_models.h"
#include "pipeline/commands.h"
#include "pipeline/prepare_models.h"
#include "pipeline/profile.h"
#include "pipeline/protected_files.h"
#include "pipeline/recommend.h"
#include "report/sweep_summary.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

/// For each model, the user's samples under the names of its inputs.
std::vector<Samples> samples_for_profiles(Inputs& inputs, const WriteRequest& request) {
  std::vector<Samples> all;
  for (size_t i = 0; i < inputs.prepared.size() && request.has_data() && !request.dry_run; ++i) {
    FittedSamples fitted = inputs.fitting_samples(i, inputs.runnable()[i]->runnable());
    all.push_back({std::move(fitted.samples), std::move(fitted.names),
                   request.calibrate.empty() ? request.inputs : request.calibrate});
  }
  return all;
}

/// The models are reported under `paths`. One that cannot be timed does not end the sweep.
std::vector<ModelProfile> profile_all(const std::vector<ModelPtr>& models,
                                      const std::vector<fs::path>& paths,
                                      const std::vector<Samples>& samples) {
  std::vector<ModelProfile> all;
  for (size_t i = 0; i < samples.size(); ++i) {
    const size_t first = all.size();
    try {
      std::ranges::move(profile_on(*models[i], samples[i], {}), std::back_inserter(all));
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      all.push_back({.note = error.what()});
    }
    for (ModelProfile& profile : std::span(all).subspan(first)) profile.model = paths[i];
  }
  return all;
}

/// None unless the variant is in a format that the Neural Engine runs.
std::optional<bool> suits_neural_engine(const Batch& batch) {
  const auto has_blocks = [](const Decision& decision) {
    return decision.action == Action::Encode && decision.encoding.scale_columns() > 1;
  };
  for (const auto& job : batch.choice.jobs) {
    if (!job->format().runs_on_neural_engine) return std::nullopt;
    if (std::ranges::any_of(job->plan().decisions, has_blocks)) return false;
  }
  return true;
}

}  // namespace

SweepResult sweep_models(const std::vector<fs::path>& models, const fs::path& output,
                         WriteRequest request, const Monitor& monitor) {
  if (output.empty()) fail("no output was named");
  const fs::path folder = named_path(output);
  if (format_by_extension(folder) != nullptr && !fs::is_directory(folder))
    fail(
        "{}: is named like a model, but a sweep writes a folder; --format sets its models' "
        "format",
        folder.string());
  const std::vector<VariantRequest>& variants = request.variants;
  const Format* format = request.format;
  Sources sources = open_sources(models, request);
  if (format != nullptr && format->has_graph) sources = built_in_parts(std::move(sources), request);
  Inputs inputs(check_sources(std::move(sources), format, request), request, monitor);
  prepare_models(inputs, request, monitor);
  std::vector<Batch> batches;
  for (const VariantRequest& variant : variants) {
    request.rules.scheme = variant.scheme;
    in_context("variant " + variant.name, [&] {
      batches.push_back(plan_batch(inputs, {folder / variant.name, true}, request, monitor));
    });
  }
  const fs::path summary = folder / "quantization_summary.json";
  require_replaceable(summary, {}, inputs.files, request.in_place);

  SweepResult result{folder, request.dry_run ? "" : summary, inputs.components};
  Outputs outputs;
  if (!request.dry_run) outputs.make_folder(folder);
  const StagedOutput* report = request.dry_run ? nullptr : outputs.stage_report(request.report);
  const std::vector<Samples> samples = samples_for_profiles(inputs, request);
  if (!samples.empty()) result.machine = machine_text();
  std::vector<ModelPtr> originals;
  std::vector<fs::path> original_paths;
  for (const Source& source : inputs.sources.models) {
    originals.push_back(source.model);
    original_paths.push_back(source.model->path);
  }
  result.source_profiles = profile_all(originals, original_paths, samples);
  for (size_t i = 0; i < variants.size(); ++i) {
    Verdicts verdicts;
    std::vector<ModelProfile> profiles;
    if (!request.dry_run) {
      const std::vector<ModelPtr> written =
          write_batch(batches[i], inputs, outputs, variants[i].name, request, monitor);
      verdicts = check_batch(batches[i], written, inputs, request, monitor);
      profiles = profile_all(written, batches[i].paths, samples);
      // A model that is read back from its staged files does not know their size.
      for (ModelProfile& profile : profiles) {
        const auto place = std::ranges::find(batches[i].paths, fs::path(profile.model));
        profile.bytes =
            batches[i].choice.jobs[place - batches[i].paths.begin()]->draft().size_bytes();
      }
    }
    result.variants.push_back({summarize_batch(batches[i], verdicts, inputs, request),
                               variants[i].name, variants[i].spelling, std::move(profiles),
                               suits_neural_engine(batches[i])});
  }
  recommend(result);
  if (!request.dry_run) outputs.stage(summary).write(bytes_of(sweep_summary(result)));
  if (report != nullptr) report->write(bytes_of(to_html(result)));
  outputs.commit();
  return result;
}

}  // namespace snugfit
