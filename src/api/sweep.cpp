#include <deque>
#include <set>

#include "api/batch.h"
#include "api/built_models.h"
#include "api/command.h"
#include "api/formats.h"
#include "api/protected_files.h"
#include "base/text.h"
#include "codec/scheme_names.h"
#include "report/sweep_summary.h"

namespace snugfit {
namespace {

struct Recipe {
  std::string name;
  std::string scheme;
};

std::vector<Recipe> variants_of(const Options& options) {
  std::vector<Recipe> variants;
  std::set<std::string> names;
  for (const std::string& list : options.schemes.empty() ? variant_names() : options.schemes) {
    for (const std::string_view given : split(list, ',')) {
      const std::string name = lowercase(trimmed(given));
      const Scheme scheme = scheme_for(name, options);
      if (names.insert(name).second)
        variants.push_back({name, is_scheme_alias(name) ? format_as(scheme) : name});
    }
  }
  return variants;
}

}  // namespace

SweepResult sweep(const std::vector<fs::path>& models, const fs::path& output,
                  const Options& options, const Monitor& monitor) {
  return run_command(options, monitor, [&] {
    if (output.empty()) fail("no output was named");
    const fs::path folder = named_path(output);
    if (format_by_extension(folder) != nullptr && !fs::is_directory(folder))
      fail(
          "{}: is named like a model, but a sweep writes a folder; --format sets its models' "
          "format",
          folder.string());
    const std::vector<Recipe> variants = variants_of(options);
    PlanRequest request = plan_request(options, true);
    const Format* format = options.format.empty() ? nullptr : &writable_format(options.format);
    Sources sources = open_sources(models, options);
    if (format != nullptr && format->has_graph)
      sources = built_in_parts(std::move(sources), options);
    Inputs inputs(std::move(sources), format, true, options, monitor);
    std::deque<Batch> batches;
    for (const auto& [name, scheme] : variants) {
      request.rules.scheme = scheme_for(scheme, options);
      in_context("variant " + name, [&] {
        batches.emplace_back(inputs, folder / name, Batch::Into::Folder, request, options, monitor);
      });
    }
    const fs::path summary = folder / "quantization_summary.json";
    require_replaceable(summary, {}, inputs.files, options.in_place);

    SweepResult result{folder, options.dry_run ? "" : summary, inputs.components};
    Outputs outputs;
    if (!options.dry_run) outputs.make_folder(folder);
    const StagedOutput* report = options.dry_run ? nullptr : outputs.stage_report(options);
    for (size_t i = 0; i < variants.size(); ++i) {
      if (!options.dry_run) batches[i].write(outputs, variants[i].name);
      result.variants.push_back({batches[i].result(), variants[i].name, variants[i].scheme});
    }
    if (!options.dry_run) outputs.stage(summary).write(bytes_of(sweep_summary(result)));
    if (report != nullptr) report->write(bytes_of(to_html(result)));
    outputs.commit();
    return result;
  });
}

}  // namespace snugfit
