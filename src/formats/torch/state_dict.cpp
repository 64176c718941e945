#include "formats/torch/state_dict.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "base/json.h"
#include "base/limits.h"
#include "formats/torch/archive.h"
#include "model/int8_pairs.h"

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

class Reader {
 public:
  explicit Reader(const MappedFile& file) : archive_(file) {}

  std::shared_ptr<Model> run(const std::string& key) {
    const Object& root = archive_.root();
    const Object& chosen =
        key == "." ? root : choose(key.empty() ? root : by_key(root, key), key, 0);
    collect(chosen, is_tensor(chosen) ? "tensor" : "", 0);
    const std::string calls = fmt::to_string(fmt::join(foreign_calls(), ", "));
    if (tensors_.empty() && !(root.kind == Kind::Dict && root.entries.empty()))
      fail("holds no tensors{}",
           calls.empty() ? "" : fmt::format(" (its pickle calls {}, which was not run)", calls));
    add_tensors_and_int8_pairs(tensors_, *model_);
    if (!calls.empty())
      model_->warnings.push_back(fmt::format("its pickle calls {}, which was not run", calls));
    if (!left_out_.empty())
      model_->warnings.push_back(fmt::format(
          "these are not tensors, and are left out: {}",
          fmt::join(std::span(left_out_).first(std::min<size_t>(8, left_out_.size())), ", ")));
    for (const char* name : {"config", "extra"})
      if (const Object* value = root.find(name); value != nullptr && !is_tensor(*value))
        if (const Json json = to_json(*value, name, 0); json.is_object())
          model_->metadata[name] = json_text(json);
    return model_;
  }

 private:
  /// A pickle can share and nest objects so that a walk never ends.
  void step(int depth, size_t cost = 1) {
    steps_ += cost;
    if (depth > limits::kNesting || steps_ > 4 * limits::kObjects)
      fail("its objects nest too deeply or repeat too often");
  }

  bool holds_matrix(const Object& object, int depth) {
    step(depth);
    if (is_tensor(object))
      return !object.text.ends_with("_v2") || object.items.size() < 3 ||
             object.item(2).items.size() != 1;
    const auto [known, is_new] = holds_matrix_.try_emplace(&object, false);
    if (!is_new) return known->second;
    const bool holds =
        object.find("param_groups") == nullptr &&  // an optimizer's moments are no weights
        std::ranges::any_of(children_of(object), [&](const auto& child) {
          return holds_matrix(*child.second, depth + 1);
        });
    return holds_matrix_[&object] = holds;
  }

  const Object& by_key(const Object& object, std::string_view key) {
    std::vector<std::string> names;
    for (const auto& [name, child] : children_of(object)) {
      if (key == name) return *child;
      if (key.starts_with(name + ".")) return by_key(*child, key.substr(name.size() + 1));
      if (names.size() < 20) names.push_back(name);
    }
    fail("has no key \"{}\"; it has {}", key, fmt::join(names, ", "));
  }

  const Object& choose(const Object& object, const std::string& path, int depth) {
    step(depth);
    if (object.kind == Kind::Sequence || (object.entries.empty() && object.state != nullptr))
      return object;
    constexpr auto kUsualKeys =
        std::to_array<std::string_view>({"state_dict", "model", "model_state_dict", "module"});
    Children nested;
    bool has_own_weights = false;
    for (const auto& [name, child] : children_of(object)) {
      if (name.starts_with("optim") || !holds_matrix(*child, depth)) continue;
      if (is_tensor(*child))
        has_own_weights = true;
      else
        nested.emplace_back(path.empty() ? name : fmt::format("{}.{}", path, name), child);
    }
    for (const std::string_view key : kUsualKeys)
      if (const Object* usual = object.find(key);
          usual != nullptr && !is_tensor(*usual) && !children_of(*usual).empty() &&
          std::ranges::all_of(nested, [&](const auto& other) { return other.second == usual; }))
        return choose(*usual, path.empty() ? std::string(key) : fmt::format("{}.{}", path, key),
                      depth + 1);
    if (nested.empty() || has_own_weights || (depth == 0 && !path.empty() && nested.size() > 1))
      return object;
    if (nested.size() == 1) return choose(*nested[0].second, nested[0].first, depth + 1);
    std::vector<std::string> keys;
    for (const auto& [key, child] : nested) keys.push_back(key);
    fail("holds several sets of weights; pick one with --key {}, or take all with --key {}",
         fmt::join(keys, " or --key "), path.empty() ? "." : path);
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
    if (children.empty() && object.kind != Kind::None && object.state == nullptr &&
        !name.starts_with("config.") && !name.starts_with("extra."))
      left_out_.push_back(name);
    for (const auto& [key, child] : children)
      collect(*child, name.empty() ? key : fmt::format("{}.{}", name, key), depth + 1);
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
  std::shared_ptr<Model> model_ = std::make_shared<Model>();
  std::vector<NamedTensor> tensors_;
  std::vector<std::string> left_out_;
  std::unordered_map<const Object*, bool> holds_matrix_;
  size_t steps_ = 0;
};

}  // namespace

std::shared_ptr<Model> read_state_dict(const MappedFile& file, const std::string& key) {
  return Reader(file).run(key);
}

}  // namespace snugfit::torch
