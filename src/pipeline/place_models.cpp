#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "formats/formats.h"
#include "pipeline/batch.h"
#include "pipeline/protected_files.h"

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

}  // namespace

std::vector<fs::path> place_models(const Batch& batch, const Inputs& inputs,
                                   const WriteRequest& request) {
  std::vector<fs::path> paths;
  std::set<fs::path> taken;
  const auto claim = [&](const fs::path& path, const std::vector<fs::path>& files) {
    if (!taken.insert(path).second) fail("{}: two files would get this name", path.string());
    require_replaceable(path, files, inputs.files, request.in_place);
  };
  for (size_t i = 0; i < batch.choice.jobs.size(); ++i) {
    const Prepared& prepared = inputs.prepared[i];
    const std::string bits = bits_label(*prepared.model, batch.choice.jobs[i]->plan());
    paths.push_back(!batch.destination.is_folder
                        ? batch.destination.path
                        : batch.destination.path / file_name(request.name_pattern,
                                                             inputs.sources.models[i].stem, bits,
                                                             prepared.format));
    require_safe_place(paths.back(), inputs.sources, request);
    claim(paths.back(), batch.choice.jobs[i]->draft().paths(paths.back()));
    require_files_unclaimed(paths.back(), batch.choice.jobs[i]->draft(), batch.replaces_models);
  }
  for (const fs::path& file : batch.side_files) {
    claim(batch.destination.path / file.filename(), {});
    require_unclaimed(batch.destination.path / file.filename(), size_on_disk(file));
  }
  for (const auto& [name, text] : inputs.sources.made_files) {
    claim(batch.destination.path / name, {});
    require_unclaimed(batch.destination.path / name, std::ssize(text));
  }
  if (!batch.recipe.empty()) {
    claim(batch.recipe_path(), {});
    require_unclaimed(batch.recipe_path(), std::ssize(batch.recipe));
  }
  return paths;
}

}  // namespace snugfit
