#include "optimize/even_out_channels.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/cast.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "codec/blockwise.h"
#include "codec/rotation.h"
#include "graph/layers.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// The variance of rounding to steps of 1/127.
constexpr double kStepVariance = 1.0 / (12 * 127 * 127);
/// Scales are used if they leave at most this share of a layer's noise.
constexpr double kWorthwhileShare = 0.8;
/// Rotating takes time on each run, which a smaller relative error from the inputs does not repay.
constexpr double kErrorWorthRotating = 0.01;
/// A layer suffers if rounding its inputs changes its results by more than this relative error.
constexpr double kMostActivationError = 0.02;
/// At most this share of the weights keeps float activations, so that the model stays small.
constexpr double kMostFloatShare = 0.1;

using Vector = std::vector<float>;

/// The mean, over the observed rows, of the squared relative error in the layers' results.
struct Noise {
  double from_inputs = 0;
  double from_weights = 0;
  double total() const { return from_inputs + from_weights; }
};

/// Predicts what rounding costs the layers of one input, from the variance of each rounding.
class NoiseModel {
 public:
  explicit NoiseModel(const ObservedInput& input)
      : input_(input),
        rows_(input.rows.all()),
        weight_energy_(rows_.columns),
        result_energy_(rows_.rows) {
    for_each_weight_run([&](const Block& run) {
      const Dense results(rows_.rows, run.rows);
      multiply(rows_, run.transposed(), results.all());
      for (int64_t i = 0; i < rows_.rows; ++i)
        result_energy_[i] += energy_of({results.row(i), static_cast<size_t>(run.rows)});
      for (int64_t i = 0; i < run.rows; ++i)
        for (int64_t j = 0; j < run.columns; ++j) weight_energy_[j] += run(i, j) * run(i, j);
    });
  }

  /// `share` is how much of the inputs' unevenness moves into the weights.
  Vector scales(float share) const {
    // A channel's size is taken within each row, since each row has a grid of its own. The fourth
    // power favours the channels that set the peak.
    Vector sizes(rows_.columns);
    for (int64_t i = 0; i < rows_.rows; ++i) {
      const auto energy = static_cast<float>(energy_of(row(i)));
      for (int64_t j = 0; j < rows_.columns && energy > 0 && std::isfinite(energy); ++j) {
        const float part = rows_(i, j) * rows_(i, j) / energy;
        sizes[j] += part * part;
      }
    }
    const Vector inputs = relative_to_median(std::move(sizes), 0.25F);
    const Vector weights = relative_to_median(weight_energy_, 0.5F);
    Vector scales(inputs.size());
    for (size_t j = 0; j < scales.size(); ++j)
      scales[j] = std::pow(inputs[j], share) / std::pow(weights[j], 1 - share);
    return scales;
  }

  Noise noise(const Vector& scales, bool rotates = false) const {
    Vector scaled(scales.size());
    double weight_peaks = 0;
    for_each_weight_run([&](const Block& run) {
      for (int64_t i = 0; i < run.rows; ++i) {
        std::transform(scales.begin(), scales.end(), &run(i, 0), scaled.begin(), std::multiplies());
        if (rotates) rotate_blocks(scaled);
        weight_peaks += std::pow(peak_of(scaled), 2);
      }
    });
    double weight_energy = 0;
    for (size_t j = 0; j < scales.size(); ++j)
      weight_energy += double{weight_energy_[j]} * scales[j] * scales[j];
    Noise noise;
    for (int64_t i = 0; i < rows_.rows; ++i) {
      if (!std::isnormal(result_energy_[i])) continue;
      std::ranges::transform(row(i), scales, scaled.begin(), std::divides());
      if (rotates) rotate_blocks(scaled);
      const double unit = kStepVariance / result_energy_[i] / static_cast<double>(rows_.rows);
      noise.from_inputs += unit * std::pow(peak_of(scaled), 2) * weight_energy;
      noise.from_weights += unit * energy_of(scaled) * weight_peaks;
    }
    return noise;
  }

 private:
  std::span<const float> row(int64_t i) const {
    return {input_.rows.row(i), static_cast<size_t>(rows_.columns)};
  }

  static double energy_of(std::span<const float> values) {
    return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  }

  /// The values to that power, within bounds that keep a silent channel from getting a huge scale.
  static Vector relative_to_median(Vector values, float power) {
    for (float& value : values) value = std::pow(value, power);
    Vector sorted = values;
    std::ranges::sort(sorted);
    const float median = std::max(sorted[sorted.size() / 2], sorted.back() / 1024);
    for (float& value : values) value = std::isnormal(median) ? std::max(value / median, 0.25F) : 1;
    return values;
  }

  /// Each run is some whole output channels.
  void for_each_weight_run(const std::function<void(const Block&)>& visit) const {
    constexpr int64_t kRowsAtOnce = 256;
    Matrix::Scratch scratch;
    for (const Constant& weight : input_.weights) {
      const Matrix matrix(weight.values, weight.weight_layout());
      for (int64_t first = 0; first < matrix.layout().rows(); first += kRowsAtOnce) {
        const int64_t count = std::min(kRowsAtOnce, matrix.layout().rows() - first);
        auto* values = const_cast<float*>(matrix.rows(first, count, scratch).data());
        visit({values, count, rows_.columns, rows_.columns});
      }
    }
  }

  const ObservedInput& input_;
  Block rows_;
  Vector weight_energy_;               // of each input channel
  std::vector<double> result_energy_;  // of each row
};

struct Choice {
  Vector scales;  ///< empty if the channels stay as they are
  Noise noise;
  bool rotates = false;
};

Choice choose_for(const ObservedInput& input) {
  const NoiseModel model(input);
  const Vector ones(input.rows.all().columns, 1);
  Choice best{{}, model.noise(ones)};
  double to_beat = kWorthwhileShare * best.noise.total();
  for (const float share : {0.3F, 0.5F, 0.7F}) {
    Vector scales = model.scales(share);
    if (const Noise noise = model.noise(scales); noise.total() < to_beat) {
      best = {std::move(scales), noise};
      to_beat = noise.total();
    }
  }
  if (input.trailing_axes > 0 || ones.size() % kRotationBlock != 0 ||
      std::sqrt(best.noise.from_inputs) <= kErrorWorthRotating)
    return best;
  const Noise noise = model.noise(best.scales.empty() ? ones : best.scales, /*rotates=*/true);
  // A huge input that the layer hardly reads meets exact zeros, unless the weights are rotated.
  if (noise.total() < kWorthwhileShare * best.noise.total() &&
      std::sqrt(noise.from_weights) < 2 * kMostActivationError)
    return {std::move(best.scales), noise, true};
  return best;
}

/// Finds the constants that can take a factor for each channel on the last axis of a value.
class Folder {
 public:
  Folder(const Graph& graph, const GraphIndex& index, const std::set<std::string>& changeable,
         int64_t channels)
      : graph_(graph), index_(index), changeable_(changeable), channels_(channels) {}

  struct Sites {
    std::map<std::string, int> axes;  ///< by the constant
    std::set<std::string> changed_values;
  };

  /// For a value that only the layers read, or only the node after it.
  std::optional<Sites> sites_for(const std::string& value, int depth = 0) const {
    constexpr int kLongestPath = 4;
    if (const Tensor* constant = graph_.constant(value)) {
      if (constant->dtype() != DType::Float32 || constant->count() != channels_ ||
          constant->rank() == 0 || constant->shape().back() != channels_)
        return std::nullopt;
      return Sites{{{value, constant->rank() - 1}}};
    }
    const Node* node = index_.producer(value);
    if (node == nullptr || depth == kLongestPath || node->output() != value) return std::nullopt;
    std::optional<Sites> sites = sites_in(*node, depth + 1);
    if (sites) sites->changed_values.insert(value);
    return sites;
  }

 private:
  std::optional<Sites> operand(const Node& node, size_t input, int depth) const {
    if (node.input(input).empty()) return Sites{};
    return index_.has_one_use(node.input(input)) ? sites_for(node.input(input), depth)
                                                 : std::nullopt;
  }

  static std::optional<Sites> both(std::optional<Sites> a, std::optional<Sites> b) {
    if (!a || !b) return std::nullopt;
    a->axes.merge(b->axes);
    a->changed_values.merge(b->changed_values);
    return a;
  }

  std::optional<Sites> sites_in(const Node& node, int depth) const {
    if (is_any(node, {"Relu", "LeakyRelu", "Identity"})) return operand(node, 0, depth);
    if (node.is("Add")) return both(operand(node, 0, depth), operand(node, 1, depth));
    if (is_any(node, {"LayerNormalization", "RMSNormalization"}))
      return both(operand(node, 1, depth), operand(node, 2, depth));
    if (node.is("Mul")) {
      std::optional<Sites> first = operand(node, 0, depth);
      return first ? first : operand(node, 1, depth);
    }
    const std::optional<GraphLayer> layer = layer_of(node, 1, graph_, index_);
    if (!layer || !layer->is_linear() || layer->outputs() != channels_ ||
        !changeable_.contains(layer->weight.name))
      return std::nullopt;
    return both(Sites{{{layer->weight.name, layer->out_axis}}}, operand(node, 2, depth));
  }

  const Graph& graph_;
  const GraphIndex& index_;
  const std::set<std::string>& changeable_;  // the weights that may get new values
  int64_t channels_;
};

void scale_constant(const std::string& name, int axis, const Vector& factors, const Graph& graph,
                    Transform& transform) {
  Tensor& values = transform.values.try_emplace(name, graph.constants.at(name)).first->second;
  Shape table(values.rank(), 1);
  table[axis] = std::ssize(factors);
  values =
      shift_and_scale(values, float_tensor(DType::Float32, table, factors), {}, DType::Float32);
}

bool is_read_only_by_its_layers(const ObservedInput& input, const GraphIndex& index) {
  const auto reads_values = [](const Node* user) { return !user->is("Shape"); };
  return !index.is_output(input.value) &&
         std::ranges::count_if(index.users(input.value), reads_values) == std::ssize(input.weights);
}

int64_t weights_of(const ObservedInput& input) {
  int64_t count = 0;
  for (const Constant& weight : input.weights) count += weight.values.count();
  return count;
}

/// Moves the scales into the weights. Gives their inverses if the layers before cannot take them.
std::optional<Tensor> apply_scales(const ObservedInput& input, const Vector& scales,
                                   const Folder& folder, bool may_fold, const Graph& graph,
                                   Transform& transform) {
  for (const Constant& weight : input.weights)
    scale_constant(weight.name, weight.weight_layout().in_axis(), scales, graph, transform);
  Vector inverses;
  for (const float scale : scales) inverses.push_back(1 / scale);
  if (std::optional<Folder::Sites> sites =
          may_fold ? folder.sites_for(input.value) : std::nullopt) {
    for (const auto& [name, axis] : sites->axes)
      scale_constant(name, axis, inverses, graph, transform);
    transform.changed_values.merge(sites->changed_values);
    return std::nullopt;
  }
  Shape shape(1 + input.trailing_axes, 1);
  shape[0] = std::ssize(scales);
  return float_tensor(DType::Float32, shape, std::move(inverses));
}

void rotate_weight(const Constant& weight, const Graph& graph, Transform& transform) {
  Tensor& values =
      transform.values.try_emplace(weight.name, graph.constants.at(weight.name)).first->second;
  values = Tensor::deferred(
      DType::Float32, values.shape(),
      [values, layout = weight.weight_layout()] { return rotated(values, layout).bytes(); });
}

/// The layers that lose the most for their size.
std::set<std::string> suffering_layers(const std::vector<ObservedInput>& observed,
                                       const std::vector<Choice>& choices) {
  std::vector<size_t> order(observed.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    return choices[i].noise.from_inputs / static_cast<double>(weights_of(observed[i]));
  });
  double room = 0;
  for (const ObservedInput& input : observed)
    room += kMostFloatShare * static_cast<double>(weights_of(input));
  std::set<std::string> weights;
  for (const size_t i : order) {
    const Noise& noise = choices[i].noise;
    const auto size = static_cast<double>(weights_of(observed[i]));
    if (std::sqrt(noise.from_inputs) <= kMostActivationError ||
        noise.from_inputs <= noise.from_weights || size > room)
      continue;
    room -= size;
    for (const Constant& weight : observed[i].weights) weights.insert(weight.name);
  }
  return weights;
}

}  // namespace

Transform even_out_channels(const Graph& graph, const std::vector<ObservedInput>& observed) {
  std::vector<Choice> choices(observed.size());
  parallel_for(std::ssize(observed), [&](int64_t i) { choices[i] = choose_for(observed[i]); });
  Transform transform{.float_activations = suffering_layers(observed, choices)};
  std::set<std::string> changeable;
  for (const ObservedInput& input : observed)
    for (const Constant& weight : input.weights) changeable.insert(weight.name);
  const GraphIndex index(graph);
  for (size_t i = 0; i < observed.size(); ++i) {
    const ObservedInput& input = observed[i];
    const Vector& scales = choices[i].scales;
    Transform::InputChange change{.rotates = choices[i].rotates};
    if (scales.empty() && !change.rotates) continue;
    transform.evened_layers += std::ssize(input.weights);
    if (!scales.empty())
      change.factors = apply_scales(
          input, scales, Folder(graph, index, changeable, std::ssize(scales)),
          input.trailing_axes == 0 && is_read_only_by_its_layers(input, index), graph, transform);
    for (const Constant& weight : input.weights) {
      change.weights.insert(weight.name);
      if (change.rotates) rotate_weight(weight, graph, transform);
    }
    if (change.factors || change.rotates) transform.input_changes.push_back(std::move(change));
  }
  return transform;
}

}  // namespace snugfit
