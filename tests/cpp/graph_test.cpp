#include <gtest/gtest.h>

#include "base/cast.h"
#include "engine/graph_runner.h"
#include "graph/decompose/decompose.h"
#include "graph/op_kinds.h"
#include "graph/passes/guard_phases.h"
#include "graph/passes/passes.h"
#include "graph/passes/unify_opset.h"
#include "graph/window.h"
#include "snugfit/error.h"

namespace snugfit {
namespace {

Tensor list(const Shape& values) { return Tensor::of(DType::Int64, {std::ssize(values)}, values); }

/// From x to y, with its types inferred.
Graph graph_of(const Shape& input, std::vector<Node> nodes,
               std::map<std::string, Tensor> constants = {}, int64_t opset = 19) {
  Graph graph{.main = {{"x"}, {"y"}, std::move(nodes)}, .constants = std::move(constants)};
  graph.opsets[""] = opset;
  graph.types["x"] = ValueType::of(DType::Float32, input);
  graph_tools().infer_types(graph);
  return graph;
}

bool has(const Graph& graph, std::string_view op) {
  return any_node(graph, [&](const Node& node) { return node.is(op); });
}

/// ONNX Runtime runs both graphs.
void expect_same_results(const Graph& before, const Graph& after, const Shape& shape) {
  std::vector<float> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 11) - 5;
  const Sample sample{{"x", float_tensor(DType::Float32, shape, values)}};
  const Tensor expected = GraphRunner(before, {}).run(sample).at("y");
  const Tensor actual = GraphRunner(after, {}).run(sample).at("y");
  ASSERT_EQ(actual.shape(), expected.shape());
  const std::vector<float> wanted = to_floats(expected);
  for (size_t i = 0; const float value : to_floats(actual)) EXPECT_NEAR(value, wanted[i++], 1e-4);
}

decompose::Failures decompose_all(Graph& graph, std::string_view op) {
  return decompose::decompose(
      graph, [&](const NodeView& site) { return !site.node.is(op); }, graph_tools());
}

TEST(Decompose, GivesTheRuntimesResultsAtFixedAndOpenSizes) {
  const std::map<std::string, Tensor> constants{
      {"pads", list({0, 0, 2, -1, 0, 0, -1, 2})},
      {"scales", float_tensor(DType::Float32, {4}, {1, 1, 1.5F, 0.7F})},
      {"two", list({2})}};
  const std::vector<Node> nodes{
      {"Pad", {"x", "pads"}, {"y"}, {{"mode", std::string("reflect")}}},
      {"Pad", {"x", "pads"}, {"y"}},
      {"Resize", {"x", "", "scales"}, {"y"}},
      {"Resize", {"x", "", "scales"}, {"y"}, {{"mode", std::string("cubic")}}},
      {"AveragePool",
       {"x"},
       {"y"},
       {{"kernel_shape", Shape{3, 2}}, {"strides", Shape{2, 2}}, {"ceil_mode", int64_t{1}}}},
      {"LRN", {"x"}, {"y"}, {{"size", int64_t{3}}, {"alpha", 0.5F}}},
      {"Hardmax", {"x"}, {"y"}, {{"axis", int64_t{2}}}},
      {"Trilu", {"x"}, {"y"}, {{"upper", int64_t{0}}}},
      {"Split", {"x"}, {"rest", "y"}, {{"axis", int64_t{3}}, {"num_outputs", int64_t{2}}}}};
  for (const Node& node : nodes) {
    for (const int64_t width : {7, -1}) {
      SCOPED_TRACE(node.op);
      const Graph source = graph_of({1, 3, 6, width}, {node}, constants);
      Graph graph = source;
      EXPECT_TRUE(decompose_all(graph, node.op).empty());
      EXPECT_FALSE(has(graph, node.op));
      EXPECT_FALSE(width > 0 && has(graph, "Range")) << "fixed sizes give tables";
      expect_same_results(source, graph, {1, 3, 6, 7});
    }
  }
}

TEST(Decompose, KeepsWhatItCannotRewriteAndSaysWhy) {
  Graph graph = graph_of({2, 3}, {{"LpNormalization", {"x"}, {"y"}, {{"p", int64_t{3}}}}});
  EXPECT_EQ(decompose_all(graph, "LpNormalization").at("y"), "a p of 3 is not supported");
  EXPECT_TRUE(has(graph, "LpNormalization"));
}

TEST(UnifyOpset, KeepsTheMeaningOfOldOps) {
  const Graph source = graph_of({2, 4, 3},
                                {{"Softmax", {"x"}, {"a"}},
                                 {"Split", {"a"}, {"b", "c"}, {{"axis", int64_t{1}}}},
                                 {"ReduceMax", {"c"}, {"d"}, {{"axes", Shape{2}}}},
                                 {"Squeeze", {"d"}, {"y"}, {{"axes", Shape{2}}}}},
                                {}, 11);
  Graph graph = source;
  EXPECT_TRUE(unify_opset(graph));
  EXPECT_EQ(graph.opset(), kLoweringOpset);
  expect_same_results(source, graph, {2, 4, 3});
}

TEST(GuardPhases, ChangesOnlyASpectrumWhosePhaseIsTaken) {
  const auto spectrum_then = [](const char* op) {
    return graph_of({1, 16, 1},
                    {{"STFT", {"x", "four", "", "four"}, {"s"}},
                     {"Div", {"s", "s"}, {"q"}},
                     {op, {"q"}, {"y"}}},
                    {{"four", list({4}).reshaped({})}});
  };
  Graph phase = spectrum_then("Atan");
  Graph other = spectrum_then("Abs");
  EXPECT_TRUE(guard_phases(phase));
  EXPECT_TRUE(has(phase, "Add"));
  EXPECT_FALSE(guard_phases(other));
}

TEST(Simplify, FoldsSizesAndRemovesWhatNothingNeeds) {
  const Graph source = graph_of({2, 3}, {{"Shape", {"x"}, {"sizes"}},
                                         {"Reshape", {"x", "sizes"}, {"same"}},
                                         {"Exp", {"x"}, {"unread"}},
                                         {"Relu", {"same"}, {"y"}}});
  Graph graph = source;
  simplify(graph, graph_tools());
  EXPECT_EQ(graph.main.nodes.size(), 1);
  expect_same_results(source, graph, {2, 3});
}

TEST(Window, ResolvesAutomaticPaddingOnlyOnceItCan) {
  Window window({.attributes = {{"auto_pad", std::string("SAME_LOWER")}, {"strides", Shape{2}}}},
                {4});
  window.resolve_same_padding(Shape{1, 1, -1});
  EXPECT_TRUE(window.pads_same);
  window.resolve_same_padding(Shape{1, 1, 7});
  EXPECT_EQ(window.before, Shape{2});
  EXPECT_EQ(window.after, Shape{1});
  EXPECT_EQ(window.count(0, 7), 4);
  EXPECT_THROW(Window({.attributes = {{"strides", Shape{0}}}}, {4}), Error);
}

}  // namespace
}  // namespace snugfit
