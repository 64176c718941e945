#include "model/zip_layout.h"

#include <libdeflate.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace snugfit {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kZip64Mark = 0xFFFFFFFF;

struct Placed {
  ZipMember member;
  Slot header;  // with the prefix
  Slot data;
  int64_t padding;
  uint32_t crc = 0;

  int64_t size() const { return std::ssize(member.prefix) + member.size; }
  bool is_large() const { return size() >= kZip64Mark || header.offset >= kZip64Mark; }
};

template <typename... Fields>
void append_fields(std::string& out, Fields... fields) {
  (append_little_endian(out, fields), ...);
}

uint16_t u16(auto value) { return static_cast<uint16_t>(std::min<int64_t>(value, 0xFFFF)); }
uint32_t u32(auto value) { return static_cast<uint32_t>(std::min<int64_t>(value, kZip64Mark)); }

/// The fields that a local header and a directory record share, up to the name's length.
void append_shared_fields(std::string& out, const Placed& placed) {
  constexpr uint16_t kUtf8Names = 0x800;
  constexpr uint16_t kFirstOfJanuary1980 = 0x21;
  const uint32_t size = u32(placed.is_large() ? kZip64Mark : placed.size());
  append_fields(out, u16(placed.is_large() ? 45 : 20), kUtf8Names, u16(0), u16(0),
                kFirstOfJanuary1980, placed.crc, size, size, u16(placed.member.name.size()));
}

std::string local_header(const Placed& placed) {
  std::string extra;
  if (placed.is_large()) append_fields(extra, u16(1), u16(16), placed.size(), placed.size());
  append_fields(extra, u16(0x4246), u16(placed.padding));  // "FB": the filler that PyTorch uses
  extra.append(placed.padding, 'Z');
  std::string out = "PK\3\4";
  append_shared_fields(out, placed);
  append_fields(out, u16(extra.size()));
  return out + placed.member.name + extra + placed.member.prefix;
}

std::string directory(const std::vector<Placed>& members, int64_t offset) {
  std::string out;
  for (const Placed& placed : members) {
    out += "PK\1\2";
    append_fields(out, u16(45));
    append_shared_fields(out, placed);
    append_fields(out, u16(placed.is_large() ? 28 : 0), u16(0), u16(0), u16(0), u32(0),
                  u32(placed.is_large() ? kZip64Mark : placed.header.offset));
    out += placed.member.name;
    if (placed.is_large())
      append_fields(out, u16(1), u16(24), placed.size(), placed.size(), placed.header.offset);
  }
  const int64_t size = std::ssize(out);
  const int64_t count = std::ssize(members);
  if (count >= 0xFFFF || offset + size >= kZip64Mark) {
    out += "PK\6\6";
    append_fields(out, int64_t{44}, u16(45), u16(45), u32(0), u32(0), count, count, size, offset);
    out += "PK\6\7";
    append_fields(out, u32(0), offset + size, u32(1));
  }
  out += "PK\5\6";
  append_fields(out, u16(0), u16(0), u16(count), u16(count), u32(size), u32(offset), u16(0));
  return out;
}

Placed place(const ZipMember& member, size_t file, Draft& draft) {
  if (member.name.size() > 0xFFFF)
    fail("a name of {} bytes is too long for a zip archive", member.name.size());
  Placed placed{.member = member, .header = {file, draft.file_size(file), 0}, .padding = 0};
  const int64_t unpadded = std::ssize(local_header(placed));
  placed.padding =
      round_up(placed.header.offset + unpadded, kAlignment) - placed.header.offset - unpadded;
  placed.header = draft.reserve(file, unpadded + placed.padding);
  placed.data = draft.reserve(file, member.size);
  return placed;
}

}  // namespace

ZipGroup zip_text(std::string name, std::string text) {
  return {{{std::move(name), std::move(text), 0}}, 0, [] { return std::vector<Bytes>(1); }};
}

void lay_out_zip(const std::vector<ZipGroup>& groups, Draft& draft) {
  const size_t file = draft.add_file();
  const auto members = std::make_shared<std::vector<Placed>>();
  for (const ZipGroup& group : groups) {
    const size_t first = members->size();
    for (const ZipMember& member : group.members) members->push_back(place(member, file, draft));
    draft.add_task(group.elements, [members, first, count = group.members.size(),
                                    produce = group.produce](const Sink& sink) {
      const std::vector<Bytes> parts = produce();
      for (size_t i = 0; i < count; ++i) {
        Placed& placed = (*members)[first + i];
        const Bytes& bytes = parts[i % parts.size()];
        placed.crc = libdeflate_crc32(0, placed.member.prefix.data(), placed.member.prefix.size());
        if (bytes.size() > 0) placed.crc = libdeflate_crc32(placed.crc, bytes.data(), bytes.size());
        sink.put(placed.header, bytes_of(local_header(placed)));
        sink.put(placed.data, bytes.span());
      }
    });
  }
  const Slot end = draft.reserve(file, std::ssize(directory(*members, draft.file_size(file))));
  draft.add_last_step([members, end](const Sink& sink) {
    sink.put(end, bytes_of(directory(*members, end.offset)));
  });
}

}  // namespace snugfit
