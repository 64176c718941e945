#include "graph/passes/raise_opset.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

constexpr int64_t kOldestOpset = 7;

/// Writes one node as opset 11 has it.
class Raiser {
 public:
  Raiser(const Node& node, const Graph& typed, GraphBuilder& builder)
      : node_(node), typed_(typed), builder_(builder), opset_(builder.graph().opset()) {}

  bool run() {
    if (!node_.domain.empty()) return false;
    if (is_any(node_, {"Upsample", "Resize"})) return resize();
    if (node_.is("Slice") && opset_ < 10) return slice();
    if (node_.is("TopK") && opset_ < 10)
      return replace("TopK", {builder_.integers({node_.integer("k", 0)})}, {"k"});
    if (node_.is("Pad"))
      return replace("Pad", {builder_.integers(node_.get("pads", Shape())), number("value", 0)},
                     {"pads", "value"});
    if (node_.is("Clip")) return clip();
    if (node_.is("Scatter")) return replace("ScatterElements", {}, {});
    if (node_.is("DynamicSlice")) return replace("Slice", {}, {});
    if (node_.is("BatchNormalization") && node_.integer("spatial", 1) != 0)
      return replace(node_.op, {}, {"spatial"});
    if (node_.is("Affine")) return scale_and_shift(number("alpha", 1), number("beta", 0));
    if (node_.is("ImageScaler")) return scale_image();
    if (node_.is("Dropout") && opset_ < 10 && !node_.output(1).empty()) return dropout();
    if ((node_.is("Scan") && opset_ < 9) ||
        is_any(node_, {"BatchNormalization", "Crop", "ParametricSoftplus", "ScaledTanh"}))
      fail("{} is of opset {}, and has no form in opset {}; export the model in a later opset",
           node_.label(), opset_, kBaseOpset);
    return false;
  }

 private:
  /// The same node with further inputs, in place of some attributes.
  bool replace(std::string op, const std::vector<std::string>& inputs,
               std::initializer_list<const char*> attributes) {
    Node& node = builder_.nodes.emplace_back(node_);
    node.op = std::move(op);
    node.inputs.insert(node.inputs.end(), inputs.begin(), inputs.end());
    for (const char* key : attributes) node.attributes.erase(key);
    return true;
  }

  /// These ops took only floats.
  DType dtype() const {
    const DType own = typed_.type_of(node_.input(0)).dtype.value_or(DType::Float32);
    return is_float(own) ? own : DType::Float32;
  }

  std::string number(const std::string& attribute, float otherwise) {
    const float most = largest_finite(dtype());
    const float value = node_.get(attribute, otherwise);
    return builder_.scalar(dtype(), std::isinf(value) ? value : std::clamp(value, -most, most));
  }

  std::string floats(const std::vector<float>& values) {
    return builder_.constant(builder_.prefix + "/floats",
                             float_tensor(DType::Float32, {std::ssize(values)}, values));
  }

  bool slice() {
    std::vector<std::string> inputs;
    for (const char* key : {"starts", "ends", "axes"})
      if (const Shape* values = node_.find<Shape>(key))
        inputs.push_back(builder_.integers(*values));
    return replace("Slice", inputs, {"starts", "ends", "axes"});
  }

  bool clip() {
    std::vector<std::string> bounds{node_.attributes.contains("min") ? number("min", 0) : ""};
    if (node_.attributes.contains("max")) bounds.push_back(number("max", 0));
    return replace("Clip", bounds, {"min", "max"});
  }

  /// Its mask had the type of its data, and is bool now.
  bool dropout() {
    const std::string mask = builder_.fresh(node_.output(1));
    builder_.nodes.emplace_back(node_).outputs[1] = mask;
    builder_.cast(mask, dtype());
    builder_.name_last_output(node_.output(1));
    return true;
  }

  bool scale_and_shift(const std::string& scale, const std::string& shift) {
    builder_.add("Add", {builder_.add("Mul", {node_.input(0), scale}), shift});
    builder_.name_last_output(node_.output());
    return true;
  }

  bool scale_image() {
    const auto bias = node_.get("bias", std::vector<float>{0});
    return scale_and_shift(
        number("scale", 1),
        builder_.constant(builder_.prefix + "/bias",
                          float_tensor(dtype(), {std::ssize(bias), 1, 1}, bias)));
  }

  /// The runtime took the nearest place below when it enlarged, and above when it shrank.
  bool resize() {
    const auto* listed = node_.find<std::vector<float>>("scales");
    const std::string scales = listed != nullptr ? floats(*listed) : node_.input(1);
    const auto mode = node_.get<std::string>("mode", "nearest");
    const auto add = [&](const std::string& input, const std::string& factors,
                         const char* nearest) {
      return builder_.add("Resize", {input, floats({}), factors},
                          {{"mode", mode == "bilinear" ? "linear" : mode},
                           {"coordinate_transformation_mode", std::string("asymmetric")},
                           {"nearest_mode", std::string(nearest)}});
    };
    const Tensor* known = builder_.graph().constant(scales);
    const auto has_only = [&](auto test) {
      return known != nullptr && std::ranges::all_of(to_floats(*known), test);
    };
    if (node_.is("Upsample") || mode != "nearest" || has_only([](float x) { return x >= 1; })) {
      add(node_.input(0), scales, "floor");
    } else if (has_only([](float x) { return x <= 1; })) {
      add(node_.input(0), scales, "ceil");
    } else {
      const std::string one = builder_.scalar(DType::Float32, 1);
      const std::string shrunk = add(node_.input(0), builder_.add("Min", {scales, one}), "ceil");
      add(shrunk, builder_.add("Max", {scales, one}), "floor");
    }
    builder_.name_last_output(node_.output());
    builder_.nodes.back().name = node_.name;
    return true;
  }

  const Node& node_;
  const Graph& typed_;
  GraphBuilder& builder_;
  int64_t opset_;
};

}  // namespace

void raise_opset(Graph& graph, const GraphTools& tools) {
  if (graph.opset() >= kBaseOpset) return;
  if (graph.opset() < kOldestOpset)
    fail("uses opset {}, which ONNX Runtime does not run; export it in opset {} or later",
         graph.opset(), kOldestOpset);
  Graph typed = graph;
  tools.infer_types(typed);
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    return Raiser(node, typed, builder).run();
  });
  graph.opsets[""] = kBaseOpset;
}

}  // namespace snugfit
