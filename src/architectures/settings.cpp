#include "architectures/settings.h"

#include <algorithm>

#include "base/text.h"

namespace snugfit {
namespace {

constexpr std::string_view kKeysOfTransformers =
    "_attn_implementation_autoset _name_or_path architectures auto_map chunk_size_feed_forward "
    "dtype gradient_checkpointing id2label initializer_range is_encoder_decoder label2id "
    "output_attentions output_hidden_states problem_type processor_class quantization "
    "quantization_config return_dict torch_dtype transformers_version use_cache";

}  // namespace

bool Problems::check_sizes(const Shape& sizes) {
  constexpr int64_t kLargest = 1 << 20;
  const auto bad = std::ranges::find_if(sizes, [](int64_t n) { return n < 1 || n > kLargest; });
  if (bad != sizes.end()) add(fmt::format("a size is missing or out of range: {}", *bad));
  return bad == sizes.end();
}

void Problems::throw_if_any() const {
  if (!problems_.empty())
    fail("its config cannot be followed:\n  {}", fmt::join(problems_, "\n  "));
}

Settings::Settings(Json json, Problems& problems, std::string prefix)
    : json_(std::move(json)), problems_(problems), prefix_(std::move(prefix)) {}

Settings Settings::section(const std::string& key) {
  Json inner = Json::object();
  read_if([](const Json& given) { return given.is_object(); }, "an object", key, inner);
  return {std::move(inner), problems_, prefix_ + key + "."};
}

template <typename T>
void Settings::read_if(bool (*suits)(const Json&), std::string_view kind, const std::string& key,
                       T& value) {
  seen_.insert(key);
  if (!json_.contains(key) || is_null(key)) return;
  if (suits(json_[key]))
    value = json_[key].get<T>();
  else
    refuse(key, kind);
}

void Settings::read(const std::string& key, bool& value) {
  read_if([](const Json& given) { return given.is_boolean(); }, "true or false", key, value);
}

void Settings::read(const std::string& key, int64_t& value) {
  read_if([](const Json& given) { return given.is_number_integer(); }, "a number", key, value);
}

void Settings::read(const std::string& key, double& value) {
  read_if([](const Json& given) { return given.is_number(); }, "a number", key, value);
}

void Settings::read(const std::string& key, Shape& value) {
  const auto is_list = [](const Json& given) {
    return given.is_array() && std::ranges::all_of(given, &Json::is_number_integer);
  };
  read_if(is_list, "a list of whole numbers", key, value);
}

void Settings::require(const std::string& key, const std::vector<Json>& supported) {
  seen_.insert(key);
  if (json_.contains(key) && std::ranges::count(supported, json_[key]) == 0)
    refuse(key, json_text(supported.front()));
}

void Settings::ignore_only(std::string_view keys) {
  for (const std::string_view list : {keys, kKeysOfTransformers})
    for (const std::string_view key : split(list, ' ')) seen_.emplace(key);
  for (const auto& [key, value] : json_.items())
    if (!seen_.contains(key))
      problems_.add(fmt::format("{}{} is unknown to this release", prefix_, key));
}

void Settings::refuse(const std::string& key, std::string_view supported) {
  problems_.add(fmt::format("{}{} is {}, but only {} is supported", prefix_, key,
                            json_text(json_[key]), supported));
}

}  // namespace snugfit
