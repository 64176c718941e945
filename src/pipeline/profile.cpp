#include "pipeline/profile.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "data/synthetic_samples.h"
#include "engine/profiler.h"
#include "model/port_names.h"
#include "pipeline/commands.h"
#include "pipeline/conversion.h"

namespace snugfit {
namespace {

std::unique_ptr<Runner> first_runner(const Model& model) {
  return std::move(runners_for(model, {}).front());
}

Samples samples_for(const ModelPtr& model, const RunRequest& request, bool is_one_of_several,
                    std::vector<std::string>& warnings) {
  const std::unique_ptr<Runner> runner = first_runner(*with_input_shapes(model, request));
  if (request.inputs.empty()) return synthetic_samples(*runner, request.carry, warnings);
  try {
    Samples samples = read_samples(request.inputs, runner->inputs, model->path);
    sample_for(runner->inputs, Carry(request.carry, *runner), samples, 0);
    return samples;
  } catch (const Error&) {
    // The other parts of a folder read what the first one gives.
    if (!is_one_of_several) throw;
    warnings.push_back(fmt::format("{} does not take the inputs in {}, so it ran on seeded ones",
                                   model->path.string(), request.inputs.string()));
    return synthetic_samples(*runner, {}, warnings);
  }
}

}  // namespace

std::string machine_text() {
  utsname system{};
  uname(&system);
  return fmt::format("{} {}, {}", system.machine, system.sysname,
                     count_text(thread_count(), "thread"));
}

std::vector<ModelProfile> profile_on(const Model& model, const Samples& samples,
                                     const std::vector<CarryRule>& carry_rules) {
  constexpr size_t kMostSamples = 4;
  std::vector<ModelProfile> profiles{{.note = why_not_profiled(model)}};
  const size_t count = std::min(kMostSamples, samples.samples.size());
  if (profiles.front().note.empty()) {
    std::vector<Sample> fitted;
    std::vector<std::string> names;
    {
      // Each sample is timed with the states that it starts from, and none are carried on.
      const std::unique_ptr<Runner> runner = first_runner(model);
      const Carry carry(carry_rules, *runner);
      for (size_t i = 0; i < count; ++i)
        fitted.push_back(sample_for(runner->inputs, carry, samples, i));
      names = names_of(runner->inputs);
    }
    profiles = profile_file(model, names, fitted);
  }
  for (ModelProfile& profile : profiles) {
    profile.model = model.path;
    profile.bytes = model.size_bytes();
    profile.inputs = samples.origin;
    profile.samples = static_cast<int64_t>(count);
  }
  return profiles;
}

ProfileResult profile_models(const std::vector<fs::path>& paths, const RunRequest& request,
                             const Monitor& monitor) {
  if (paths.empty()) fail("no model was named");
  ProfileResult result{.machine = machine_text()};
  for (int64_t done = 0; const fs::path& path : paths) {
    const Sources sources = open_sources({path}, request);
    std::ranges::copy(sources.warnings, std::back_inserter(result.warnings));
    for (const Source& source : sources.models) {
      in_context(source.model->path.native(), [&] {
        const std::string obstacle = why_not_profiled(*source.model);
        if (!source.model->has_graph()) fail("{}", obstacle);
        const Samples samples =
            obstacle.empty()
                ? samples_for(source.model, request, sources.models.size() > 1, result.warnings)
                : Samples();
        std::ranges::move(profile_on(*source.model, samples, request.carry),
                          std::back_inserter(result.profiles));
      });
    }
    if (monitor.progress) monitor.progress("profiling", ++done, std::ssize(paths));
  }
  return result;
}

}  // namespace snugfit
