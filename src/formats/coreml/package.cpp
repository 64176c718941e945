#include "formats/coreml/package.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/json.h"
#include "base/limits.h"
#include "formats/coreml/blob_file.h"
#include "formats/coreml/list_constants.h"
#include "formats/coreml/metadata.h"
#include "formats/coreml/pipeline.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

constexpr const char* kManifestName = "Manifest.json";
constexpr const char* kAuthor = "com.apple.CoreML";

fs::path root_model_path(const std::string& manifest_text) {
  return in_context(kManifestName, [&] {
    const SortedJson manifest = parse_sorted_json(manifest_text);
    return reading_json("it", [&] {
      const auto root = manifest.at("rootModelIdentifier").get<std::string>();
      const auto path = manifest.at("itemInfoEntries").at(root).at("path").get<std::string>();
      return (fs::path("Data") / path).lexically_normal();
    });
  });
}

int package_version(pb::Model& spec) {
  const std::vector<pb::Model*> programs = programs_in(spec);
  const bool is_pipeline = pipeline_of(spec) != nullptr;
  if (programs.empty())
    fail(
        "holds {}; convert the source model again with convert_to=\"mlprogram\" and supply that "
        ".mlpackage",
        is_pipeline ? "a pipeline in which no stage is an ML Program"
                    : "a neural network or another older kind of model, not an ML Program");
  int version = is_pipeline ? std::min(spec.specification_version(), kIos26) : 0;
  for (const pb::Model* program : programs) version = std::max(version, program_version(*program));
  return version;
}

/// Turns offsets in files into indices of `package.blobs`, where equal tensors have one index.
/// Returns the files, relative to the package.
std::set<fs::path> load_blobs(const fs::path& root, Package& package) {
  constexpr std::string_view kModelFolder = "@model_path/";
  std::map<std::string, MappedFile, std::less<>> files;
  std::set<fs::path> relative_paths;
  std::vector<pb::Value*> values;
  const auto load = [&](pb::Value& value) {
    if (!value.has_blob()) return;
    const std::string& name = value.blob().file_name();
    const std::optional<Var> var = var_of(name, value.type());
    if (!var || !name.starts_with(kModelFolder))
      fail("refers to \"{}\", which is no tensor in the package", name);
    if (!files.contains(name)) {
      const fs::path relative = package.spec_path.parent_path() / name.substr(kModelFolder.size());
      files.emplace(name, MappedFile(resolve_within(root, relative.native())));
      relative_paths.insert(relative.lexically_normal());
    }
    package.blobs.push_back(
        read_blob(files.at(name), value.blob().offset(), var->dtype, var->shape));
    values.push_back(&value);
  };
  for (pb::Model* program : programs_in(*package.spec))
    for_each_value(*program->mutable_program(), load);
  const std::vector<size_t> first = find_equal_tensors(package.blobs);
  for (size_t i = 0; i < values.size(); ++i) values[i]->mutable_blob()->set_offset(first[i]);
  return relative_paths;
}

/// Gives the port the sizes that the description lists, if it lists any.
void take_described_sizes(const pb::ArrayFeature& array, ModelPort& port) {
  if (array.ranged().ranges().empty() && array.shape().empty()) return;
  port.set_shape({});
  for (const auto& range : array.ranged().ranges()) {
    const auto lower = static_cast<int64_t>(range.lower());
    port.add_axis(lower == range.upper() ? SizeChoice{{lower}}
                                         : SizeChoice{{lower, range.upper()}, /*is_range=*/true});
  }
  if (!port.sizes.empty()) return;
  for (int axis = 0; axis < array.shape_size(); ++axis) {
    std::set<int64_t> sizes{array.shape(axis)};
    for (const auto& shape : array.enumerated().shapes())
      if (axis < shape.sizes_size()) sizes.insert(shape.sizes(axis));
    port.add_axis({Shape(sizes.begin(), sizes.end())});
  }
}

ModelPort port_of(const pb::Feature& feature, const pb::Function& function,
                  const std::string& function_name) {
  ModelPort port{{.name = feature.name(), .dtype = "other", .function = function_name}};
  const auto take_type = [&](const pb::NamedType& declared) {
    const auto var =
        declared.name() == port.name ? var_of(port.name, declared.type()) : std::nullopt;
    if (!var) return;
    port.dtype = feature.type().has_image() ? "image" : name_of(var->dtype);
    port.set_shape(var->shape);
  };
  std::ranges::for_each(function.inputs(), take_type);
  for (const pb::Operation& op : function.blocks(0).value().operations())
    std::ranges::for_each(op.outputs(), take_type);
  take_described_sizes(feature.type().array(), port);
  return port;
}

/// A pipeline has no function, so only its description tells the type.
ModelPort pipeline_port(const pb::Feature& feature) {
  ModelPort port{{.name = feature.name(), .dtype = "other"}};
  if (feature.type().has_image()) {
    const pb::FeatureType::Image& image = feature.type().image();
    port.dtype = "image";
    port.set_shape({image.height(), image.width()});
  } else if (const std::optional<DType> dtype = array_type(feature.type().array().data_type())) {
    port.dtype = name_of(*dtype);
    take_described_sizes(feature.type().array(), port);
  }
  return port;
}

template <typename Interface>
void add_ports(const Interface& interface, const std::string& name, bool is_one_of_several,
               Package& package) {
  const auto& functions = package.spec->program().functions();
  const auto function =
      std::ranges::find_if(functions, [&](const auto& f) { return f.key() == name; });
  if (function == functions.end())
    fail("describes the function \"{}\", which its program lacks", name);
  const auto add = [&](const auto& features, std::vector<ModelPort>& ports) {
    for (const pb::Feature& feature : features)
      ports.push_back(port_of(feature, function->value(), is_one_of_several ? name : ""));
  };
  add(interface.inputs(), package.inputs);
  add(interface.outputs(), package.outputs);
  add(interface.states(), package.states);
}

}  // namespace

int program_version(const pb::Model& model) {
  const auto& functions = model.program().functions();
  if (functions.empty()) fail("has an ML Program with no function");
  const std::string& opset = functions[0].value().opset();
  for (const auto& function : functions)
    if (function.value().opset() != opset || function.value().blocks_size() != 1 ||
        function.value().blocks(0).key() != opset)
      fail("function \"{}\" does not have exactly one block, in the opset {}", function.key(),
           opset);
  return version_of_opset(opset);
}

std::shared_ptr<Package> read_package(const fs::path& path) {
  auto package = std::make_shared<Package>();
  package->manifest = text_of(MappedFile(resolve_within(path, kManifestName)).span());
  package->spec_path = root_model_path(package->manifest);
  const MappedFile spec(resolve_within(path, package->spec_path.native()));
  if (spec.size() > INT32_MAX || !package->spec->ParseFromString(text_of(spec.span())))
    fail("{} is damaged or cut short: it is not a Core ML model", package->spec_path.string());
  package->version = package_version(*package->spec);

  std::set<fs::path> known = load_blobs(path, *package);
  known.insert({kManifestName, package->spec_path});
  for (const fs::path& relative : files_below(path)) {
    if (known.contains(relative)) continue;
    const MappedFile file(resolve_within(path, relative.native()));
    package->other_files.push_back(
        {relative, file.tensor(DType::UInt8, {static_cast<int64_t>(file.size())})});
  }
  describe_package(*package);
  return package;
}

void describe_package(Package& package) {
  package.format = "mlpackage";
  package.metadata = read_metadata(*package.spec);
  package.minimum_os = {package.version, minimum_os(package.version)};
  const pb::Description& description = package.spec->description();
  if (pipeline_of(*package.spec) != nullptr) {
    std::ranges::transform(description.inputs(), std::back_inserter(package.inputs), pipeline_port);
    std::ranges::transform(description.outputs(), std::back_inserter(package.outputs),
                           pipeline_port);
  } else if (description.functions().empty()) {
    add_ports(description, "main", false, package);
  } else {
    for (const auto& function : description.functions())
      add_ports(function, function.name(), true, package);
  }
  list_constants(package);
}

std::string manifest_for(const Package& package) {
  // An identifier only has to be unique within its manifest, so fixed ones keep output
  // reproducible.
  constexpr const char* kModelId = "5A0F17C0-0000-4000-8000-000000000001";
  constexpr const char* kWeightsId = "5A0F17C0-0000-4000-8000-000000000002";
  const auto item = [](const fs::path& path, const char* description) {
    return Json{{"author", kAuthor},
                {"description", description},
                {"name", path.filename()},
                {"path", path.lexically_relative("Data")}};
  };
  Json manifest = package.manifest.empty()
                      ? Json{{"fileFormatVersion", "1.0.0"},
                             {"itemInfoEntries",
                              {{kModelId, item(package.spec_path, "CoreML Model Specification")}}},
                             {"rootModelIdentifier", kModelId}}
                      : parse_json(package.manifest);
  Json& items = manifest["itemInfoEntries"];
  const auto weights = std::find_if(items.begin(), items.end(), [](const Json& entry) {
    return entry.contains("name") && entry["name"] == "weights";
  });
  if (weights == items.end())
    items[kWeightsId] = item(package.spec_path.parent_path() / "weights", "CoreML Model Weights");
  else if (!package.manifest.empty())
    return package.manifest;
  return json_text(manifest, 4) + "\n";
}

}  // namespace snugfit::coreml
