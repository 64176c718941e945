#include "base/text.h"
#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

/// With its gates in ONNX's order, and an axis for the direction. The constant itself stays as it
/// is, under its name.
std::string reordered(Lifter& to, const std::string& key) {
  const Shape order = to.op().type == "lstm"  ? Shape{0, 2, 1, 3}
                      : to.op().type == "gru" ? Shape{2, 0, 1}
                                              : Shape{0};
  const std::vector<std::string> gates =
      to.add_several("Split", {to.in(key)}, order.size(), {{"num_outputs", std::ssize(order)}});
  std::vector<std::string> parts;
  for (const int64_t gate : order) parts.push_back(gates[gate]);
  return to.unsqueeze(to.concat(parts, 0), {0});
}

std::string activation(const Lifter& to, std::string_view key, const char* usual) {
  const std::string name = lowercase(to.text(key, usual));
  if (name != "sigmoid" && name != "tanh" && name != "relu")
    fail("the activation {} is not supported", name);
  return name == "sigmoid" ? "Sigmoid" : name == "tanh" ? "Tanh" : "Relu";
}

std::string backward(Lifter& to, const std::string& sequence) {
  return to.slice(sequence, 0, -1, INT64_MIN, -1);
}

/// The sequence in the order of computing, the last hidden state and, for an LSTM, the last cell.
std::vector<std::string> run_forward(Lifter& to, const std::string& x, int64_t direction) {
  const std::string suffix = direction == 0 ? "" : "_back";
  const bool lstm = to.op().type == "lstm";
  const int64_t width = to.var("weight_hh").shape.at(1);
  const auto initial = [&](std::string_view key) {
    return to.unsqueeze(to.slice(to.in(key), 1, direction * width, (direction + 1) * width), {0});
  };
  std::string biases;
  if (to.has("bias" + suffix)) {
    const std::string of_input = reordered(to, "bias" + suffix);
    biases =
        to.concat({of_input, to.add("Expand", {to.number(0), to.add("Shape", {of_input})})}, 1);
  }
  std::vector<std::string> inputs{x,
                                  reordered(to, "weight_ih" + suffix),
                                  reordered(to, "weight_hh" + suffix),
                                  biases,
                                  "",
                                  initial("initial_h")};
  std::vector<std::string> activations;
  if (to.op().type != "rnn")
    activations.push_back(activation(to, "recurrent_activation", "sigmoid"));
  if (lstm) activations.push_back(activation(to, "cell_activation", "tanh"));
  activations.push_back(activation(to, "activation", "tanh"));
  if (lstm) inputs.push_back(initial("initial_c"));
  std::vector<std::string> results = to.add_several(
      to.onnx_op(), inputs, lstm ? 3 : 2, {{"hidden_size", width}, {"activations", activations}});
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = to.add_with_axes("Squeeze", results[i], {i == 0 ? 1 : 0});
  return results;
}

}  // namespace

std::string lift_recurrent(Lifter& to) {
  for (const char* key : {"peephole", "peephole_back", "clip", "input_bias"})
    if (to.has(key)) fail("its \"{}\" is not supported", key);
  if (to.integer("reset_after", 0) != 0) fail("its \"reset_after\" is not supported");
  const std::string direction = to.text("direction", "forward");
  const bool whole_sequence = to.integer("output_sequence", 0) != 0;
  const std::string x = to.in("x");

  std::vector<std::vector<std::string>> parts(to.op().outputs.size());
  for (int64_t pass = 0; pass < (direction == "bidirectional" ? 2 : 1); ++pass) {
    std::vector<std::string> results =
        run_forward(to, pass == 1 || direction == "reverse" ? backward(to, x) : x, pass);
    // Only the second half of a bidirectional op is put back in the order of time.
    results[0] = !whole_sequence ? to.unsqueeze(results[1], {0})
                 : pass == 1     ? backward(to, results[0])
                                 : results[0];
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results.at(i));
  }
  for (size_t i = 0; i < parts.size(); ++i) to.define(i, to.concat(parts[i], -1));
  return {};
}

}  // namespace snugfit::coreml
