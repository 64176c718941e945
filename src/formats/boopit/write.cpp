#include <algorithm>

#include "base/json.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/text.h"
#include "codec/grid/tensor_grid.h"
#include "codec/scheme_names.h"
#include "codec/trits.h"
#include "formats/boopit/boopit.h"
#include "model/checkpoint.h"
#include "model/checkpoint_config.h"
#include "model/metadata.h"

namespace snugfit::boopit {
namespace {

Capabilities declared_capabilities() {
  return {.forms = {{Codes::None, {16}}, {Codes::Trits, {}, {Grouping::Tensor}}},
          .name = ".boopit",
          .schemes = "ternary and float16",
          .native_scheme = kTernary,
          .is_checkpoint = true,
          .only_float = DType::Float16};
}

/// As Python's json.dumps spells it.
std::string python_json(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string python_float(double value) {
  const std::string text = fmt::to_string(value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

Json as_object(Json json) {
  if (!json.is_object()) fail("must be a JSON object");
  return json;
}

Json object_from_option(const std::string& name, const std::string& option) {
  return in_context(name, [&] {
    return as_object(trimmed(option).starts_with('{') ? parse_json(option)
                                                      : read_json_file(option));
  });
}

/// The loader gets this config, so a NaN in it must not be read as null.
Json exact_config_beside(const Model& model) {
  const fs::path file = folder_of(model) / "config.json";
  if (model.path.empty() || !fs::is_regular_file(file)) return Json::object();
  return in_context(file.native(), [&] { return as_object(read_json_file(file)); });
}

/// Takes the entry out of the metadata if it holds a JSON object. A graph's entry may be any text.
std::optional<Json> take_object(std::map<std::string, std::string>& metadata,
                                const std::string& key) {
  const auto entry = metadata.find(key);
  if (entry == metadata.end() || !trimmed(entry->second).starts_with('{')) return std::nullopt;
  Json object = in_context(key, [&] { return parse_json(entry->second); });
  metadata.erase(entry);
  return object;
}

/// The name to store a constant under comes first. Loaders know an embedding, not a head tied to
/// it.
std::vector<std::string> names_of(const Constant& constant) {
  std::vector<std::string> names{constant.name};
  names.insert(names.end(), constant.aliases.begin(), constant.aliases.end());
  std::ranges::stable_partition(
      names, [](const std::string& name) { return !name.ends_with("lm_head.weight"); });
  return names;
}

std::vector<Bytes> pack(const Encoded& encoded) {
  return {pack_trits(encoded.codes.span(), TritForm::Code)};
}

class BoopitWriter final : public CheckpointWriter {
 public:
  BoopitWriter(ModelPtr source, const FormatSettings& settings)
      : CheckpointWriter(std::move(source), "boopit", declared_capabilities()) {
    std::map<std::string, std::string> metadata = portable_metadata(model());
    const std::optional<Json> config = take_object(metadata, "config");
    config_ = !settings.config.empty() ? object_from_option("--config", settings.config)
              : config                 ? *config
                                       : exact_config_beside(model());
    extra_ = take_object(metadata, "extra").value_or(Json::object());
    limits::require_at_most(limits::kConfigKeys, metadata.size(), "entries of metadata");
    for (const auto& [key, value] : metadata) extra_.emplace(key, value);
    if (!settings.extra.empty()) extra_ = object_from_option("--extra", settings.extra);
    std::vector<std::string> others;
    for (const Constant& constant : model().constants)
      if (!is_float(constant.values.dtype()))
        others.push_back(fmt::format("\"{}\" ({})", constant.name, constant.values.dtype()));
    if (!others.empty())
      fail("a .boopit holds only floats; leave out {} with --drop", fmt::join(others, ", "));
  }

  std::string obstacle(const Constant& weight, const Scheme& /*scheme*/) const override {
    return weight.values.rank() == 2 ? "" : "a .boopit ternarizes only tensors of rank 2";
  }
  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& /*magnitudes*/) const override {
    return {.scheme = scheme,
            .layout = Layout(weight.values.shape(), 0, 1),
            .table_form = TableForm::MeanMagnitude};
  }
  /// Encoding a ternary weight again is exact.
  bool can_keep(const Constant& /*constant*/) const override { return false; }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    const std::vector<EntryGroup> groups = entry_groups(assignments, pack, draft);
    const std::string header = header_text(groups, assignments);
    std::string start;
    append_little_endian<uint64_t>(start, header.size());
    const size_t file = draft.add_file();
    draft.append(file, start + header);
    for (const EntryGroup& group : groups)
      draft.add_task(group.elements, [slot = draft.reserve(file, group.entries[0].size_bytes()),
                                      produce = group.produce](const Sink& sink) {
        sink.put(slot, produce()[0].span());
      });
    if (config_.empty())
      draft.warnings.emplace_back(
          "the .boopit has an empty config: the checkpoint has none, no config.json is beside it, "
          "and --config was not given");
    return draft;
  }

 private:
  std::vector<Entry> encoded_entries(const Encoding& encoding) const override {
    return {{"", DType::UInt8, {packed_trit_bytes(encoding.layout.count())}}};
  }

  /// The header spells them out, so its size depends on them.
  std::vector<float> scales_of(const std::vector<Assignment>& assignments) const {
    std::vector<float> scales(assignments.size());
    std::vector<int64_t> sizes;
    for (const Constant& constant : model().constants) sizes.push_back(constant.values.count());
    for_each_tensor(sizes, [&](size_t i) {
      const Encoding& encoding = assignments[i].encoding;
      if (assignments[i].action == Action::Encode)
        scales[i] =
            fit_tensor_grid(Matrix(model().constants[i].values, encoding.layout), encoding).scale;
    });
    return scales;
  }

  std::string header_text(const std::vector<EntryGroup>& groups,
                          const std::vector<Assignment>& assignments) const {
    const std::vector<float> scales = scales_of(assignments);
    std::vector<std::string> tied;
    std::vector<std::string> entries;
    int64_t offset = 0;
    for (const EntryGroup& group : groups) {
      const Constant& constant = model().constants[group.constant];
      const std::vector<std::string> names = names_of(constant);
      if (names.size() > 1) tied.insert(tied.end(), names.begin(), names.end());
      const int64_t size = group.entries[0].size_bytes();
      const bool ternary = assignments[group.constant].action == Action::Encode;
      if (!ternary && group.entries[0].dtype != DType::Float16)
        fail("a .boopit stores floats as float16 only");
      const std::string trit_fields =
          ternary ? fmt::format(R"("scale":{},"pad":{},)", python_float(scales[group.constant]),
                                5 * size - constant.values.count())
                  : "";
      entries.push_back(fmt::format(R"({}:{{"kind":"{}","shape":[{}],{}"offset":{},"nbytes":{}}})",
                                    python_json(names[0]), ternary ? "ternary" : "fp16",
                                    fmt::join(constant.values.shape(), ","), trit_fields, offset,
                                    size));
      offset += size;
    }
    return fmt::format(R"({{"format":"{}","config":{},"tied":{},"extra":{},"tensors":{{{}}}}})",
                       kTag, python_json(config_), python_json(tied), python_json(extra_),
                       fmt::join(entries, ","));
  }

  Json config_;
  Json extra_;
};

}  // namespace

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings) {
  return std::make_unique<BoopitWriter>(std::move(model), settings);
}

}  // namespace snugfit::boopit
