#include "base/error.h"
#include "formats/formats.h"
#include "pipeline/batch.h"
#include "pipeline/built_models.h"
#include "pipeline/commands.h"
#include "pipeline/prepare_models.h"
#include "snugfit/snugfit.h"

namespace snugfit {

WriteResult write_models(Sources sources, const fs::path& output, const WriteRequest& request,
                         const Monitor& monitor) {
  if (output.empty()) fail("no output was named");
  const fs::path path = named_path(output);
  const Format* by_extension = format_by_extension(path);
  const Format* format = request.format != nullptr ? request.format
                         : by_extension != nullptr ? &writable_format(by_extension->name)
                                                   : nullptr;
  if (by_extension != nullptr && format != by_extension && extension_of(path) != ".bin")
    fail("{}: has the extension of {}, but --format is {}", path.string(), by_extension->name,
         format->name);
  const bool several = sources.models.size() > 1;
  const bool from_folder = sources.is_folder;
  const bool into_folder =
      by_extension == nullptr &&
      (from_folder || !request.layout.empty() || !output.has_filename() || fs::is_directory(path));
  if (!into_folder && !request.layout.empty())
    fail("{}: is named like a model, but --layout writes a folder", path.string());
  if (several && !into_folder)
    fail("{}: {} models cannot go into one file; name a folder", path.string(),
         sources.models.size());
  if (format == nullptr && !into_folder) refuse_output_extension(path);
  if (!into_folder && !request.name_pattern.empty()) fail("--name is for an output folder");

  if (format != nullptr && format->has_graph)
    sources = (into_folder ? built_in_parts : built_whole)(std::move(sources), request);
  Inputs inputs(check_sources(std::move(sources), format, request), request, monitor);
  prepare_models(inputs, request, monitor);
  const Batch batch = plan_batch(inputs, {path, into_folder}, request, monitor);
  if (request.dry_run) return summarize_batch(batch, {}, inputs, request);
  Outputs outputs;
  if (into_folder) outputs.make_folder(path);  // where the report may go too
  const StagedOutput* report = outputs.stage_report(request.report);
  const std::vector<ModelPtr> written = write_batch(
      batch, inputs, outputs, request.compresses ? "compressing" : "converting", request, monitor);
  const Verdicts verdicts = check_batch(batch, written, inputs, request, monitor);
  // This comes before the commit, while an input that is replaced still has its size.
  WriteResult result = summarize_batch(batch, verdicts, inputs, request);
  if (report != nullptr) report->write(bytes_of(to_html(result)));
  outputs.commit();
  return result;
}

}  // namespace snugfit
