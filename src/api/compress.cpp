#include "api/batch.h"
#include "api/built_models.h"
#include "api/command.h"
#include "api/formats.h"

namespace snugfit {

WriteResult write_models(Sources sources, const fs::path& output, bool compress,
                         const Options& options, const Monitor& monitor) {
  if (output.empty()) fail("no output was named");
  const fs::path path = named_path(output);
  const Format* by_extension = format_by_extension(path);
  const Format* format = !options.format.empty()   ? &writable_format(options.format)
                         : by_extension != nullptr ? &writable_format(by_extension->name)
                                                   : nullptr;
  if (by_extension != nullptr && format != by_extension && extension_of(path) != ".bin")
    fail("{}: has the extension of {}, but --format is {}", path.string(), by_extension->name,
         format->name);
  const bool several = sources.models.size() > 1;
  const bool from_folder = sources.is_folder;
  const bool into_folder =
      by_extension == nullptr && (from_folder || !output.has_filename() || fs::is_directory(path));
  if (several && !into_folder)
    fail("{}: {} models cannot go into one file; name a folder", path.string(),
         sources.models.size());
  if (format == nullptr && !into_folder) refuse_output_extension(path);
  if (!into_folder && !options.name.empty()) fail("--name is for an output folder");

  const PlanRequest request = plan_request(options, compress);
  if (format != nullptr && format->has_graph)
    sources = (into_folder ? built_in_parts : built_whole)(std::move(sources), options);
  Inputs inputs(std::move(sources), format, compress, options, monitor);
  Batch batch(inputs, path, into_folder ? Batch::Into::Folder : Batch::Into::File, request, options,
              monitor);
  if (options.dry_run) return batch.result();
  Outputs outputs;
  if (into_folder) outputs.make_folder(path);  // where the report may go too
  const StagedOutput* report = outputs.stage_report(options);
  batch.write(outputs, compress ? "compressing" : "converting");
  WriteResult result = batch.result();  // while an input that is replaced still has its size
  if (report != nullptr) report->write(bytes_of(to_html(result)));
  outputs.commit();
  return result;
}

WriteResult compress(const fs::path& model, const fs::path& output, const Options& options,
                     const Monitor& monitor) {
  return run_command(options, monitor, [&] {
    return write_models(open_sources({model}, options), output, true, options, monitor);
  });
}

WriteResult convert(const fs::path& model, const fs::path& output, const Options& options,
                    const Monitor& monitor) {
  return run_command(options, monitor, [&] {
    return write_models(open_sources({model}, options), output, false, options, monitor);
  });
}

}  // namespace snugfit
