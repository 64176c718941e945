#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/file.h"
#include "formats/onnx/inline_functions.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/versions.h"
#include "formats/onnx/wire.h"
#include "graph/op_kinds.h"

namespace snugfit::onnx_format {
namespace {

class DataLoader {
 public:
  DataLoader(fs::path folder, std::vector<MappedFile> payloads)
      : folder_(std::move(folder)), payloads_(std::move(payloads)) {}

  Tensor load(const ::onnx::TensorProto& message, DType dtype, const Shape& shape) {
    std::map<std::string_view, std::string_view> entries;
    for (const auto& entry : message.external_data()) entries[entry.key()] = entry.value();
    const int64_t size = bytes_for(dtype, element_count(shape));
    const auto number = [&](std::string_view key, int64_t otherwise) {
      const std::optional<int64_t> value =
          entries.contains(key) ? parse_integer(entries[key]) : otherwise;
      if (!value || *value < 0) fail("has \"{}\" as its {}", entries[key], key);
      return *value;
    };
    const bool in_model = entries.contains(kPayloadKey);
    if (in_model && number(kPayloadKey, 0) >= std::ssize(payloads_))
      fail("refers to data that the file lacks");
    const MappedFile data =
        in_model ? payloads_[number(kPayloadKey, 0)]
                 : file(entries["location"]).part(number("offset", 0), number("length", size));
    if (std::cmp_not_equal(data.size(), size))
      fail("has {} bytes, but {} of shape {} takes {}", data.size(), dtype, shape_text(shape),
           size);
    return data.tensor(dtype, shape);
  }

  std::vector<fs::path> paths() const {
    std::vector<fs::path> paths;
    for (const auto& [path, file] : files_) paths.push_back(path);
    return paths;
  }

 private:
  const MappedFile& file(std::string_view location) {
    if (const auto known = by_location_.find(location); known != by_location_.end())
      return *known->second;
    const fs::path path = resolve_within(folder_, location);
    return *by_location_.emplace(location, &files_.try_emplace(path, path).first->second)
                .first->second;
  }

  fs::path folder_;
  std::vector<MappedFile> payloads_;
  std::map<fs::path, MappedFile> files_;
  std::map<std::string, const MappedFile*, std::less<>> by_location_;
};

/// Loading libonnx's schemas would be much of a small job's time, so a job that only rewrites
/// weights does without them if the ops that read weights are in their usual forms.
bool may_misread_weights(const Graph& graph) {
  static const std::map<std::string, std::set<std::string>> kUsualAttributes{
      {"Cast", {"saturate", "to"}},
      {"Gather", {"axis"}},
      {"Gemm", {"alpha", "beta", "transA", "transB"}},
      {"Identity", {}},
      {"MatMul", {}},
      {"Mul", {}},
      {"Sub", {}},
      {"Transpose", {"perm"}}};
  const auto is_unusual = [](const Node& node) {
    for (const char* word : {"QuantizeLinear", "DequantizeLinear", "QLinear", "Integer"})
      if (node.op.find(word) != std::string::npos) return true;
    const auto usual = kUsualAttributes.find(node.op);
    return usual != kUsualAttributes.end() &&
           !std::ranges::includes(usual->second, node.attributes | std::views::keys);
  };
  return !has_known_opset(graph) || any_node(graph, is_unusual);
}

}  // namespace

// A model starts with its IR version, and then one of a few fields. Core ML's starts alike.
bool recognizes(ByteSpan content) {
  return content.size() > 3 && content[0] == 0x08 && content[1] >= 3 && content[1] < 32 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(static_cast<char>(content[2])) !=
             std::string_view::npos;
}

ReadFile read_file(const fs::path& path) {
  Skeleton skeleton = strip_large_tensors(MappedFile(path));
  google::protobuf::Arena arena;
  auto& model = *google::protobuf::Arena::Create<::onnx::ModelProto>(&arena);
  if (skeleton.message.size() > INT32_MAX || !model.ParseFromString(skeleton.message))
    fail("is damaged: it is not a valid ONNX message");
  inline_functions(model);
  DataLoader loader(path.parent_path(), std::move(skeleton.payloads));
  ReadFile result{.ir_version = model.ir_version()};
  result.graph = to_graph(model, std::bind_front(&DataLoader::load, &loader), result.warnings);
  if (may_misread_weights(result.graph)) set_aside_unknown_forms(result.graph);
  result.data_files = loader.paths();
  return result;
}

}  // namespace snugfit::onnx_format
