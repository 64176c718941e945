#include "model/int8_pairs.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/bit_packing.h"
#include "base/error.h"
#include "base/name_list.h"
#include "codec/blockwise.h"
#include "model/metadata.h"

namespace snugfit {
namespace {

std::string stem_of(const std::string& name) { return name.substr(0, name.size() - 2); }

Constant pair_constant(const std::string& name, const Tensor& codes, const Tensor& scales,
                       Model& model) {
  Shape table = scales.shape();
  if (scales.rank() < codes.rank()) table.insert(table.begin(), codes.rank() - scales.rank(), 1);
  if (!std::ranges::equal(table, codes.shape(),
                          [](int64_t s, int64_t q) { return s == 1 || s == q; }))
    fail(
        "\"{0}.s\" of shape {1} does not broadcast to \"{0}.q\" of shape {2}; a scale for each row "
        "has the shape [rows, 1]",
        name, shape_text(scales.shape()), shape_text(codes.shape()));
  const bool by_row = !table.empty() && table[0] == scales.count();
  if (scales.rank() == 1 && scales.count() > 1 && codes.rank() > 1)
    model.warnings.push_back(
        fmt::format("\"{}.s\" has the shape [{}], so it scales columns, as in torch; a scale for "
                    "each row has the shape [rows, 1]",
                    name, scales.count()));
  const Scheme scheme = parse_scheme(scales.count() > 1 ? "int8" : "int8-tensor");
  Constant constant =
      compressed_constant(name, shift_and_scale(codes, scales.reshaped(table), {}, DType::Float32),
                          scheme, {{".q", codes}, {".s", scales}});
  if (!by_row && scales.count() > 1 && constant.compression)
    constant.compression->label = fmt::format("int8 with {} scales", shape_text(table));
  return constant;
}

std::vector<Bytes> pack_pair(const Encoded& encoded) {
  return {pack_bits(encoded.codes, 8, encoded.encoding.middle_code()),
          encoded.scale_tensor().bytes()};
}

}  // namespace

void add_tensors_and_int8_pairs(const std::vector<NamedTensor>& tensors, Model& model) {
  std::unordered_map<std::string, const Tensor*> by_name;
  for (const auto& [name, tensor] : tensors)
    if (!by_name.emplace(name, &tensor).second) fail("holds two tensors named \"{}\"", name);
  const auto is_pair = [&](const std::string& stem) {
    const auto codes = by_name.find(stem + ".q");
    const auto scales = by_name.find(stem + ".s");
    return codes != by_name.end() && scales != by_name.end() && !by_name.contains(stem) &&
           codes->second->dtype() == DType::Int8 && is_float(scales->second->dtype());
  };

  // Tensors that share their storage become one constant with aliases.
  std::map<std::tuple<const void*, const void*, DType, Shape>, size_t> stored;
  for (const auto& [name, tensor] : tensors) {
    const bool paired = (name.ends_with(".q") || name.ends_with(".s")) && is_pair(stem_of(name));
    if (paired && name.ends_with(".s")) continue;
    const Tensor* scales = paired ? by_name.at(stem_of(name) + ".s") : nullptr;
    const std::string own_name = paired ? stem_of(name) : name;
    const auto [place, is_new] =
        stored.try_emplace({tensor.source_id(), paired ? scales->source_id() : nullptr,
                            tensor.dtype(), tensor.shape()},
                           model.constants.size());
    if (!is_new)
      model.constants[place->second].aliases.push_back(own_name);
    else
      model.constants.push_back(paired ? pair_constant(own_name, tensor, *scales, model)
                                       : checkpoint_constant(name, tensor));
  }
}

Int8PairWriter::Int8PairWriter(ModelPtr model, std::string_view format,
                               std::vector<DType> missing_floats)
    : CheckpointWriter(
          std::move(model), format,
          {.forms =
               {{Codes::None},
                {Codes::Integers, {8}, {Grouping::Tensor, Grouping::Channel}, /*is_basic=*/true}},
           .name = fmt::format(".{}", format),
           .schemes = "float32, float16, int8 and int8-tensor, while .safetensors has every scheme",
           .is_checkpoint = true,
           .missing_floats = std::move(missing_floats),
           .float_beside_codes = DType::Float16}),
      format_(format) {}

std::vector<Entry> Int8PairWriter::encoded_entries(const Encoding& encoding) const {
  return {{".q", DType::Int8, encoding.layout.shape()},
          {".s", encoding.table_type, encoding.scale_shape()}};
}

std::vector<EntryGroup> Int8PairWriter::pair_groups(const std::vector<Assignment>& assignments,
                                                    Draft& draft) const {
  std::vector<EntryGroup> groups = entry_groups(assignments, pack_pair, draft);
  const bool has_pairs =
      std::ranges::any_of(groups, [](const EntryGroup& g) { return g.entries.size() == 2; });
  std::unordered_set<std::string> names;
  for (const EntryGroup& group : groups) names.insert(group.entries[0].name);
  for (const EntryGroup& group : groups) {
    const Entry& entry = group.entries[0];
    if (group.entries.size() == 2 || !(entry.name.ends_with(".q") || entry.name.ends_with(".s")))
      continue;
    if (has_pairs || (entry.dtype == DType::Int8 && entry.name.ends_with(".q") &&
                      names.contains(stem_of(entry.name) + ".s")))
      fail(
          "in a .{}, \"{}\" would be taken for part of an int8 weight; write .safetensors, or "
          "leave it out with --drop",
          format_, entry.name);
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : portable_metadata(model())) keys.push_back(key);
  if (!keys.empty())
    draft.warnings.push_back(fmt::format(
        "a .{} gets tensors only, so the source's metadata is left out: {}; .safetensors keeps it",
        format_, name_list(keys)));
  return groups;
}

}  // namespace snugfit
