#pragma once

#include <memory>

#include "formats/coreml/mil.h"
#include "model/model.h"

namespace snugfit::coreml {

/// A Model message on an arena of its own, which makes it quick to copy and to drop.
class Spec {
 public:
  Spec() : model_(google::protobuf::Arena::Create<pb::Model>(arena_.get())) {}

  pb::Model* operator->() const { return model_; }
  pb::Model& operator*() const { return *model_; }

 private:
  std::shared_ptr<google::protobuf::Arena> arena_ = std::make_shared<google::protobuf::Arena>();
  pb::Model* model_;
};

/// The ops that yield one constant.
struct ConstantOps {
  size_t program = 0;          ///< a place in `programs_in` of the package's model
  std::vector<size_t> places;  ///< in that program's `ProgramIndex::operations`
};

/// An ML Program, or a pipeline that has some, with its tensors and the other files of its package.
class Package final : public Model {
 public:
  Spec spec;
  Blobs blobs;
  int version = 0;  ///< for a pipeline, the highest that it or any stage needs

  /// Empty for a package that was not read from disk.
  std::string manifest;
  fs::path spec_path = "Data/com.apple.CoreML/model.mlmodel";
  std::vector<NamedTensor> other_files;

  std::vector<ConstantOps> constant_ops;  ///< one for each constant

  bool runs_in_core_ml = false;  ///< whether the user asked for that in place of our emulation

  bool has_graph() const override { return true; }
  /// The default function, or a pipeline's stages joined. Each state is an input, and also an
  /// output named "out_" and its name.
  Graph lift() const override;
};

std::shared_ptr<Package> read_package(const fs::path& path);

/// The specification version that goes with an ML Program's opset.
int program_version(const pb::Model& model);

/// Fills in what `Model` tells of a package, from its programs.
void describe_package(Package& package);

/// The package's own manifest, with an item for the weights if it lacks one; or a new one.
std::string manifest_for(const Package& package);

}  // namespace snugfit::coreml
