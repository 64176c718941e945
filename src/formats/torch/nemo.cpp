#include <yaml-cpp/yaml.h>
#include <zlib.h>

#include <charconv>
#include <map>

#include "base/json.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/temporary_file.h"
#include "base/text.h"
#include "formats/torch/state_dict.h"
#include "formats/torch/torch.h"

namespace snugfit::torch {
namespace {

constexpr size_t kTarBlock = 512;

bool is_gzip(ByteSpan content) { return text_of(content).starts_with("\x1f\x8b"); }
bool is_tar(ByteSpan content) {
  return content.size() >= kTarBlock && text_of(content).substr(257, 5) == "ustar";
}

/// Into a temporary file, so that memory does not follow the model's size.
MappedFile gunzip(const MappedFile& file) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> in(gzopen(file.path().c_str(), "rb"),
                                                         gzclose);
  TemporaryFile out;
  const Buffer buffer(size_t{1} << 20);
  int count = -1;
  while (in && (count = gzread(in.get(), buffer.data(), buffer.size())) > 0) {
    throw_if_interrupted();
    out.append({buffer.data(), static_cast<size_t>(count)});
  }
  int status = Z_ERRNO;
  if (in) gzerror(in.get(), &status);
  if (count < 0 || status != Z_OK) fail("is cut short or damaged: it cannot be decompressed");
  return out.map();
}

/// Octal, or big-endian binary from 8 GiB on.
uint64_t tar_size(std::string_view field) {
  uint64_t size = 0;
  if (field[0] == '\x80')
    for (const char byte : field.substr(4)) size = size << 8 | static_cast<uint8_t>(byte);
  else if (const std::string_view digits = trimmed(field);
           std::from_chars(digits.data(), digits.data() + digits.size(), size, 8).ec != std::errc())
    fail("is damaged: a tar header has no size");
  return size;
}

/// The regular files, by name without folders.
std::map<std::string, MappedFile> read_tar(const MappedFile& file) {
  std::map<std::string, MappedFile> members;
  std::optional<int64_t> extended_size;
  for (size_t at = 0; at < file.size();) {
    const std::string_view header = text_of(file.part(at, kTarBlock).span());
    if (header[0] == '\0') break;
    const MappedFile data = file.part(
        at + kTarBlock, extended_size ? *extended_size : tar_size(header.substr(124, 12)));
    const std::string_view name = header.substr(0, std::min<size_t>(100, header.find('\0')));
    extended_size.reset();
    if (header[156] == 'x') {
      for (const std::string_view record : split(text_of(data.span()), '\n'))
        if (const size_t key = record.find(" size="); key != std::string_view::npos)
          extended_size = parse_integer(record.substr(key + 6));
    } else if (header[156] == '0' || header[156] == '\0') {
      members.insert_or_assign(std::string(name.substr(name.rfind('/') + 1)), data);
    }
    at += kTarBlock + round_up(static_cast<int64_t>(data.size()), kTarBlock);
  }
  return members;
}

Json json_of(const YAML::Node& node, int depth, size_t& budget) {
  if (depth > limits::kNesting || budget-- == 0)
    fail("its config nests too deeply or repeats too often");
  if (node.IsMap()) limits::require_at_most(limits::kConfigKeys, node.size(), "config keys");
  if (node.IsMap() || node.IsSequence()) {
    Json json = node.IsMap() ? Json::object() : Json::array();
    for (const auto& child : node) {
      if (node.IsMap())
        json[child.first.as<std::string>()] = json_of(child.second, depth + 1, budget);
      else
        json.push_back(json_of(child, depth + 1, budget));
    }
    return json;
  }
  if (!node.IsScalar()) return nullptr;
  const std::string& text = node.Scalar();
  budget -= std::min(budget, text.size() / 64);  // an alias repeats it
  if (node.Tag() == "!") return text;            // it was quoted
  if (lowercase(text) == "true" || lowercase(text) == "false") return lowercase(text) == "true";
  if (const auto integer = parse_integer(text)) return *integer;
  if (double real = 0; YAML::convert<double>::decode(node, real)) return real;
  return text;
}

std::string config_json(const MappedFile& yaml) {
  limits::require_at_most(limits::kYamlBytes, yaml.size(), "bytes of YAML");
  try {
    size_t budget = limits::kConfigKeys * 4;
    return json_text(json_of(YAML::Load(std::string(text_of(yaml.span()))), 0, budget));
  } catch (const YAML::Exception& error) {
    fail("its model_config.yaml is malformed: {}", error.what());
  }
}

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& settings) {
  const MappedFile file(path);
  const MappedFile tar = is_gzip(file.span()) ? gunzip(file) : file;
  if (!is_tar(tar.span()))
    fail("is compressed with gzip but is no .nemo archive; decompress it first");
  const std::map<std::string, MappedFile> members = read_tar(tar);
  const auto weights = members.find("model_weights.ckpt");
  if (weights == members.end())
    fail(
        "is a tar archive with no model_weights.ckpt, so it is not a .nemo model that we can read");
  std::shared_ptr<Model> model = read_state_dict(weights->second, settings.key);
  if (const auto config = members.find("model_config.yaml"); config != members.end())
    model->metadata["config"] = config_json(config->second);
  return model;
}

}  // namespace

Format nemo_format() {
  return {.name = "nemo",
          .extensions = {".nemo"},
          .recognizes = [](ByteSpan content) { return is_gzip(content) || is_tar(content); },
          .read = read,
          .options = {"key"}};
}

}  // namespace snugfit::torch
