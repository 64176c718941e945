#include "base/file_kinds.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace snugfit {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  FileKind kind;
};

constexpr std::string_view kIsSample = "the model comes first, and audio goes after --inputs";
constexpr std::string_view kExport = "export the model to ONNX";
constexpr std::string_view kUnpack = "unpack it first";
constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs", {"a Git LFS pointer", "fetch the model with \"git lfs pull\""}},
    {0, "\xff\xd8\xff", {"a JPEG image"}},
    {0, "\x89PNG", {"a PNG image"}},
    {0, "GIF8", {"a GIF image"}},
    {8, "WEBP", {"a WebP image"}},
    {0, "%PDF", {"a PDF document"}},
    {8, "WAVE", {"WAV audio", kIsSample}},
    {0, "fLaC", {"FLAC audio", kIsSample}},
    {0, "OggS", {"Ogg audio", kIsSample}},
    {0, "ID3", {"MP3 audio", kIsSample}},
    {4, "ftyp", {"an MP4 or M4A file"}},
    {0, "GGUF", {"a GGUF file", "use the checkpoint that it was made from"}},
    {0, "\x89HDF", {"an HDF5 file", kExport}},
    {4, "TFL3", {"a TensorFlow Lite file", kExport}},
    {4, "ORTM", {"an ONNX Runtime .ort file", "use the .onnx that it was made from"}},
    {0, "BZh", {"a bzip2 archive", kUnpack}},
    {1, "7zXZ", {"an xz archive", kUnpack}},
    {0, "7z\xbc\xaf", {"a 7-Zip archive", kUnpack}},
    {0, "\x28\xb5\x2f\xfd", {"a Zstandard archive", kUnpack}},
});

bool is_text(std::string_view start) {
  return !start.empty() && std::ranges::all_of(start, [](uint8_t byte) {
    return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r';
  });
}

}  // namespace

std::optional<FileKind> recognize_file_kind(ByteSpan content) {
  const std::string_view start = text_of(content).substr(0, 512);
  for (const auto& [offset, bytes, kind] : kSignatures)
    if (start.size() > offset && start.substr(offset).starts_with(bytes)) return kind;
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)
    return FileKind{"a Python pickle", "save the weights with torch.save, or export to ONNX"};
  if (!is_text(start)) return std::nullopt;
  const std::string lower = lowercase(trimmed(start));
  if (lower.starts_with("<!doctype html") || lower.starts_with("<html"))
    return FileKind{"a web page", "a download may have saved the page in place of the file"};
  return FileKind{"text"};
}

}  // namespace snugfit
