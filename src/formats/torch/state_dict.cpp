#include "formats/torch/state_dict.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/json.h"
#include "base/limits.h"
#include "base/name_list.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "formats/torch/archive.h"
#include "model/int8_pairs.h"
#include "model/partial_checkpoint.h"

namespace snugfit::torch {
namespace {

using Kind = Object::Kind;
using Children = std::vector<std::pair<std::string, const Object*>>;

void add_entries(const Object* dict, Children& children) {
  if (dict == nullptr) return;
  const auto add = [&](const Object& key, const Object* value) {
    children.emplace_back(
        key.kind == Kind::Text ? std::string(key.text) : fmt::to_string(key.integer), value);
  };
  for (const auto& [key, value] : dict->entries) add(*key, value);
  if (dict->is_call("collections.OrderedDict") && !dict->items.empty())  // as Python 2 saved it
    for (const Object* pair : dict->item(0).items) add(pair->item(0), &pair->item(1));
}

/// What a dict, a list, a module or another object holds, by name.
Children children_of(const Object& object) {
  Children children;
  if (is_tensor(object)) return children;
  if (object.kind == Kind::Sequence) {
    for (const Object* item : object.items)
      children.emplace_back(fmt::to_string(children.size()), item);
  } else if (object.state != nullptr && object.state->find("_parameters") != nullptr) {
    for (const char* part : {"_parameters", "_buffers", "_modules"})
      add_entries(object.state->find(part), children);
  } else {
    const bool is_dict = !object.entries.empty() || object.is_call("collections.OrderedDict");
    add_entries(is_dict ? &object : object.state, children);
  }
  return children;
}

std::string joined(const std::string& path, std::string_view name) {
  return path.empty() ? std::string(name) : fmt::format("{}.{}", path, name);
}

/// Whether one of the words of a key, such as "model_ema", starts with one of these.
bool has_word(const std::string& key, std::initializer_list<std::string_view> starts) {
  const std::string lower = lowercase(key);
  return std::ranges::any_of(split(lower, '_'), [&](std::string_view word) {
    return std::ranges::any_of(starts, [&](auto start) { return word.starts_with(start); });
  });
}

/// What trainers save beside a model. An optimizer's moments, for one, have the weights' shapes.
bool is_training_state(const std::string& key) {
  return has_word(key, {"optim", "sched", "scaler", "callbacks", "loops", "rng", "hparams",
                        "criterion", "metric"}) ||
         key == "hyper_parameters";
}

bool is_average(const std::string& key) { return has_word(key, {"ema", "swa", "averaged"}); }

/// A tensor whose rank is not evident counts as a matrix.
bool is_matrix(const Object& tensor) {
  const bool is_parameter = tensor.text.ends_with("_rebuild_parameter") && !tensor.items.empty();
  const Object& plain = is_parameter ? tensor.item(0) : tensor;
  const bool has_shape =
      plain.text.find("_rebuild_tensor") != std::string_view::npos && plain.items.size() > 2;
  return !has_shape || plain.item(2).kind != Kind::Sequence || plain.item(2).items.size() > 1;
}

/// The child under a key that trainers use for the weights, or null.
const Object* usual_child(const Object& object) {
  for (const char* key : {"state_dict", "model_state_dict", "model", "module"})
    if (const Object* child = object.find(key); child != nullptr && !children_of(*child).empty())
      return child;
  return nullptr;
}

/// What a part of a pickle holds, from least to most like a model's weights.
enum class Content : uint8_t { NoMatrix, Matrices, NamedWeights };

class Reader {
 public:
  explicit Reader(const MappedFile& file) : archive_(file) {}

  std::shared_ptr<Model> run(const std::string& key) {
    const Object& root = archive_.root();
    const Object& chosen =
        key == "." ? root : choose(key.empty() ? root : by_key(root, "", key), key, 0);
    collect(chosen, is_tensor(chosen) ? "tensor" : "", 0);
    const std::string calls = fmt::to_string(fmt::join(foreign_calls(), ", "));
    if (tensors_.empty() && !(root.kind == Kind::Dict && root.entries.empty()))
      fail("holds no tensors{}",
           calls.empty() ? "" : fmt::format(" (its pickle calls {}, which was not run)", calls));
    add_tensors_and_int8_pairs(tensors_, *model_);
    if (!calls.empty())
      model_->warnings.push_back(fmt::format("its pickle calls {}, which was not run", calls));
    for (const char* name : {"config", "extra"})
      if (const Object* value = root.find(name); value != nullptr && !is_tensor(*value))
        if (const Json json = to_json(*value, name, 0); json.is_object())
          model_->metadata[name] = json_text(json);
    report_rest(chosen);
    return model_;
  }

 private:
  /// A pickle can share and nest objects so that a walk never ends.
  void step(int depth, size_t cost = 1) {
    steps_ += cost;
    if (depth > limits::kNesting || steps_ > 4 * limits::kObjects)
      fail("its objects nest too deeply or repeat too often");
  }

  Content content_of(const Object& object, int depth) {
    step(depth);
    if (is_tensor(object)) return is_matrix(object) ? Content::Matrices : Content::NoMatrix;
    const auto [known, is_new] = contents_.try_emplace(&object, Content::NoMatrix);
    if (!is_new || object.find("param_groups") != nullptr) return known->second;  // an optimizer
    Content content = Content::NoMatrix;
    for (const auto& [name, child] : children_of(object)) {
      content = std::max(content, content_of(*child, depth + 1));
      if (is_tensor(*child) && is_matrix(*child) && name.find("weight") != std::string::npos)
        content = Content::NamedWeights;
      if (content == Content::NamedWeights) break;
    }
    return contents_[&object] = content;
  }

  /// Notes that all but one child of the object at `path` are passed over.
  void pass_over(const Children& children, const std::string& path, const std::string& taken) {
    for (const auto& [name, child] : children)
      if (name != taken) model_->rest.push_back(joined(path, name));
  }

  const Object& by_key(const Object& object, const std::string& path, std::string_view key) {
    const Children children = children_of(object);
    std::vector<std::string> names;
    for (const auto& [name, child] : children) {
      names.push_back(name);
      if (key != name && !key.starts_with(name + ".")) continue;
      pass_over(children, path, name);
      return key == name ? *child : by_key(*child, joined(path, name), key.substr(name.size() + 1));
    }
    fail("has no key \"{}\"{}; it has {}", key, did_you_mean(key, names), name_list(names, 20));
  }

  /// The children that could be the model's weights. `usual` is the one with a key that says so.
  Children candidates_among(const Children& children, const Object* usual, int depth) {
    Children found;
    Content best = Content::Matrices;
    for (const auto& [name, child] : children) {
      if (child != usual && (is_tensor(*child) || is_training_state(name) ||
                             content_of(*child, depth) == Content::NoMatrix))
        continue;
      best = std::max(best, content_of(*child, depth));
      // One dict may be saved under two keys.
      if (std::ranges::count(found, child, &Children::value_type::second) == 0)
        found.emplace_back(name, child);
    }
    // Beside the usual key, a stray matrix such as a batch of fixed noise is no rival.
    std::erase_if(found, [&](const auto& entry) {
      return usual != nullptr && entry.second != usual && content_of(*entry.second, depth) < best;
    });
    return found;
  }

  const Object& choose(const Object& object, const std::string& path, int depth) {
    step(depth);
    if (object.kind == Kind::Sequence || (object.entries.empty() && object.state != nullptr))
      return object;
    const Children children = children_of(object);
    const Object* usual = usual_child(object);
    Children candidates = candidates_among(children, usual, depth);
    // A running average is a by-product of training. But a file that holds only "model" and "ema"
    // offers them as equals.
    const auto is_average_copy = [](const auto& entry) { return is_average(entry.first); };
    if ((children.size() > candidates.size() ||
         (usual != nullptr && usual != object.find("model"))) &&
        candidates.size() - std::ranges::count_if(candidates, is_average_copy) == 1) {
      for (const auto& [name, child] : candidates)
        if (is_average(name))
          model_->warnings.push_back(fmt::format(
              "it also holds averaged weights; to use those, pass --key {}", joined(path, name)));
      std::erase_if(candidates, is_average_copy);
    }
    const bool has_own_weights = std::ranges::any_of(children, [](const auto& entry) {
      return is_tensor(*entry.second) && is_matrix(*entry.second);
    });
    if (candidates.size() == 1 && (candidates[0].second == usual || !has_own_weights)) {
      pass_over(children, path, candidates[0].first);
      return choose(*candidates[0].second, joined(path, candidates[0].first), depth + 1);
    }
    if (candidates.empty() || has_own_weights || (depth == 0 && !path.empty())) return object;
    std::vector<std::string> keys;
    for (const auto& [key, child] : candidates) keys.push_back(joined(path, key));
    fail("holds several sets of weights; pick one with --key {}, or take all with --key {}",
         fmt::join(keys, " or --key "), path.empty() ? "." : path);
  }

  /// Warns of what is not read, and notes what else a plain dict of tensors cannot say.
  void report_rest(const Object& chosen) {
    std::vector<std::string> left_out = model_->rest;
    std::erase_if(left_out,
                  [&](const std::string& name) { return model_->metadata.contains(name); });
    if (!left_out.empty())
      model_->warnings.push_back(
          fmt::format("only its weights are read; these are left out: {}", name_list(left_out)));
    if (!model_->rest.empty()) return;
    for (const auto& [key, value] : model_->metadata) model_->rest.push_back(key);
    if (chosen.entries.empty() && chosen.state != nullptr)
      model_->rest.push_back(fmt::format("the structure of a {}", chosen.text));
  }

  void collect(const Object& object, const std::string& name, int depth) {
    step(depth, 1 + name.size() / 16);
    if (is_tensor(object)) {
      limits::require_at_most(limits::kTensors, tensors_.size() + 1, "tensors");
      tensors_.push_back({name, in_context(fmt::format("tensor \"{}\"", name),
                                           [&] { return archive_.tensor(object); })});
      return;
    }
    const Children children = children_of(object);
    if (children.empty() && object.kind != Kind::None && object.state == nullptr && depth > 0 &&
        !name.starts_with("config.") && !name.starts_with("extra."))
      model_->rest.push_back(name);
    for (const auto& [key, child] : children) collect(*child, joined(name, key), depth + 1);
  }

  Json to_json(const Object& object, const std::string& where, int depth) {
    step(depth, 1 + object.text.size() / 16);
    switch (object.kind) {
      case Kind::None: return nullptr;
      case Kind::Bool: return object.integer != 0;
      case Kind::Int: return object.integer;
      case Kind::Float: return object.real;
      case Kind::Text:
      case Kind::Global: return object.text;
      default: break;
    }
    const Children children = children_of(object);
    if (children.empty() && object.kind != Kind::Sequence && object.kind != Kind::Dict) {
      model_->warnings.push_back(
          fmt::format("its {} holds a value that JSON cannot say, which becomes null", where));
      return nullptr;
    }
    Json json = object.kind == Kind::Sequence ? Json::array() : Json::object();
    for (const auto& [key, child] : children) {
      step(depth, json.is_object() ? json.size() / 16 : 0);
      (json.is_array() ? json.emplace_back() : json[key]) = to_json(*child, where, depth + 1);
    }
    return json;
  }

  std::set<std::string_view> foreign_calls() const {
    std::set<std::string_view> calls;
    for (const Object& object : archive_.objects()) {
      const auto is_from = [&](std::string_view module) { return object.text.starts_with(module); };
      const auto usual = {"torch.",         "__torch__.",      "collections.", "numpy.",
                          "_codecs.encode", "__builtin__.set", "builtins.set"};
      if (object.kind == Kind::Call && object.state == nullptr &&
          std::ranges::none_of(usual, is_from))
        calls.insert(object.text);
    }
    return calls;
  }

  Archive archive_;
  std::shared_ptr<PartialCheckpoint> model_ = std::make_shared<PartialCheckpoint>();
  std::vector<NamedTensor> tensors_;
  std::unordered_map<const Object*, Content> contents_;
  size_t steps_ = 0;
};

}  // namespace

std::shared_ptr<Model> read_state_dict(const MappedFile& file, const std::string& key) {
  return Reader(file).run(key);
}

}  // namespace snugfit::torch
