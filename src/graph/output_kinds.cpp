#include "graph/output_kinds.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/strided.h"
#include "base/text.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

constexpr int64_t kShortestWaveform = 1024;

bool mentions(const std::string& name, std::initializer_list<std::string_view> words) {
  const std::string lower = lowercase(name);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

bool is_convolution(const Node& node) { return node.op.find("Conv") != std::string::npos; }

/// Vendors' ops and quantized forms are named after the standard ones.
bool is_layer(const Node& node) {
  return is_convolution(node) ||
         mentions(node.op, {"matmul", "gemm", "lstm", "gru", "attention"}) ||
         is_any(node, {"RNN", "Einsum"});
}

bool keeps_values(const Node& node) {
  return is_any(node, {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Dropout"}) ||
         (node.is("Cast") && is_float(onnx_type(node.integer("to", 0)).value_or(DType::Bool)));
}

/// The axis along which the values, or else their exponentials, sum to one.
std::optional<int> normalized_axis(const Tensor& value, bool exponentials) {
  constexpr int64_t kRowsChecked = 16;
  const FloatReader reader(cast(value, DType::Float32));
  int64_t stride = 1;
  // The first axis of several is a batch.
  for (int axis = value.rank() - 1; axis >= (value.rank() > 1 ? 1 : 0); --axis) {
    const int64_t width = value.shape()[axis];
    const int64_t rows = value.count() / width;
    // fp16 is off by a thousandth, but a few short rows may come as near as that by chance.
    const double tolerance = value.count() < 16 ? 1e-5 : 5e-3;
    bool holds = width > 1;
    for (int64_t row = 0; holds && row < rows; row += divide_up(rows, kRowsChecked)) {
      double sum = 0;
      for (int64_t i = 0; holds && i < width; ++i) {
        const double stored = reader.at((row / stride * width + i) * stride + row % stride);
        const double term = exponentials ? std::exp(stored) : stored;
        sum += term;
        holds = term >= 0 && sum < 1 + tolerance;
      }
      holds = holds && sum > 1 - tolerance;
    }
    if (holds) return axis;
    stride *= width;
  }
  return std::nullopt;
}

}  // namespace

OutputKinds::OutputKinds(const Graph* graph) : graph_(graph) {
  if (graph == nullptr) return;
  index_.emplace(*graph);
  varying_.insert(graph->main.inputs.begin(), graph->main.inputs.end());
  for (const std::string& input : graph->main.inputs)
    if (is_float(graph->type_of(input).dtype.value_or(DType::Float32))) rounded_.insert(input);
  const auto is_matrix = [&](const std::string& name) {
    const Tensor* constant = graph->constant(name);
    return constant != nullptr && constant->rank() > 1 && constant->count() > 1 &&
           (is_float(constant->dtype()) || bits_of(constant->dtype()) <= 8);
  };
  for (const Node& node : graph->main.nodes) {
    const std::vector<std::string> read = names_read_by(node);
    const auto reads = [&](const std::unordered_set<std::string>& names) {
      return std::ranges::any_of(read,
                                 [&](const std::string& name) { return names.contains(name); });
    };
    const auto mark = [&](std::unordered_set<std::string>& names) {
      names.insert(node.outputs.begin(), node.outputs.end());
      names.erase("");
    };
    if (reads(varying_)) mark(varying_);
    if (is_any(node, {"Shape", "Size"})) continue;
    if (reads(learned_) || std::ranges::any_of(read, is_matrix)) mark(learned_);
    if (reads(rounded_)) mark(rounded_);
    if (reads(upsampled_) || is_any(node, {"ConvTranspose", "DFT", "Col2Im"})) mark(upsampled_);
    if (is_any(node, {"ArgMax", "ArgMin", "TopK", "Greater", "Less"}) ||
        (reads(chosen_) && !is_layer(node)))
      mark(chosen_);
    if (node.op.starts_with("Gather") && is_matrix(node.input(0))) {
      const Shape& table = graph->constant(node.input(0))->shape();
      if (table[0] > table[1]) vocabulary_size_ = std::max(vocabulary_size_, table[0]);
    }
  }
}

/// The node that computed the values, behind those that only rename or reshape them.
const Node* OutputKinds::origin_of(const std::string& value) const {
  const Node* node = index_ ? index_->producer(value) : nullptr;
  while (node != nullptr && keeps_values(*node)) node = index_->producer(node->input(0));
  return node;
}

/// The product or convolution that an output comes from, behind a bias, a mask or a temperature.
const Node* OutputKinds::last_layer(const std::string& output) const {
  const Node* node = origin_of(output);
  for (int depth = 0; depth < 8 && node != nullptr && !is_layer(*node); ++depth) {
    if (!is_any(*node, {"Add", "Sub", "Mul", "Div", "Where", "Resize", "Cast"})) return nullptr;
    const auto from = std::ranges::find_if(node->inputs, [&](const std::string& name) {
      return learned_.contains(name) && varying_.contains(name);
    });
    node = from != node->inputs.end() ? origin_of(*from) : nullptr;
  }
  return node != nullptr && is_layer(*node) ? node : nullptr;
}

// An embedding ends in a linear layer too, so something more must speak for classes.
bool OutputKinds::is_classifier(const std::string& output, const Tensor& value) const {
  if (mentions(output, {"logit", "log_prob", "logprob"})) return true;
  const Node* layer = last_layer(output);
  if (layer == nullptr || mentions(output, {"embed", "hidden", "feat", "box"})) return false;
  if (mentions(output, {"score", "class", "label"}) || value.shape().back() == vocabulary_size_)
    return true;
  if (std::ranges::any_of(index_->users(output), [](const Node* user) {
        return is_any(*user, {"ArgMax", "TopK", "Softmax", "LogSoftmax"});
      }))
    return true;
  // An image classifier has a bias, and reads the mean over all places or one token of many.
  const Node* before = origin_of(layer->input(0));
  if (before != nullptr && before->is("LayerNormalization")) before = origin_of(before->input(0));
  const bool has_bias =
      layer != origin_of(output) || (layer->is("Gemm") && !layer->input(2).empty());
  return value.rank() == 2 && has_bias && before != nullptr &&
         (is_any(*before, {"GlobalAveragePool", "AveragePool", "ReduceMean"}) ||
          (before->is("Gather") && varying_.contains(before->input(0))));
}

bool OutputKinds::is_waveform(const std::string& output, const Tensor& value) const {
  const Shape& shape = value.shape();
  if (shape.empty() || shape.back() < kShortestWaveform ||
      (shape.size() > 2 && value.count() > 2 * shape.front() * shape.back()) ||
      mentions(output, {"embed", "hidden", "feat", "state", "cache", "latent", "logit"}))
    return false;
  const Node* layer = last_layer(output);
  return mentions(output, {"audio", "wav", "pcm", "speech"}) ||
         (upsampled_.contains(output) && (layer == nullptr || is_convolution(*layer)));
}

bool OutputKinds::holds_whole_numbers(const std::string& output, const Tensor& value) const {
  const Node* node = origin_of(output);
  if (is_float(value.dtype())) {
    if (!chosen_.contains(output)) return false;
    const std::vector<float> values = to_floats(value);
    return std::ranges::any_of(values, [](float x) { return x > 0; }) &&
           std::ranges::all_of(values,
                               [](float x) { return std::abs(x) < 0x1p20F && x == std::trunc(x); });
  }
  // Pixels and samples of sound are floats that were rounded for storage.
  const bool is_rounded_signal = value.dtype() != DType::Bool && bits_of(value.dtype()) <= 16 &&
                                 node != nullptr &&
                                 (node->is("QuantizeLinear") ||
                                  (node->is("Cast") && origin_of(node->input(0)) != nullptr &&
                                   is_any(*origin_of(node->input(0)), {"Clip", "Round", "Mul"})));
  return !is_rounded_signal;
}

OutputTraits OutputKinds::of(const std::string& output, const Tensor& value) const {
  const Node* origin = origin_of(output);
  OutputTraits traits{
      .class_axis = value.rank() - 1,
      .is_learned = graph_ == nullptr || learned_.contains(output),
      .is_bounded = origin != nullptr && is_any(*origin, {"Sigmoid", "HardSigmoid"})};
  traits.is_exact = !traits.is_learned && !rounded_.contains(output);
  const Node* layer = last_layer(output);
  traits.ends_in_product = layer != nullptr && !is_convolution(*layer) && value.rank() > 1;
  const auto as = [&](OutputKind kind, std::optional<int> axis = {}) {
    traits.kind = kind;
    traits.class_axis = axis.value_or(traits.class_axis);
    return traits;
  };
  if (holds_whole_numbers(output, value)) return as(OutputKind::Integers);
  if (is_waveform(output, value)) return as(OutputKind::Audio);
  if (!is_float(value.dtype()) || value.rank() == 0 || value.count() == 0 || traits.is_bounded)
    return traits;
  if (traits.is_learned || (origin != nullptr && origin->op.ends_with("Softmax"))) {
    if (const auto axis = normalized_axis(value, false)) return as(OutputKind::Probabilities, axis);
    if (const auto axis = normalized_axis(value, true)) return as(OutputKind::Scores, axis);
  }
  // A vector may be one logit for each item of a batch, where an offset changes every answer.
  if (value.rank() < 2 || !is_classifier(output, value)) return traits;
  // A convolution has its classes in its channels.
  const int axis =
      layer != nullptr && is_convolution(*layer) && value.rank() > 2 ? 1 : value.rank() - 1;
  return value.shape()[axis] > 1 ? as(OutputKind::Scores, axis) : traits;
}

Tensor with_classes_last(const Tensor& value, const OutputTraits& traits) {
  if (traits.class_axis >= value.rank() - 1) return value;
  std::vector<int> order(value.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + traits.class_axis, order.begin() + traits.class_axis + 1,
              order.end());
  return permuted(value, order);
}

}  // namespace snugfit
