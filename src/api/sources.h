#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/model.h"
#include "snugfit/options.h"

/// From the paths that users name to opened models.
namespace snugfit {

struct Source {
  std::shared_ptr<Model> model;
  std::string stem;
  /// Set for a part of a model that --shape and --inputs are not about.
  std::shared_ptr<const Options> own_options;
  /// Gives the text of its vocab.json, if it is a recognizer that was built from a checkpoint.
  std::function<std::string()> vocabulary;

  const Options& options_or(const Options& given) const {
    return own_options ? *own_options : given;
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
Sources open_sources(const std::vector<fs::path>& paths, const Options& options);
/// Throws if the path holds several.
std::shared_ptr<Model> open_model(const fs::path& path, const Options& options);

/// The names of the models' tensors, with their aliases.
std::vector<std::string> tensor_names(const std::vector<Source>& sources, bool weights_only);

/// The stems less the words that all of them start with.
std::vector<std::string> component_names(const std::vector<Source>& sources);

}  // namespace snugfit
