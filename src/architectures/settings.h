#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace snugfit {

/// What is wrong with a config. The user gets it all at once.
class Problems {
 public:
  void add(std::string problem) { problems_.push_back(std::move(problem)); }
  /// Adds a problem, and returns false, unless each is a size that a model could have.
  bool check_sizes(const Shape& sizes);
  void throw_if_any() const;

 private:
  std::vector<std::string> problems_;
};

/// A part of a config, of which every key must be read, required to be usual, or known harmless.
class Settings {
 public:
  Settings(Json json, Problems& problems, std::string prefix = "");

  Settings section(const std::string& key);
  bool is_null(const std::string& key) const { return json_.contains(key) && json_[key].is_null(); }

  /// Leaves `value` as it is if the key is absent or null.
  void read(const std::string& key, bool& value);
  void read(const std::string& key, int64_t& value);
  void read(const std::string& key, double& value);
  void read(const std::string& key, Shape& value);
  /// The key may also be absent.
  void require(const std::string& key, const std::vector<Json>& supported);
  /// The keys, with spaces between them, are about training or bookkeeping. Any key that is left
  /// is refused, unless every config of transformers may have it.
  void ignore_only(std::string_view keys);

 private:
  template <typename T>
  void read_if(bool (*suits)(const Json&), std::string_view kind, const std::string& key, T& value);
  void refuse(const std::string& key, std::string_view supported);

  Json json_;
  Problems& problems_;
  std::string prefix_;
  std::set<std::string> seen_;
};

}  // namespace snugfit
