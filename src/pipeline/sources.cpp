#include "pipeline/sources.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "formats/formats.h"
#include "model/bundle_members.h"
#include "model/foreign_weights.h"
#include "model/int8_pairs.h"
#include "pipeline/option_checks.h"

namespace snugfit {
namespace {

std::shared_ptr<Model> open_file(const fs::path& path, const ReadRequest& request) {
  return in_context(path.native(), [&] {
    const Format& format = format_of(path);
    std::shared_ptr<Model> model = format.read(path, request.settings);
    model->format = format.name;
    model->path = path;
    model->files.push_back(path);
    return model;
  });
}

bool is_index(const fs::path& path) {
  return lowercase(path.filename().native()).ends_with(".index.json");
}

/// A .bin may be anything, so it counts only if its content is a model's.
bool looks_like_model(const fs::path& path) {
  if (is_package(path)) return true;
  if (format_by_extension(path) == nullptr) return false;
  if (extension_of(path) != ".bin") return extension_of(path) != ".npy";
  return path.stem().native().starts_with("pytorch_model") ||
         path.stem().native().ends_with("_model");
}

std::shared_ptr<Model> open_shards(const fs::path& shown_as, const std::vector<fs::path>& shards,
                                   const ReadRequest& request) {
  auto whole = std::make_shared<Model>();
  whole->path = shown_as;
  std::set<std::string> names;
  for (const fs::path& path : shards) {
    const std::shared_ptr<Model> shard = open_file(path, request);
    if (format_of(path).has_graph)
      fail("{}: is no checkpoint, so it cannot be a shard", path.string());
    whole->format = shard->format;
    whole->files.push_back(path);
    whole->metadata.merge(shard->metadata);
    whole->warnings.insert(whole->warnings.end(), shard->warnings.begin(), shard->warnings.end());
    for (Constant& constant : shard->constants) {
      if (!names.insert(constant.name).second)
        fail("{}: tensor \"{}\" is in another shard too", path.string(), constant.name);
      whole->constants.push_back(std::move(constant));
    }
  }
  return whole;
}

std::shared_ptr<Model> open_index(const fs::path& index, const ReadRequest& request) {
  const MappedFile file(index);
  return in_context(index.native(), [&] {
    const auto shard_of = reading_json("it", [&] {
      return parse_sorted_json(text_of(file.span()))
          .at("weight_map")
          .get<std::map<std::string, std::string>>();
    });
    std::set<std::string> shard_names;
    for (const auto& [tensor, shard] : shard_of) shard_names.insert(shard);
    if (shard_names.empty()) fail("lists no tensors");
    std::vector<fs::path> shards;
    for (const std::string& name : shard_names)
      shards.push_back(resolve_within(index.parent_path(), name));
    std::shared_ptr<Model> model = open_shards(index, shards, request);
    model->files.push_back(index);
    auto missing = shard_of;
    for (const Constant& constant : model->constants) {
      missing.erase(constant.name);
      for (const std::string& alias : constant.aliases) missing.erase(alias);
      if (constant.compression)
        for (const NamedTensor& part : constant.compression->parts)
          missing.erase(constant.name + part.name);
    }
    if (!missing.empty())
      fail("lists \"{}\", which {} lacks", missing.begin()->first, missing.begin()->second);
    return model;
  });
}

/// Files named like model-00001-of-00003.safetensors, which must then all be there.
std::vector<fs::path> numbered_shards(const std::vector<fs::path>& models) {
  std::vector<fs::path> shards;
  std::ranges::copy_if(models, std::back_inserter(shards), [](const fs::path& path) {
    return matches_glob("*-[0-9]*-of-[0-9]*", path.stem());
  });
  if (shards.empty()) return shards;
  const std::string stem = shards.front().stem();
  const auto expected = parse_integer(stem.substr(stem.rfind('-') + 1));
  if (expected != std::ssize(shards))
    fail("{}: is one of {} shards, but the folder has {}", shards.front().string(),
         expected.value_or(0), shards.size());
  return shards;
}

/// The one checkpoint that a Hugging Face folder holds, perhaps in several formats.
std::optional<Source> open_checkpoint_folder(const fs::path& folder,
                                             const std::vector<fs::path>& entries,
                                             const std::vector<fs::path>& models,
                                             const ReadRequest& request) {
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    if (fs::exists(folder / (name + ".index.json")))
      return Source{open_index(folder / (name + ".index.json"), request), "model"};
    if (fs::exists(folder / name) && (models.size() == 1 || fs::exists(folder / "config.json")))
      return Source{open_file(folder / name, request), "model"};
  }
  if (const auto index = std::ranges::find_if(entries, is_index); index != entries.end())
    return Source{open_index(*index, request), index->stem().stem().stem()};
  if (const std::vector<fs::path> shards = numbered_shards(models); !shards.empty())
    return Source{open_shards(folder, shards, request), "model"};
  return std::nullopt;
}

[[noreturn]] void refuse_folder_without_model(const fs::path& folder) {
  std::error_code unreadable;
  for (const fs::path& entry : folder_entries(folder))
    for (const fs::path& inner : fs::directory_iterator(entry, unreadable))
      if (looks_like_model(inner))
        fail("{}: holds no model itself, but {} does; name that folder or a model in it",
             folder.string(), entry.string());
  fail("{}: holds no model", folder.string());
}

/// Throws if the path names nothing, and there is more to say than the system does.
void explain_if_missing(const fs::path& path) {
  std::error_code ignored;
  if (fs::symlink_status(path, ignored).type() != fs::file_type::not_found) return;
  if (const std::string_view name = path.native(); name.starts_with("hf:/"))
    fail(
        "{0}: this program downloads nothing. Run \"hf download {1} --local-dir DIR\" and name "
        "DIR, "
        "or use the snugfit command of the Python package",
        name, name.substr(std::min(name.size(), name.find_first_not_of('/', 3))));
  std::vector<std::string> neighbours;
  for (const fs::path& entry : fs::directory_iterator(fs::absolute(path).parent_path(), ignored))
    neighbours.push_back(entry.filename());
  std::ranges::sort(neighbours);
  if (const std::string near = nearest_name(path.filename().native(), neighbours); !near.empty())
    fail("{}: cannot open: there is no such file or folder{}", path.string(),
         suggesting(path.parent_path() / near));
  const bool looks_like_hub_name =
      path.is_relative() && std::distance(path.begin(), path.end()) == 2 &&
      !fs::exists(path.parent_path()) && format_by_extension(path) == nullptr;
  if (looks_like_hub_name || path.native().starts_with("http"))
    fail(
        "{}: cannot open: there is no such file or folder. snugfit downloads nothing, so fetch a "
        "model from a hub first",
        path.string());
}

/// Where a recognizer's first part says that its vocabulary is. Empty for any other model.
fs::path declared_vocabulary(const Model& model) {
  const std::optional<Membership> member = membership_of(model);
  if (!member || member->part != 0 || !member->bundle.recognizer) return {};
  const fs::path name = fs::path(member->bundle.recognizer->vocabulary_file).filename();
  return name.empty() ? name : model.path.parent_path() / name;
}

void require_whole_recognizers(const fs::path& folder, const std::vector<ModelPtr>& models) {
  in_context(folder.native(), [&] {
    require_whole_bundles(models);
    // One model alone may have been written as a file, which comes with no vocabulary.
    for (const ModelPtr& model : models)
      if (const fs::path file = declared_vocabulary(*model);
          !file.empty() && !fs::exists(file) &&
          (membership_of(*model)->bundle.parts.size() > 1 ||
           !membership_of(*model)->bundle.layout.empty()))
        fail("lacks {}, the vocabulary that {} was written with", file.filename().string(),
             model->path.filename().string());
  });
}

void add_folder(const fs::path& folder, const ReadRequest& request, Sources& sources) {
  const std::vector<fs::path> entries = folder_entries(folder);
  std::vector<fs::path> models;
  std::ranges::copy_if(entries, std::back_inserter(models), looks_like_model);
  const size_t first = sources.models.size();
  sources.is_folder = true;
  if (std::optional<Source> checkpoint = open_checkpoint_folder(folder, entries, models, request))
    sources.models.push_back(std::move(*checkpoint));
  else
    for (const fs::path& path : models)
      sources.models.push_back({open_file(path, request), path.stem()});

  std::set<fs::path> read;
  for (const Source& source : std::span(sources.models).subspan(first))
    read.insert(source.model->files.begin(), source.model->files.end());
  for (const fs::path& entry : entries) {
    if (read.contains(entry)) continue;
    const bool compiled = extension_of(entry) == ".mlmodelc" || extension_of(entry) == ".mlmodel";
    if (compiled && read.empty()) open_file(entry, request);  // throws, saying what to supply
    if (compiled || fs::is_directory(entry) || looks_like_model(entry) || is_index(entry))
      sources.warnings.push_back(fmt::format("{} was not read, and is left out", entry.string()));
    else
      sources.side_files.push_back(entry);
  }
  if (read.empty()) refuse_folder_without_model(folder);
  const std::vector<ModelPtr> all = models_of(sources.models);
  require_whole_recognizers(folder, {all.begin() + static_cast<ptrdiff_t>(first), all.end()});
}

}  // namespace

Sources open_sources(const std::vector<fs::path>& paths, const ReadRequest& request) {
  Sources sources;
  for (const fs::path& given : paths) {
    const fs::path path = named_path(given);
    if (path.empty()) fail("no model was named");
    explain_if_missing(path);
    const bool is_model_folder = is_package(path) || extension_of(path) == ".mlpackage" ||
                                 extension_of(path) == ".mlmodelc" ||
                                 fs::exists(path / "coremldata.bin");
    if (fs::is_directory(path) && !is_model_folder)
      add_folder(path, request, sources);
    else if (is_index(path))
      sources.models.push_back({open_index(path, request), path.stem().stem().stem()});
    else
      sources.models.push_back({open_file(path, request), path.stem()});
  }
  if (sources.models.empty()) fail("no model was named");
  for (Source& source : sources.models) {
    in_context(source.model->path.native(), [&] { protect_foreign_weights(*source.model); });
    if (const fs::path file = declared_vocabulary(*source.model); fs::is_regular_file(file))
      source.vocabulary = [file] { return std::string(text_of(MappedFile(file).span())); };
  }
  return sources;
}

Sources sources_from_arrays(const std::vector<NamedTensor>& tensors) {
  auto model = std::make_shared<Model>();
  model->format = "arrays";
  add_tensors_and_int8_pairs(tensors, *model);
  protect_foreign_weights(*model);
  return {.models = {{model, "model"}}};
}

std::shared_ptr<Model> only_model(const Sources& sources, const fs::path& path) {
  if (sources.models.size() > 1)
    fail("{}: holds {} models; name one, such as {}", path.string(), sources.models.size(),
         sources.models.front().model->path.string());
  return sources.models.front().model;
}

std::shared_ptr<Model> open_model(const fs::path& path, const ReadRequest& request) {
  const Sources sources = open_sources({path}, request);
  std::shared_ptr<Model> model = only_model(sources, path);
  require_options_suit_sources(sources.models, request);
  return model;
}

std::vector<ModelPtr> models_of(const std::vector<Source>& sources) {
  std::vector<ModelPtr> models;
  for (const Source& source : sources) models.push_back(source.model);
  return models;
}

std::vector<std::string> tensor_names(const std::vector<Source>& sources, bool weights_only) {
  std::vector<std::string> names;
  for (const Source& source : sources) {
    for (const Constant& constant : source.model->constants) {
      if (weights_only && !constant.is_weight()) continue;
      names.push_back(constant.name);
      names.insert(names.end(), constant.aliases.begin(), constant.aliases.end());
    }
  }
  return names;
}

std::vector<std::string> component_names(const std::vector<Source>& sources) {
  constexpr const char* kSeparators = "_-. ";
  const std::string& first = sources.front().stem;
  size_t shared = sources.size() > 1 ? first.size() : 0;
  for (const Source& source : sources) {
    const size_t alike = std::ranges::mismatch(first, source.stem).in1 - first.begin();
    shared = std::min({shared, alike, source.stem.size() - 1});
  }
  const auto word_start = [&](size_t end) {
    return end == 0 ? 0 : first.find_last_of(kSeparators, end - 1) + 1;
  };
  const size_t cut = word_start(shared);
  const auto is_one_word = [&](const Source& source) {
    return source.stem.find_first_of(kSeparators, cut) == std::string::npos;
  };
  // Beside "mel_encoder", a bare "decoder" keeps the word before it: "ctc_decoder".
  const size_t earlier_cut = cut > 0 ? word_start(cut - 1) : 0;
  const bool lengthen = earlier_cut > 0 && !std::ranges::all_of(sources, is_one_word);
  std::vector<std::string> names;
  for (const Source& source : sources)
    names.push_back(source.stem.substr(lengthen && is_one_word(source) ? earlier_cut : cut));
  if (std::set(names.begin(), names.end()).size() < names.size())
    std::ranges::transform(sources, names.begin(), [](const Source& source) {
      return source.model->path.filename().string();
    });
  return names;
}

}  // namespace snugfit
