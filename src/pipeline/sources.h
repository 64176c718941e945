#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/model.h"
#include "pipeline/request.h"
#include "snugfit/export.h"

/// From the paths that users name to opened models.
namespace snugfit {

struct Source {
  std::shared_ptr<Model> model;
  std::string stem;
  /// Set for a part that reads another's outputs: its shapes, in place of the user's.
  std::optional<std::vector<ShapeOption>> own_shapes;
  /// Gives the text of the vocabulary, if it is the first part of a recognizer that has one.
  std::function<std::string()> vocabulary;

  /// The request as it applies to this model. The user's shapes and inputs are for the first part.
  template <typename Request>
  Request own_request(Request request) const {
    if (!own_shapes) return request;
    request.settings.shapes = *own_shapes;
    request.inputs.clear();
    request.carry.clear();
    return request;
  }
};

struct Sources {
  std::vector<Source> models;
  /// What lies beside the models of a folder: vocabularies, configs.
  std::vector<fs::path> side_files;
  std::vector<std::string> warnings;
  bool is_folder = false;
  /// Side files that are written from text, by name.
  std::map<std::string, std::string> made_files;
};

/// Each path is a model, a folder that is one checkpoint (shards, or a Hugging Face model), or a
/// folder of models.
Sources open_sources(const std::vector<fs::path>& paths, const ReadRequest& request);
/// A checkpoint that is in memory.
SNUGFIT_EXPORT Sources sources_from_arrays(const std::vector<NamedTensor>& tensors);
/// Throws if the path holds several.
SNUGFIT_EXPORT std::shared_ptr<Model> open_model(const fs::path& path, const ReadRequest& request);

/// The same, for sources that were opened from `path`.
std::shared_ptr<Model> only_model(const Sources& sources, const fs::path& path);
std::vector<ModelPtr> models_of(const std::vector<Source>& sources);

/// The names of the models' tensors, with their aliases.
std::vector<std::string> tensor_names(const std::vector<Source>& sources, bool weights_only);

/// The stems less the words that all of them start with.
std::vector<std::string> component_names(const std::vector<Source>& sources);

}  // namespace snugfit
