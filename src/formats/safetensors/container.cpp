#include "formats/safetensors/container.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/json.h"
#include "base/limits.h"

namespace snugfit::safetensors {
namespace {

constexpr auto kTypeRows = std::to_array<std::pair<DType, std::string_view>>({
    {DType::Bool, "BOOL"},
    {DType::UInt8, "U8"},
    {DType::Int8, "I8"},
    {DType::UInt16, "U16"},
    {DType::Int16, "I16"},
    {DType::UInt32, "U32"},
    {DType::Int32, "I32"},
    {DType::UInt64, "U64"},
    {DType::Int64, "I64"},
    {DType::Float16, "F16"},
    {DType::BFloat16, "BF16"},
    {DType::Float32, "F32"},
    {DType::Float64, "F64"},
    {DType::Complex64, "C64"},
    {DType::Float8E4M3, "F8_E4M3"},
    {DType::Float8E5M2, "F8_E5M2"},
    {DType::Float8E4M3Unsigned0, "F8_E4M3FNUZ"},
    {DType::Float8E5M2Unsigned0, "F8_E5M2FNUZ"},
    {DType::Float8E8M0, "F8_E8M0"},
    {DType::Float4, "F4"},
});
constexpr DTypeCodes<std::string_view> kTypes(kTypeRows);
constexpr std::string_view kMetadataKey = "__metadata__";

struct Placed {
  Entry entry;
  int64_t begin;
  int64_t end;
};

Placed read_entry(const std::string& name, const SortedJson& fields) {
  const auto type_name = fields.at("dtype").get<std::string>();
  const std::optional<DType> dtype = kTypes.dtype(type_name);
  if (!dtype) fail("has the unknown type \"{}\"", type_name);
  Entry entry{name, *dtype, json_integers(fields.at("shape"))};
  const Shape range = json_integers(fields.at("data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
      range[1] - range[0] != entry.size_bytes())
    fail("has the offsets {}, but {} of shape {} takes {} bytes", range, entry.dtype,
         shape_text(entry.shape), entry.size_bytes());
  return {std::move(entry), range[0], range[1]};
}

}  // namespace

bool recognizes(ByteSpan content) {
  return content.size() > 8 && load_unaligned<uint64_t>(content.data()) >> 32 == 0 &&
         (content[8] == '{' || content[8] == ' ');
}

Container read_container(const MappedFile& file) {
  ByteReader reader(file.span());
  const SortedJson header = parse_sorted_json(text_of(reader.take(reader.read<uint64_t>())));
  if (!header.is_object()) fail("its header is not a JSON object");
  limits::require_at_most(limits::kTensors, header.size(), "tensors");
  Container container;
  std::vector<Placed> entries;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadataKey)
      in_context(fmt::format("tensor \"{}\"", item.key()), [&] {
        entries.push_back(
            reading_json("its entry", [&] { return read_entry(item.key(), item.value()); }));
      });
    else if (!item.value().is_null())
      container.metadata =
          reading_json("its metadata", [&] { return item.value().get<Metadata>(); });
  }
  std::ranges::stable_sort(entries, {}, [](const Placed& p) { return std::tie(p.begin, p.end); });

  int64_t data_bytes = 0;
  for (const Placed& placed : entries) {
    if (placed.begin != data_bytes)
      fail("tensor \"{}\" overlaps another, or leaves a gap", placed.entry.name);
    data_bytes = placed.end;
  }
  const MappedFile data = file.part(reader.position(), data_bytes);
  if (data.size() != reader.rest().size())
    fail("expected {} bytes, found {}", reader.position() + data_bytes, file.size());
  for (auto& [entry, begin, end] : entries)
    container.tensors.push_back(
        {std::move(entry.name), data.tensor(entry.dtype, entry.shape, begin)});
  return container;
}

void lay_out_container(const std::vector<EntryGroup>& groups, const Metadata& metadata,
                       Draft& draft) {
  struct Item {
    const Entry* entry;
    Slot* slot;
  };
  std::vector<std::vector<Slot>> slots;
  std::vector<Item> items;
  for (const EntryGroup& group : groups) {
    slots.emplace_back(group.entries.size());
    for (size_t i = 0; i < group.entries.size(); ++i)
      items.push_back({&group.entries[i], &slots.back()[i]});
  }
  // The format allows no padding, so wide types go first to keep every tensor aligned.
  std::ranges::stable_sort(items, std::greater(),
                           [](Item item) { return bits_of(item.entry->dtype); });

  std::string header = fmt::format("{{\"{}\":{}", kMetadataKey, json_text(metadata));
  int64_t offset = 0;
  for (const auto& [entry, slot] : items) {
    const auto code = kTypes.code(entry->dtype);
    if (!code || entry->name == kMetadataKey)
      fail("safetensors cannot hold the {} tensor \"{}\"", entry->dtype, entry->name);
    header += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          json_text(entry->name), *code, fmt::join(entry->shape, ","), offset,
                          offset + entry->size_bytes());
    offset += entry->size_bytes();
  }
  header += '}';
  header.resize(round_up(std::ssize(header), 8), ' ');

  const size_t file = draft.add_file();
  std::string start;
  append_little_endian<uint64_t>(start, header.size());
  draft.append(file, start + header);
  for (const auto& [entry, slot] : items) *slot = draft.reserve(file, entry->size_bytes());
  for (size_t i = 0; i < groups.size(); ++i) {
    // A group that has more entries than bytes repeats them, under the names of its aliases.
    draft.add_task(groups[i].elements,
                   [produce = groups[i].produce, own = slots[i]](const Sink& sink) {
                     const std::vector<Bytes> parts = produce();
                     for (size_t part = 0; part < own.size(); ++part)
                       sink.put(own[part], parts[part % parts.size()].span());
                   });
  }
}

}  // namespace snugfit::safetensors
