#include "formats/coreml/functions.h"

#include <algorithm>

#include "formats/coreml/mil.h"
#include "formats/coreml/package.h"

namespace snugfit::coreml {
namespace {

void renumber_blobs(Package& package, const std::function<uint64_t(uint64_t)>& number) {
  for_each_value(*package.spec->mutable_program(), [&](pb::Value& value) {
    if (value.has_blob()) value.mutable_blob()->set_offset(number(value.blob().offset()));
  });
}

bool have_same_ports(const pb::FunctionDescription& a, const pb::FunctionDescription& b) {
  const auto same = [](const auto& first, const auto& second) {
    return std::ranges::equal(first, second, {}, &pb::Feature::name, &pb::Feature::name);
  };
  return same(a.inputs(), b.inputs()) && same(a.outputs(), b.outputs()) &&
         same(a.states(), b.states());
}

Graph lift_function(const Package& package, const std::string& name) {
  Package view;
  *view.spec = *package.spec;
  view.spec->mutable_description()->set_default_function(name);
  view.blobs = package.blobs;
  view.version = package.version;
  view.constants = package.constants;
  view.constant_ops = package.constant_ops;
  view.metadata = package.metadata;
  return view.lift();
}

}  // namespace

void add_function(Package& package, const std::string& name, Package& part) {
  pb::Description& description = *package.spec->mutable_description();
  pb::Program& program = *package.spec->mutable_program();
  const pb::Description& own = part.spec->description();
  if (description.functions().empty()) {
    package.spec->set_specification_version(part.spec->specification_version());
    program.set_version(part.spec->program().version());
    description.set_default_function(name);
    *description.mutable_metadata() = own.metadata();
    package.warnings.insert(package.warnings.end(), part.warnings.begin(), part.warnings.end());
  }
  pb::FunctionDescription& described = *description.add_functions();
  described.set_name(name);
  *described.mutable_inputs() = own.inputs();
  *described.mutable_outputs() = own.outputs();
  *described.mutable_states() = own.states();

  renumber_blobs(part, [&](uint64_t index) { return package.blobs.size() + index; });
  package.blobs.insert(package.blobs.end(), part.blobs.begin(), part.blobs.end());
  (*program.add_functions() = part.spec->program().functions(0)).set_key(name);
}

void share_equal_blobs(Package& package) {
  const std::vector<size_t> first = find_equal_tensors(package.blobs);
  renumber_blobs(package, [&](uint64_t index) { return first[index]; });
}

bool runs_in_core_ml(const Model& model) {
  const auto* package = dynamic_cast<const Package*>(&model);
  return package != nullptr && package->runs_in_core_ml;
}

std::vector<Graph> lift_sized_functions(const Model& model) {
  const auto* package = dynamic_cast<const Package*>(&model);
  if (package == nullptr) return {};
  const pb::Description& description = package->spec->description();
  const auto& functions = description.functions();
  const auto usual =
      std::ranges::find(functions, description.default_function(), &pb::FunctionDescription::name);
  std::vector<Graph> graphs;
  for (const pb::FunctionDescription& other : functions)
    if (usual != functions.end() && &other != &*usual && have_same_ports(other, *usual))
      graphs.push_back(lift_function(*package, other.name()));
  if (!graphs.empty()) graphs.insert(graphs.begin(), package->lift());
  return graphs;
}

}  // namespace snugfit::coreml
