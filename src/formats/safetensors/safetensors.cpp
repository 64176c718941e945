#include "formats/safetensors/safetensors.h"

#include <algorithm>
#include <unordered_map>

#include "base/json.h"
#include "formats/safetensors/compressed_parts.h"
#include "formats/safetensors/container.h"
#include "model/metadata.h"

namespace snugfit::safetensors {
namespace {

constexpr std::string_view kName = "safetensors";
constexpr const char* kVersionKey = "snugfit.version";
constexpr const char* kTensorsKey = "snugfit.tensors";
constexpr const char* kVersion = "1";

using Unclaimed = std::unordered_map<std::string, Tensor>;

Encoding described_encoding(const SortedJson& description, DType table_type) {
  const Shape shape = json_integers(description.at("shape"));
  const Scheme scheme = parse_scheme(description.at("scheme").get<std::string>());
  const std::optional<DType> dtype = dtype_named(description.at("dtype").get<std::string>());
  if (shape.size() < 2 || element_count(shape) == 0 || !dtype || !is_float(*dtype) ||
      !is_float(table_type) || scheme.is_float())
    fail("is described as {}, which is no compressed weight", description.dump());
  const Layout layout(shape, 0, 1);
  const int64_t grouped = scheme.grouping == Grouping::Block ? layout.inputs() : layout.rows();
  if (scheme.has_group_size() && grouped % scheme.group_size != 0)
    fail("has the shape {}, which {} does not divide", shape_text(shape), scheme);
  return {scheme, layout, table_type, *dtype};
}

Constant claim_parts(const std::string& name, const SortedJson& description, Unclaimed& tensors) {
  const bool palette = parse_scheme(description.at("scheme").get<std::string>()).has_palettes();
  const auto table = tensors.find(name + (palette ? ".p" : ".s"));
  const Encoding encoding = described_encoding(
      description, table == tensors.end() ? DType::Float32 : table->second.dtype());
  std::vector<NamedTensor> parts;
  for (const Entry& entry : part_entries(encoding)) {
    const auto part = tensors.extract(name + entry.name);
    if (!part || part.mapped().dtype() != entry.dtype || part.mapped().shape() != entry.shape)
      fail("needs the part \"{}{}\", as {} of shape {}", name, entry.name, entry.dtype,
           shape_text(entry.shape));
    parts.push_back({entry.name, part.mapped()});
  }
  Constant constant =
      compressed_constant(name, decode_parts(encoding, parts), encoding.scheme, parts);
  constant.aliases = description.value("aliases", std::vector<std::string>());
  return constant;
}

SortedJson take_descriptions(Metadata& metadata) {
  const auto version = metadata.extract(kVersionKey);
  const auto descriptions = metadata.extract(kTensorsKey);
  if (!version && !descriptions) return SortedJson::object();
  if (!version || version.mapped() != kVersion || !descriptions)
    fail("is in snugfit's format version {}, and this release reads version {}; upgrade snugfit",
         version ? version.mapped() : "?", kVersion);
  SortedJson parsed = parse_sorted_json(descriptions.mapped());
  if (!parsed.is_object()) fail("its {} is not a JSON object", kTensorsKey);
  return parsed;
}

/// A metadata entry whose value is a tensor's name ties its key to that tensor.
std::map<std::string, std::vector<std::string>> take_ties(Metadata& metadata, Unclaimed& tensors) {
  std::map<std::string, std::vector<std::string>> aliases;
  std::erase_if(metadata, [&](const auto& entry) {
    const auto& [alias, name] = entry;
    const auto stored = tensors.find(name);
    const auto copy = tensors.find(alias);
    if (stored == tensors.end() || stored == copy || aliases.contains(alias)) return false;
    if (copy == tensors.end() ? alias.find('.') == std::string::npos
                              : find_equal_tensors({stored->second, copy->second})[1] != 0)
      return false;
    tensors.erase(alias);
    aliases[name].push_back(alias);
    return true;
  });
  return aliases;
}

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& /*settings*/) {
  Container container = read_container(MappedFile(path));
  const SortedJson descriptions = take_descriptions(container.metadata);
  Unclaimed unclaimed;
  for (const auto& [name, tensor] : container.tensors) unclaimed.emplace(name, tensor);

  auto model = std::make_shared<Model>();
  model->metadata = std::move(container.metadata);
  for (const auto& item : descriptions.items())
    in_context(fmt::format("tensor \"{}\"", item.key()), [&] {
      model->constants.push_back(reading_json(
          "its description", [&] { return claim_parts(item.key(), item.value(), unclaimed); }));
    });
  std::map<std::string, std::vector<std::string>> aliases = take_ties(model->metadata, unclaimed);
  for (const auto& [name, tensor] : container.tensors) {
    if (!unclaimed.contains(name)) continue;
    if (descriptions.contains(name))
      fail("tensor \"{}\" is stored both plain and compressed", name);
    model->constants.push_back(checkpoint_constant(name, tensor));
    model->constants.back().aliases = aliases[name];
  }
  std::ranges::sort(model->constants, {}, &Constant::name);
  return model;
}

Capabilities declared_capabilities() {
  return {.forms = {{Codes::None},
                    {Codes::Integers, {8}},
                    {.codes = Codes::Integers, .table_form = TableForm::SignedScales},
                    {.codes = Codes::Trits, .table_form = TableForm::SignedScales},
                    {.codes = Codes::Indices, .table_form = TableForm::SignedScales}},
          .is_checkpoint = true};
}

class SafetensorsWriter final : public CheckpointWriter {
 public:
  using CheckpointWriter::CheckpointWriter;

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    std::vector<EntryGroup> groups = entry_groups(assignments, pack_parts, draft);
    SortedJson descriptions = SortedJson::object();
    Metadata metadata = model().has_graph() ? portable_metadata(model()) : model().metadata;
    for (EntryGroup& group : groups) {
      const Constant& constant = model().constants[group.constant];
      const Assignment& assignment = assignments[group.constant];
      if (assignment.action == Action::Encode)
        descriptions[constant.name] = describe(constant, format_as(assignment.encoding.scheme));
      else if (assignment.action == Action::Keep && constant.compression)
        descriptions[constant.name] = describe(constant, constant.compression->label);
      else
        repeat_under_aliases(group, metadata);
    }
    metadata.try_emplace("format", "pt");  // transformers asks for it
    if (!descriptions.empty()) {
      metadata[kVersionKey] = kVersion;
      metadata[kTensorsKey] =
          descriptions.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
    }
    lay_out_container(groups, metadata, draft);
    return draft;
  }

 private:
  /// Any loader must find a plain tensor under each of its names. The metadata records the tie, in
  /// the way of the safetensors package's `save_model`.
  void repeat_under_aliases(EntryGroup& group, Metadata& metadata) const {
    const Constant& constant = model().constants[group.constant];
    for (const std::string& alias : constant.aliases) metadata[alias] = constant.name;
    add_aliases(group);
  }

  static SortedJson describe(const Constant& constant, const std::string& scheme) {
    SortedJson description{{"scheme", scheme},
                           {"shape", constant.values.shape()},
                           {"dtype", name_of(constant.values.dtype())}};
    if (!constant.aliases.empty()) description["aliases"] = constant.aliases;
    return description;
  }

  std::vector<Entry> encoded_entries(const Encoding& encoding) const override {
    return part_entries(encoding);
  }
};

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& /*settings*/) {
  return std::make_unique<SafetensorsWriter>(std::move(model), kName, declared_capabilities());
}

}  // namespace

Format format() { return {kName, {".safetensors"}, recognizes, read, writer}; }

}  // namespace snugfit::safetensors
