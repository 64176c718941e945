#include "graph/recurrent.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace snugfit {

Recurrent::Recurrent(const NodeView& site)
    : direction(site.choice("direction", {"forward", "reverse", "bidirectional"})),
      is_batch_first(site.flag("layout")),
      width(site.node.integer("hidden_size", site.known_size(kStateWeights, 2))) {
  std::vector<std::string> usual{"tanh"};
  if (site.node.is("GRU")) usual = {"sigmoid", "tanh"};
  if (site.node.is("LSTM")) usual = {"sigmoid", "tanh", "tanh"};
  gates = site.node.is("RNN") ? 1 : std::ssize(usual) + 1;
  if (width <= 0 || width > limits::kWindow) fail("its hidden size is unknown");
  if (site.flag("input_forget")) fail("coupled gates are not supported");
  for (const Input input : {kInputWeights, kStateWeights, kBias}) {
    const std::optional<Shape> shape = site.type(input).static_shape();
    const int64_t rows = (input == kBias ? 2 : 1) * gates * width;
    if (shape && (shape->size() != (input == kBias ? 2 : 3) || (*shape)[0] < directions() ||
                  (*shape)[1] != rows))
      fail("its weights do not suit its hidden size");
  }
  const auto given = site.node.get("activations", std::vector<std::string>());
  for (size_t i = 0; i < usual.size() * directions(); ++i) {
    const std::string& expected = usual[i % usual.size()];
    activations.push_back(given.empty() ? expected : lowercase(given.at(i)));
    has_usual_activations = has_usual_activations && activations.back() == expected;
  }
}

RecurrentRows::RecurrentRows(const NodeView& product) : count(product.node.integer("count", 0)) {
  const Tensor& weight = product.require_constant(1, "weight");
  const Shape& shape = weight.shape();
  matrix = weight.reshaped({shape.at(0) * shape.at(1), shape.at(2)});
  first = product.node.integer("direction", 0) * shape[1] + product.node.integer("first", 0);
  if (first < 0 || count <= 0 || count > matrix.shape()[0] - first)
    fail("its weight lacks those rows");
}

}  // namespace snugfit
