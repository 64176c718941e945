#include "formats/onnx/wire.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace snugfit::onnx_format {
namespace {

enum class Message : uint8_t { Other, Model, Function, Graph, Node, Attribute, Tensor };

constexpr int kLengthDelimited = 2;
constexpr uint64_t kFloatData = 4;
constexpr uint64_t kRawData = 9;
constexpr int kExternalData = 13;

/// The fields through which a model leads to its tensors.
Message field_type(Message parent, uint64_t field) {
  switch (parent) {
    case Message::Model:
      return field == 7 ? Message::Graph : field == 25 ? Message::Function : Message::Other;
    case Message::Function: return field == 7 ? Message::Node : Message::Other;
    case Message::Graph:
      return field == 1 ? Message::Node : field == 5 ? Message::Tensor : Message::Other;
    case Message::Node: return field == 5 ? Message::Attribute : Message::Other;
    case Message::Attribute:
      return field == 5 ? Message::Tensor : field == 6 ? Message::Graph : Message::Other;
    default: return Message::Other;
  }
}

uint64_t read_varint(ByteReader& reader) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = reader.read<uint8_t>();
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail("is damaged: a number in it never ends");
}

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

std::string field(int number, std::string_view bytes) {
  return field_header(number, bytes.size()).append(bytes);
}

std::string strip(const MappedFile& message, Message type, int depth,
                  std::vector<MappedFile>& payloads) {
  if (depth > limits::kNesting)
    fail("its graphs nest deeper than the limit of {}", limits::kNesting / 3);
  std::string out;
  const Bytes bytes = message.read();  // lets go of the pages that the scan touches
  ByteReader reader(bytes.span());
  size_t parts = 0;
  while (!reader.rest().empty()) {
    const size_t start = reader.position();
    const uint64_t tag = read_varint(reader);
    const uint64_t number = tag >> 3;
    const uint64_t wire_type = tag & 7;
    if (number == 0 || wire_type == 3 || wire_type == 4 || wire_type > 5)
      fail("is damaged: it is not a valid ONNX message");
    const uint64_t value =
        wire_type == 0 || wire_type == kLengthDelimited ? read_varint(reader) : 0;
    const uint64_t size = wire_type == kLengthDelimited ? value
                          : wire_type == 1              ? 8
                          : wire_type == 5              ? 4
                                                        : 0;
    const size_t data_start = reader.position();
    reader.take(size);
    const Message inner = field_type(type, number);
    if (inner != Message::Other)
      limits::require_at_most(limits::kTensors, ++parts, "nodes and tensors");
    if (size > kLargestInlineBytes && type == Message::Tensor &&
        (number == kRawData || number == kFloatData)) {
      out +=
          field(kExternalData, field(1, kPayloadKey) + field(2, fmt::to_string(payloads.size())));
      payloads.push_back(message.part(data_start, size));
    } else if (size > kLargestInlineBytes && inner != Message::Other) {
      out += field(static_cast<int>(number),
                   strip(message.part(data_start, size), inner, depth + 1, payloads));
    } else {
      out += text_of(bytes.span().subspan(start, reader.position() - start));
    }
  }
  return out;
}

}  // namespace

Skeleton strip_large_tensors(const MappedFile& file) {
  Skeleton skeleton;
  skeleton.message = strip(file, Message::Model, 0, skeleton.payloads);
  return skeleton;
}

std::string field_header(int field, uint64_t size) {
  std::string header;
  append_varint(header, static_cast<uint64_t>(field) << 3 | kLengthDelimited);
  append_varint(header, size);
  return header;
}

}  // namespace snugfit::onnx_format
