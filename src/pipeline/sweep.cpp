#include "base/error.h"
#include "formats/formats.h"
#include "pipeline/batch.h"
#include "pipeline/built_models.h"
#include "pipeline/commands.h"
#include "pipeline/protected_files.h"
#include "report/sweep_summary.h"
#include "snugfit/snugfit.h"

namespace snugfit {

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
  Inputs inputs(prepare_models(std::move(sources), format, request), request, monitor);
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
  for (size_t i = 0; i < variants.size(); ++i) {
    Verdicts verdicts;
    if (!request.dry_run) {
      const std::vector<ModelPtr> written =
          write_batch(batches[i], inputs, outputs, variants[i].name, request, monitor);
      verdicts = check_batch(batches[i], written, inputs, request, monitor);
    }
    result.variants.push_back({summarize_batch(batches[i], verdicts, inputs, request),
                               variants[i].name, variants[i].spelling});
  }
  if (!request.dry_run) outputs.stage(summary).write(bytes_of(sweep_summary(result)));
  if (report != nullptr) report->write(bytes_of(to_html(result)));
  outputs.commit();
  return result;
}

}  // namespace snugfit
