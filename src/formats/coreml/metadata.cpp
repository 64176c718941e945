#include "formats/coreml/metadata.h"

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "formats/coreml/pipeline.h"
#include "model/bundle.h"

namespace snugfit::coreml {
namespace {

bool is_utf8(const std::string& text) {
  const Json value = text;
  return value.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
         value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::map<std::string, std::string> read_metadata(const pb::Model& model) {
  const pb::Metadata& metadata = model.description().metadata();
  std::map<std::string, std::string> entries;
  for (const pb::Metadata::Entry& entry : metadata.user_defined())
    entries[entry.key()] = entry.value();
  const auto add_field = [&](const char* key, const std::string& value) {
    if (!value.empty()) entries.try_emplace(key, value);
  };
  add_field("author", metadata.author());
  add_field("description", metadata.short_description());
  add_field("license", metadata.license());
  add_field("version", metadata.version());
  if (const pb::Pipeline* pipeline = pipeline_of(model))
    for (const pb::Model& stage : pipeline->models()) entries.merge(read_metadata(stage));
  return entries;
}

void write_metadata(const std::map<std::string, std::string>& entries, pb::Model& model,
                    std::vector<std::string>& warnings) {
  for (const auto& [key, value] : entries) {
    if (key.starts_with("snugfit.") && key != kBundleKey) continue;
    // Core ML would fail to parse the whole model.
    if (!is_utf8(key) || !is_utf8(value)) {
      warnings.push_back(fmt::format(
          "the metadata \"{}\" is left out: Core ML holds only UTF-8 text", printable(key)));
      continue;
    }
    pb::Metadata& metadata = *model.mutable_description()->mutable_metadata();
    pb::Metadata::Entry& entry = *metadata.add_user_defined();
    entry.set_key(key);
    entry.set_value(value);
    if (key == "author") metadata.set_author(value);
    if (key == "description") metadata.set_short_description(value);
    if (key == "license") metadata.set_license(value);
    if (key == "version") metadata.set_version(value);
  }
}

}  // namespace snugfit::coreml
