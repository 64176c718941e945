#include "model/checkpoint.h"

#include <set>

#include "base/cast.h"
#include "base/error.h"

namespace snugfit {
namespace {

EntryGroup copied(size_t index, std::vector<NamedTensor> parts) {
  EntryGroup group{.constant = index, .elements = 0};
  for (auto& [suffix, tensor] : parts) {
    if (bits_of(tensor.dtype()) < 8 && is_integer(tensor.dtype()))
      tensor = cast(tensor, is_signed_integer(tensor.dtype()) ? DType::Int8 : DType::UInt8);
    group.entries.push_back({suffix, tensor.dtype(), tensor.shape()});
    group.elements += tensor.count();
  }
  group.produce = [parts = std::move(parts)] { return part_bytes(parts); };
  return group;
}

}  // namespace

std::vector<Bytes> part_bytes(const std::vector<NamedTensor>& parts) {
  std::vector<Bytes> bytes;
  for (const NamedTensor& part : parts) bytes.push_back(part.tensor.bytes());
  return bytes;
}

Constant checkpoint_constant(std::string name, Tensor values) {
  Constant constant{.name = std::move(name), .values = std::move(values)};
  constant.stored_bytes = constant.values.size_bytes();
  constant.add_consumer(Role::Parameter, 0, 1);
  return constant;
}

Constant compressed_constant(std::string name, Tensor decoded, const Scheme& scheme,
                             std::vector<NamedTensor> parts) {
  Constant constant = checkpoint_constant(std::move(name), std::move(decoded));
  constant.stored_bytes = 0;
  for (const NamedTensor& part : parts) constant.stored_bytes += part.tensor.size_bytes();
  constant.compression = {format_as(scheme), scheme.information_bits(), std::move(parts)};
  return constant;
}

CheckpointWriter::CheckpointWriter(ModelPtr model, std::string_view format, Capabilities declared)
    : Writer(std::move(declared)),
      model_(std::move(model)),
      same_format_(model_->format == format) {}

Encoding CheckpointWriter::encoding_for(const Constant& weight, const Scheme& scheme,
                                        const Magnitudes& magnitudes) const {
  const Layout layout(weight.values.shape(), 0, 1);
  const Scheme fitted = fit_groups(scheme, layout);
  // Only blocks have scales enough for their type to matter to the size.
  const bool halves = fitted.grouping == Grouping::Block && magnitudes.suit_float16_scales();
  return {.scheme = fitted,
          .layout = layout,
          .table_type = halves ? DType::Float16 : DType::Float32,
          .decoded_type = weight.values.dtype(),
          .table_form = capabilities.form_of(scheme).table_form};
}

std::vector<EntryGroup> CheckpointWriter::entry_groups(const std::vector<Assignment>& assignments,
                                                       Packer pack, Draft& draft) const {
  std::vector<EntryGroup> groups;
  std::set<std::string> names;
  draft.constant_bytes.resize(assignments.size());
  for (size_t i = 0; i < assignments.size(); ++i) {
    const Assignment& assignment = assignments[i];
    const Constant& constant = model().constants[i];
    if (assignment.action == Action::Encode)
      groups.push_back({i, encoded_entries(assignment.encoding), constant.values.count(),
                        [&assignment, pack] { return pack(assignment.encode()); }});
    else if (assignment.action == Action::Cast)
      groups.push_back(copied(i, {{"", assignment.values}}));
    else if (constant.compression)
      groups.push_back(copied(i, constant.compression->parts));
    else
      groups.push_back(copied(i, {{"", constant.values}}));

    for (Entry& entry : groups.back().entries) {
      entry.name = constant.name + entry.name;
      draft.constant_bytes[i] += entry.size_bytes();
      if (!names.insert(entry.name).second)
        fail(
            "two tensors would be named \"{0}\": a real one, and a part of a compressed weight; "
            "leave that weight as it is with --set '{1}=float32'",
            entry.name, entry.name.substr(0, entry.name.rfind('.')));
    }
  }
  return groups;
}

void CheckpointWriter::add_aliases(EntryGroup& group) const {
  const Constant& constant = model().constants[group.constant];
  const std::vector<Entry> own = group.entries;
  for (const std::string& alias : constant.aliases)
    for (const Entry& entry : own)
      group.entries.push_back(
          {alias + entry.name.substr(constant.name.size()), entry.dtype, entry.shape});
}

}  // namespace snugfit
