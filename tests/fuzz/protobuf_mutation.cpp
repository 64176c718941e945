#include "protobuf_mutation.h"

#include <google/protobuf/unknown_field_set.h>

#include <array>

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace {

int64_t edge_number(std::mt19937& random) {
  constexpr auto kEdges =
      std::to_array<int64_t>({-1, -1, -2, -3, 0, 0, 1, 33, 64, 65536, INT32_MAX, INT32_MIN,
                              int64_t{1} << 39, INT64_MAX, INT64_MIN});
  return random() % 2 == 0 ? static_cast<int64_t>(random() % 8) : kEdges[random() % kEdges.size()];
}

void mutate_bytes(std::string& bytes, std::mt19937& random) {
  if (const size_t width = random() % 2 == 0 ? 8 : 4; !bytes.empty() && bytes.size() % width == 0) {
    const int64_t number = edge_number(random);
    bytes.replace(random() % (bytes.size() / width) * width, width,
                  reinterpret_cast<const char*>(&number), width);
    return;
  }
  const size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

}  // namespace

std::optional<std::string> mutated_message(const std::string& message, std::mt19937& random) {
  UnknownFieldSet fields;
  if (message.empty() || !fields.ParseFromString(message)) return std::nullopt;
  const auto any_field = [&] { return static_cast<int>(random() % fields.field_count()); };
  const auto size_at = [&](int i) {
    return fields.field(i).type() == UnknownField::TYPE_LENGTH_DELIMITED
               ? fields.field(i).length_delimited().size()
               : 0;
  };
  // Large fields hold more to change.
  int index = any_field();
  for (int tries = 0; tries < 4 && size_at(index) < message.size() / 32; ++tries)
    index = any_field();
  UnknownField& field = *fields.mutable_field(index);
  const unsigned choice = random() % 32;
  if (choice == 0) {
    fields.DeleteSubrange(index, 1);
  } else if (choice == 1) {
    fields.AddField(UnknownField(field));
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(edge_number(random));
  } else if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
    std::string bytes(field.length_delimited());
    if (const auto inner = mutated_message(bytes, random))
      bytes = *inner;
    else
      mutate_bytes(bytes, random);
    field.set_length_delimited(bytes);
  }
  std::string result;
  fields.SerializeToString(&result);
  return result;
}
