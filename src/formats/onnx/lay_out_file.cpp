#include <memory>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"
#include "formats/onnx/file.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/wire.h"

namespace snugfit::onnx_format {
namespace {

constexpr int kGraphField = 7;
constexpr int kInitializerField = 5;
constexpr int kRawDataField = 9;

/// Protobuf's limit, less room for the headers.
constexpr int64_t kLargestFile = INT32_MAX - (int64_t{32} << 20);

/// The graph comes last in the file, and large constants last in the graph, so that each is one
/// range that can be filled on its own.
void lay_out_one_file(::onnx::ModelProto model, const std::vector<EntryGroup>& groups,
                      Draft& draft) {
  const std::string graph = model.graph().SerializeAsString();
  model.clear_graph();
  std::vector<std::vector<std::string>> headers;
  uint64_t graph_size = graph.size();
  for (const EntryGroup& group : groups) {
    headers.emplace_back();
    for (const Entry& entry : group.entries) {
      const std::string fields =
          tensor_header(entry.name, entry.dtype, entry.shape).SerializeAsString() +
          field_header(kRawDataField, entry.size_bytes());
      headers.back().push_back(field_header(kInitializerField, fields.size() + entry.size_bytes()) +
                               fields);
      graph_size += headers.back().back().size() + entry.size_bytes();
    }
  }
  const size_t file = draft.add_file();
  draft.append(file, model.SerializeAsString() + field_header(kGraphField, graph_size) + graph);
  for (size_t i = 0; i < groups.size(); ++i) {
    std::vector<Slot> slots;
    for (size_t part = 0; part < headers[i].size(); ++part) {
      slots.push_back(draft.reserve(file, std::ssize(headers[i][part])));
      slots.push_back(draft.reserve(file, groups[i].entries[part].size_bytes()));
    }
    draft.add_task(groups[i].elements, [produce = groups[i].produce, own = std::move(headers[i]),
                                        slots](const Sink& sink) {
      const std::vector<Bytes> parts = produce();
      for (size_t part = 0; part < parts.size(); ++part) {
        sink.put(slots[2 * part], bytes_of(own[part]));
        sink.put(slots[2 * part + 1], parts[part].span());
      }
    });
  }
}

/// A new model then never points at an old model's data, whenever a run is cut off.
class ExternalData {
 public:
  ExternalData(::onnx::ModelProto model, size_t groups)
      : model_(std::move(model)), hashes_(groups) {}

  std::string file_name() const {
    return fmt::format("weights-{:016x}.onnx.data",
                       XXH3_64bits(hashes_.data(), 8 * hashes_.size()));
  }

  void add(const Entry& entry, const Slot& slot) {
    ::onnx::TensorProto& tensor = *model_.mutable_graph()->add_initializer() =
        tensor_header(entry.name, entry.dtype, entry.shape);
    add_external_entry(tensor, "location", "");
    add_external_entry(tensor, "offset", fmt::to_string(slot.offset));
    add_external_entry(tensor, "length", fmt::to_string(slot.size));
  }

  void hash(size_t group, ByteSpan bytes) {
    hashes_[group] = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hashes_[group]);
  }

  std::string message() {
    const std::string name = file_name();
    for (auto& tensor : *model_.mutable_graph()->mutable_initializer())
      if (tensor.external_data_size() > 0) tensor.mutable_external_data(0)->set_value(name);
    return model_.SerializeAsString();
  }

 private:
  ::onnx::ModelProto model_;
  std::vector<uint64_t> hashes_;
};

void lay_out_with_data_file(::onnx::ModelProto model, const std::vector<EntryGroup>& groups,
                            Draft& draft) {
  const auto data = std::make_shared<ExternalData>(std::move(model), groups.size());
  const auto unnamed = [](const fs::path& output) {
    return output.parent_path() / "weights-unnamed.onnx.data";
  };
  const size_t file = draft.add_located_file(unnamed);
  for (size_t i = 0; i < groups.size(); ++i) {
    std::vector<Slot> slots;
    for (const Entry& entry : groups[i].entries) {
      slots.push_back(draft.reserve(file, entry.size_bytes(), 64));
      data->add(entry, slots.back());
    }
    draft.add_task(groups[i].elements,
                   [produce = groups[i].produce, slots, data, i](const Sink& sink) {
                     const std::vector<Bytes> parts = produce();
                     for (size_t part = 0; part < parts.size(); ++part) {
                       data->hash(i, parts[part].span());
                       sink.put(slots[part], parts[part].span());
                     }
                   });
  }
  const Slot slot = draft.reserve(draft.add_file(), std::ssize(data->message()));
  draft.add_last_step(
      [data, slot](const Sink& sink) { sink.put(slot, bytes_of(data->message())); });
  draft.finish = [data, unnamed](const fs::path& output) {
    fs::rename(unnamed(output), output.parent_path() / data->file_name());
  };
}

}  // namespace

void lay_out_file(const Graph& graph, std::vector<EntryGroup> groups, Draft& draft) {
  std::vector<NamedTensor> large;
  ::onnx::ModelProto model = to_message(graph, Purpose::Running, large);
  for (const auto& [name, tensor] : large)
    groups.push_back(
        {0, {{name, tensor.dtype(), tensor.shape()}}, tensor.count(), [tensor = tensor] {
           return std::vector{tensor.bytes()};
         }});
  auto size = static_cast<int64_t>(model.ByteSizeLong());
  for (const EntryGroup& group : groups)
    for (const Entry& entry : group.entries) size += entry.size_bytes() + std::ssize(entry.name);
  (size < kLargestFile ? lay_out_one_file : lay_out_with_data_file)(std::move(model), groups,
                                                                    draft);
}

}  // namespace snugfit::onnx_format
