#include "formats/onnx/inline_functions.h"

#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <map>

#include "base/limits.h"

namespace snugfit::onnx_format {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<::onnx::NodeProto>;

struct Extent {
  size_t nodes = 0;
  size_t bytes = 0;
  int depth = 0;
};

/// What nodes come to once they are inlined. A few functions that call one another twice each
/// would fill any memory.
class Meter {
 public:
  explicit Meter(const ::onnx::ModelProto& model) {
    for (const auto& function : model.functions())
      functions_[key(function.domain(), function.name(), function.overload())] = {&function};
  }

  Extent measure(const Nodes& nodes, int depth) {
    require_shallow(depth);
    Extent total;
    const auto add = [&](const Extent& inner) {
      total = {total.nodes + inner.nodes, total.bytes + inner.bytes,
               std::max(total.depth, inner.depth + 1)};
      require_shallow(depth + total.depth);
      limits::require_at_most(limits::kTensors, total.nodes,
                              "nodes, once its functions are inlined");
      limits::require_at_most(limits::kHeaderBytes, total.bytes, "bytes of inlined functions");
    };
    for (const auto& node : nodes) {
      ++total.nodes;
      for (const auto& attribute : node.attribute())
        if (attribute.has_g()) add(measure(attribute.g().node(), depth + 1));
      const auto called = functions_.find(key(node.domain(), node.op_type(), node.overload()));
      if (called == functions_.end()) continue;
      auto& [function, extent] = called->second;
      if (!extent) {
        extent = measure(function->node(), depth + 1);
        extent->bytes += function->ByteSizeLong();
      }
      add(*extent);
    }
    return total;
  }

 private:
  /// As libonnx tells functions apart.
  static std::string key(const std::string& domain, const std::string& name,
                         const std::string& overload) {
    return fmt::format("{}::{}{}{}", domain == "ai.onnx" ? "" : domain, name,
                       overload.empty() ? "" : "::", overload);
  }

  static void require_shallow(int depth) {
    if (depth > limits::kNesting / 3)
      fail("its functions call themselves, or nest deeper than the limit of {}",
           limits::kNesting / 3);
  }

  struct Function {
    const ::onnx::FunctionProto* message;
    std::optional<Extent> extent;
  };
  std::map<std::string, Function> functions_;
};

}  // namespace

void inline_functions(::onnx::ModelProto& model) {
  if (model.functions_size() == 0) return;
  Meter(model).measure(model.graph().node(), 0);
  try {
    ::onnx::inliner::InlineLocalFunctions(model, /*convert_version=*/true);
  } catch (const std::exception& error) {
    fail("its local functions cannot be inlined: {}", error.what());
  }
  if (model.functions_size() > 0)
    fail("its local function \"{}\" uses another opset than the model", model.functions(0).name());
}

}  // namespace snugfit::onnx_format
