#pragma once

#include <optional>
#include <span>
#include <vector>

#include "model/bundle.h"
#include "model/model.h"

namespace snugfit {

/// None if the model declares no bundle.
std::optional<Membership> membership_of(const Model& model);

/// A bundle that has been found among some models.
struct BundleMembers {
  Bundle bundle;
  std::vector<size_t> indices;  ///< of the model for each part

  /// The entries of a list that follows the models, in the order of the parts.
  template <typename T>
  std::vector<T> of(const std::vector<T>& all) const {
    std::vector<T> parts;
    for (const size_t index : indices) parts.push_back(all.at(index));
    return parts;
  }
};

/// None unless the models hold each part of one bundle, once. Other models may be among them.
std::optional<BundleMembers> find_bundle(std::span<const ModelPtr> models);

/// Throws, naming the part, if the models of a folder hold only some parts of a bundle.
void require_whole_bundles(std::span<const ModelPtr> models);

}  // namespace snugfit
