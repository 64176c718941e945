#include "formats/onnx/folding_gates.h"

#include <cmath>

namespace snugfit::onnx_format {
namespace {

constexpr int64_t kFewestWeights = 1 << 22;
/// ONNX Runtime makes ten passes, and its fusions need some after the last weight is there.
constexpr int kPasses = 8;
/// Each pass takes this share of what the one before took, since less memory is left for it.
constexpr double kShrinkage = 0.875;

double share_after(int passes) {
  return (1 - std::pow(kShrinkage, passes)) / (1 - std::pow(kShrinkage, kPasses));
}

}  // namespace

std::string FoldingGates::next(int64_t weights, GraphBuilder& builder) {
  if (total_ >= kFewestWeights && pass_ + 1 < kPasses &&
      static_cast<double>(done_) >= share_after(pass_ + 1) * static_cast<double>(total_))
    add_gate(builder);
  done_ += weights;
  return gate_;
}

// The gate is the shape of an If's result. The runtime cannot fold that If, since it never folds
// the DequantizeLinear in its condition, and it infers an If's shapes only between passes.
void FoldingGates::add_gate(GraphBuilder& builder) {
  const std::string byte = builder.constant(builder.prefix + "/byte",
                                            Tensor::of(DType::UInt8, {1}, std::vector<uint8_t>{1}));
  const std::string condition = builder.cast(
      builder.add("DequantizeLinear", {byte, builder.scalar(DType::Float32, 1)}), DType::Bool);
  // Abs hides the previous gate's value from shape inference.
  const std::string shape = builder.add("Abs", {gate_.empty() ? builder.integers({1}) : gate_});
  const std::string shaped = builder.add("Reshape", {byte, shape});
  const auto branch = [&] {
    const std::string result = builder.fresh(builder.prefix + "/branch");
    builder.graph().types[result].dtype = DType::UInt8;
    return Body{.outputs = {result}, .nodes = {{"Identity", {shaped}, {result}}}};
  };
  const std::string chosen =
      builder.add("If", {condition}, {{"then_branch", branch()}, {"else_branch", branch()}});
  gate_ = builder.add("Shape", {chosen});
  ++pass_;
}

}  // namespace snugfit::onnx_format
