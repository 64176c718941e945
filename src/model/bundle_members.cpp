#include "model/bundle_members.h"

#include <algorithm>

#include "base/error.h"

namespace snugfit {
namespace {

struct Gathered {
  Bundle bundle;
  fs::path first_path;
  std::vector<std::vector<size_t>> indices;  // of the models that claim each part
};

std::vector<Gathered> gather(std::span<const ModelPtr> models) {
  std::vector<Gathered> all;
  for (size_t i = 0; i < models.size(); ++i) {
    const std::optional<Membership> member = membership_of(*models[i]);
    if (!member) continue;
    auto found = std::ranges::find(all, member->bundle, &Gathered::bundle);
    if (found == all.end()) found = all.insert(found, {member->bundle, models[i]->path});
    found->indices.resize(member->bundle.parts.size());
    found->indices[member->part].push_back(i);
  }
  return all;
}

}  // namespace

std::optional<Membership> membership_of(const Model& model) {
  const auto entry = model.metadata.find(kBundleKey);
  if (entry == model.metadata.end()) return std::nullopt;
  return in_context(model.path.native(), [&] { return parse_membership(entry->second); });
}

std::optional<BundleMembers> find_bundle(std::span<const ModelPtr> models) {
  const std::vector<Gathered> all = gather(models);
  if (all.size() != 1) return std::nullopt;
  BundleMembers members{all.front().bundle};
  for (const std::vector<size_t>& claimants : all.front().indices) {
    if (claimants.size() != 1) return std::nullopt;
    members.indices.push_back(claimants.front());
  }
  return members;
}

void require_whole_bundles(std::span<const ModelPtr> models) {
  for (const Gathered& gathered : gather(models)) {
    std::vector<std::string> missing;
    for (size_t part = 0; part < gathered.indices.size(); ++part)
      if (gathered.indices[part].empty()) missing.push_back(gathered.bundle.parts[part].role);
    if (!missing.empty())
      fail(
          "lacks the {} that {} was written with. Restore the folder, or name a part's file to use "
          "it alone",
          fmt::join(missing, " and the "), gathered.first_path.filename().string());
  }
}

}  // namespace snugfit
