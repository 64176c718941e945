#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/json.h"
#include "base/limits.h"
#include "codec/codec.h"
#include "codec/scheme_names.h"
#include "codec/trits.h"
#include "formats/boopit/boopit.h"
#include "model/checkpoint.h"
#include "model/checkpoint_config.h"

namespace snugfit::boopit {
namespace {

bool recognizes(ByteSpan content) {
  if (content.size() < 8) return false;
  // A safetensors header has no key "format" with a string at its top level.
  std::string start(text_of(content).substr(8, 32));
  std::erase(start, ' ');
  return start.starts_with(R"({"format":")");
}

Constant ternary_constant(const std::string& name, const SortedJson& fields, const Shape& shape,
                          const MappedFile& data) {
  const int64_t count = element_count(shape);
  check_packed_trits(data.read().span(), count);
  const auto scale = static_cast<float>(fields.at("scale").get<double>());
  if (!std::isfinite(scale)) fail("has a scale beyond float32's range");
  if (fields.at("pad") != 5 * packed_trit_bytes(count) - count)
    fail("has the padding {}, which does not go with {} trits", fields.at("pad").dump(), count);
  if (count == 0) return checkpoint_constant(name, Tensor(DType::Float32, shape, Bytes()));
  const Scheme scheme = kTernary;
  const int64_t rows = shape.empty() ? 1 : shape[0];
  const Encoding encoding{scheme, Layout({rows, count / rows}, 0, 1)};
  const Tensor values = Tensor::deferred(DType::Float32, shape, [=] {
    return decode({encoding, unpack_trits(data.read().span(), count, TritForm::Code), {scale}, {1}})
        .bytes();
  });
  return compressed_constant(name, values, scheme,
                             {{"", data.tensor(DType::UInt8, {packed_trit_bytes(count)})}});
}

Constant read_tensor(const std::string& name, const SortedJson& fields, const MappedFile& file,
                     size_t data_start) {
  const Shape shape = json_integers(fields.at("shape"));
  const Shape place = json_integers({fields.at("offset"), fields.at("nbytes")});
  if (place[0] < 0 || place[1] < 0) fail("has a negative offset or size");
  const MappedFile data = file.part(data_start + place[0], place[1]);
  if (fields.at("kind") == "ternary") return ternary_constant(name, fields, shape, data);
  if (fields.at("kind") != "fp16")
    fail(R"(is of the kind {}; the kinds are "ternary" and "fp16")", fields.at("kind").dump());
  if (place[1] != 2 * element_count(shape))
    fail("has {} bytes, but fp16 of shape {} takes {}", place[1], shape_text(shape),
         2 * element_count(shape));
  return checkpoint_constant(name, data.tensor(DType::Float16, shape));
}

/// In the list, each stored name is followed by the names that share its values.
void restore_ties(const std::vector<std::string>& tied, std::vector<Constant>& constants) {
  std::unordered_map<std::string, Constant*> stored;
  for (Constant& constant : constants) stored[constant.name] = &constant;
  Constant* owner = nullptr;
  std::vector<std::string> waiting;
  for (const std::string& name : tied) {
    if (const auto found = stored.find(name); found != stored.end())
      owner = found->second;
    else
      waiting.push_back(name);
    if (owner == nullptr) continue;
    for (std::string& alias : waiting) {
      stored[alias] = owner;
      owner->aliases.push_back(std::move(alias));
    }
    waiting.clear();
  }
}

}  // namespace

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& /*settings*/) {
  const MappedFile file(path);
  ByteReader reader(file.span());
  auto model = std::make_shared<Model>();
  const ByteSpan stored = reader.take(reader.read<uint64_t>());
  limits::require_at_most(limits::kHeaderBytes, stored.size(), "bytes of JSON");
  const std::string text = without_python_floats(text_of(stored));
  if (text != text_of(stored))
    model->warnings = {"NaN and Infinity in its header are read as null"};
  const SortedJson header = parse_sorted_json(text);
  reading_json("its header", [&] {
    if (header.at("format") != kTag)
      fail("has the format tag {}, not \"{}\"", header.at("format").dump(), kTag);
    limits::require_at_most(limits::kTensors, header.at("tensors").size(), "tensors");
    std::vector<std::pair<int64_t, Constant>> placed;
    for (const auto& item : header.at("tensors").items())
      in_context(fmt::format("tensor \"{}\"", item.key()), [&] {
        reading_json("its entry", [&] {
          Constant constant = read_tensor(item.key(), item.value(), file, reader.position());
          placed.emplace_back(item.value().at("offset"), std::move(constant));
        });
      });
    std::ranges::stable_sort(placed, {}, [](const auto& entry) { return entry.first; });
    for (auto& [offset, constant] : placed) model->constants.push_back(std::move(constant));
    restore_ties(header.value("tied", std::vector<std::string>()), model->constants);

    // Read again without the tensors, to keep the order of these keys.
    size_t keys = 0;
    bool is_kept = true;
    const Json ordered =
        Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& parsed) {
          if (event != Json::parse_event_t::key) return true;
          if (depth == 1) is_kept = parsed == "config" || parsed == "extra";
          if (is_kept) limits::require_at_most(limits::kConfigKeys, ++keys, "JSON keys");
          return is_kept;
        });
    for (const char* key : {"config", "extra"})
      if (ordered.contains(key)) model->metadata[key] = json_text(ordered[key]);
  });
  return model;
}

Format format() {
  constexpr int64_t kLoaderLimit = (int64_t{7} << 20) - 1;
  return {.name = "boopit",
          .extensions = {".boopit"},
          .recognizes = recognizes,
          .read = read,
          .writer = writer,
          .default_max_size = kLoaderLimit,
          .options = {"config", "extra"}};
}

}  // namespace snugfit::boopit
