#include "formats/torch/archive.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/strided.h"
#include "base/zip_reader.h"
#include "codec/blockwise.h"
#include "formats/torch/storage_types.h"

namespace snugfit::torch {
namespace {

using Kind = Object::Kind;

constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

std::string_view last_word(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// A storage's persistent id is ("storage", class, key, device, element count).
DType storage_type(const Object& id) {
  const std::optional<DType> dtype = kStorageTypes.dtype(last_word(id.item(1).text));
  if (!dtype) fail("has the unknown storage type {}", id.item(1).text);
  return *dtype;
}

Shape integers_of(const Object& sequence) {
  Shape values;
  for (const Object* item : (sequence.is_call("torch.Size") ? sequence.item(0) : sequence).items)
    values.push_back(item->as_integer());
  return values;
}

}  // namespace

bool is_torch_file(ByteSpan content) {
  return (is_zip(content) && !first_zip_name(content).ends_with(".npy")) ||
         (text_of(content).starts_with('\x80') &&
          text_of(content).substr(0, 32).find(kLegacyMagic) != std::string_view::npos);
}

bool is_tensor(const Object& object) {
  return object.kind == Kind::Call && object.text.starts_with("torch.") &&
         last_word(object.text).starts_with("_rebuild_");
}

Archive::Archive(const MappedFile& file) {
  is_zip(file.span()) ? read_zip_form(file) : read_legacy_form(file);
}

void Archive::read_zip_form(const MappedFile& file) {
  for (const ZipEntry& entry : read_zip(file)) {
    const std::string_view name = std::string_view(entry.name).substr(entry.name.find('/') + 1);
    if (name.starts_with("data/")) storages_.emplace(name.substr(5), entry.content());
    if (name == "byteorder" && entry.start(8) != "little")
      fail("was saved on a big-endian machine");
    if (name != "data.pkl") continue;
    if (std::cmp_greater(entry.size, limits::kHeaderBytes))
      fail("its pickle of {} bytes exceeds the limit of {}", entry.size, limits::kHeaderBytes);
    pickle_ = entry.content().bytes();
  }
  if (pickle_.size() == 0)
    fail(
        "is a zip archive with no data.pkl, so it is not a PyTorch checkpoint; if it holds one, "
        "unpack it first");
  ByteReader reader(pickle_.span());
  root_ = &unpickler_.load(reader);
}

void Archive::read_legacy_form(const MappedFile& file) {
  pickle_ = file.read();
  ByteReader reader(pickle_.span());
  for (int preamble = 0; preamble < 3; ++preamble)
    unpickler_.load(reader);  // magic, version, machine
  root_ = &unpickler_.load(reader);
  std::unordered_map<std::string_view, DType> types;
  for (const Object& object : unpickler_.objects())
    if (object.kind == Kind::Persistent && object.item(0).text == "storage")
      types.emplace(object.item(2).as_text(), storage_type(object));
  for (const Object* key : unpickler_.load(reader).items) {
    const auto type = types.find(key->as_text());
    if (type == types.end()) fail("lists the storage \"{}\", which no tensor uses", key->text);
    const int64_t size = bytes_for(type->second, element_count({reader.read<int64_t>()}));
    storages_.emplace(key->text, file.tensor(DType::UInt8, {size}, reader.position()));
    reader.take(size);
  }
}

Tensor Archive::view(const std::vector<const Object*>& arguments, std::optional<DType> dtype) {
  if (arguments.size() < 4 || arguments[0]->kind != Kind::Persistent) fail("has no stored values");
  const Object& id = *arguments[0];
  const auto storage = storages_.find(std::string(id.item(2).as_text()));
  if (storage == storages_.end())
    fail("needs the storage \"{}\", which the file lacks", id.item(2).text);
  const DType type = dtype.value_or(storage_type(id));
  const int64_t width = bytes_for(type, 1);
  if (width == 0 || storage->second.count() % width != 0)
    fail("has a storage that is no whole number of {} values", type);
  // Before 0.4, a storage could itself be a view: (key, offset, size).
  const bool is_slice = id.items.size() > 5 && id.item(5).kind == Kind::Sequence;
  const int64_t offset = element_count({arguments[1]->as_integer()}) +
                         element_count({is_slice ? id.item(5).item(1).as_integer() : 0});
  const Shape shape = integers_of(*arguments[2]);
  const Shape strides = integers_of(*arguments[3]);
  const auto [known, is_new] = views_.try_emplace(
      fmt::format("{} {} {} {} {}", storage->first, type, offset, shape, strides));
  if (is_new)
    known->second = strided_view(storage->second.viewed_as(type, {storage->second.count() / width}),
                                 offset, shape, strides);
  return known->second;
}

Tensor Archive::rebuild(std::string_view function, const Object& arguments, int depth) {
  if (depth > 8) fail("is wrapped too deeply");
  const auto inner = [&](const Object& object) {
    return rebuild(last_word(object.text), object, depth + 1);
  };
  if (function.starts_with("_rebuild_parameter")) return inner(arguments.item(0));
  if (function.starts_with("_rebuild_from_type"))
    return rebuild(last_word(arguments.item(0).text), arguments.item(2), depth + 1);
  if (function == "_rebuild_tensor" || function == "_rebuild_tensor_v2" ||
      function == "_rebuild_tensor_v3") {
    if (arguments.items.size() > 6 &&
        std::ranges::any_of(arguments.items.back()->entries,
                            [](const auto& flag) { return flag.second->integer != 0; }))
      fail(
          "is a conjugated or negated view; call resolve_conj() and resolve_neg() before saving "
          "it");
    if (!function.ends_with("v3")) return view(arguments.items, {});
    const std::optional<DType> dtype = dtype_named(last_word(arguments.item(6).text));
    if (!dtype || bits_of(*dtype) < 8) fail("has the unsupported type {}", arguments.item(6).text);
    return view(arguments.items, dtype);
  }
  if (function != "_rebuild_qtensor")
    fail("is a sparse, nested or meta tensor ({}); save it as a dense one", function);

  const Tensor codes = view(arguments.items, {});
  const Object& quantizer =
      arguments.item(4);  // (scheme, scale, zero point), and an axis if by channel
  Shape table(codes.rank(), 1);
  if (quantizer.items.size() == 3)
    return shift_and_scale(
        codes, float_tensor(DType::Float32, table, {static_cast<float>(quantizer.item(1).real)}),
        Tensor::of<int64_t>(DType::Int64, table, {quantizer.item(2).as_integer()}), DType::Float32);
  const int64_t axis = quantizer.item(3).as_integer();
  if (axis < 0 || axis >= codes.rank()) fail("is quantized along an axis that it lacks");
  table[axis] = codes.shape()[axis];
  return shift_and_scale(codes, inner(quantizer.item(1)).reshaped(table),
                         inner(quantizer.item(2)).reshaped(table), DType::Float32);
}

Tensor Archive::tensor(const Object& object) { return rebuild(last_word(object.text), object, 0); }

}  // namespace snugfit::torch
