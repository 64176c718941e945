#include "optimize/layers.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/cast.h"
#include "base/noise.h"
#include "graph/layers.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// Beyond it, a layer's moments would take gigabytes. Each group has its own.
bool has_too_many_moments(const Patches& patches) {
  constexpr int64_t kMostColumns = 12288;
  return patches.columns > kMostColumns ||
         patches.groups * patches.columns * patches.columns > kMostColumns * kMostColumns;
}

/// None unless the layer reads rows or patches along the axes that the weight is compressed by.
std::optional<Patches> patches_of(const GraphLayer& layer, const Layout& layout) {
  const Node& node = *layer.node;
  if (layer.out_axis != layout.out_axis() || layer.in_axis != layout.in_axis()) return std::nullopt;
  if (layer.is_linear()) return Patches{layer.input(), layout.columns()};
  const Shape& shape = layout.shape();
  const size_t rank = shape.size() - 2;
  if (!is_any(node, {"Conv", "ConvTranspose"}) || rank == 0 ||
      !std::ranges::is_sorted(layer.weight.axes))
    return std::nullopt;
  Patches patches{layer.input(),
                  layout.columns(),
                  node.integer("group", 1),
                  {shape.begin() + 2, shape.end()},
                  node.get("strides", Shape(rank, 1)),
                  node.get("dilations", Shape(rank, 1)),
                  node.get("pads", Shape(2 * rank, 0)),
                  node.get<std::string>("auto_pad", "NOTSET"),
                  node.is("ConvTranspose")};
  if (patches.transposed &&
      (patches.groups != 1 || layout.out_axis() != 1 || patches.auto_pad.starts_with("SAME")))
    return std::nullopt;
  return patches;
}

/// One spatial axis of a convolution.
struct Axis {
  int64_t size, outputs, stride, dilation, pad;
  bool transposed;

  /// Where a tap of an output reads; negative in the padding.
  int64_t source(int64_t output, int64_t tap) const {
    int64_t at =
        transposed ? output + pad - tap * dilation : output * stride - pad + tap * dilation;
    if (transposed) at = at >= 0 && at % stride == 0 ? at / stride : -1;
    return at < size ? at : -1;
  }
};

std::vector<Axis> axes_of(const Patches& patches, const Shape& shape) {
  std::vector<Axis> axes;
  const size_t rank = patches.kernel.size();
  for (size_t i = 0; i < rank; ++i) {
    Axis axis{shape.at(i + 2),       0,
              patches.strides.at(i), patches.dilations.at(i),
              patches.pads.at(i),    patches.transposed};
    const int64_t span = (patches.kernel[i] - 1) * axis.dilation + 1;
    int64_t padding = axis.pad + patches.pads.at(rank + i);
    if (patches.auto_pad.starts_with("SAME")) {
      padding = std::max<int64_t>(
          0, (divide_up(axis.size, axis.stride) - 1) * axis.stride + span - axis.size);
      axis.pad = patches.auto_pad == "SAME_UPPER" ? padding / 2 : padding - padding / 2;
    }
    axis.outputs =
        std::max<int64_t>(0, patches.transposed ? (axis.size - 1) * axis.stride + span - padding
                                                : (axis.size + padding - span) / axis.stride + 1);
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace

Dense Patches::sample(const Tensor& value, int64_t most, uint64_t seed) const {
  const Bytes bytes = aligned(cast(value, DType::Float32).bytes(), alignof(float));
  const auto* data = reinterpret_cast<const float*>(bytes.data());
  const std::vector<Axis> axes = axes_of(*this, value.shape());
  int64_t total = axes.empty() ? value.count() / columns : value.shape()[0];
  int64_t plane = 1;
  for (const Axis& axis : axes) {
    total *= axis.outputs;
    plane *= axis.size;
  }
  const int64_t count = std::min(total, most);
  const int64_t taps = element_count(kernel);
  const int64_t channels = groups * columns / taps;
  Dense rows(count, groups * columns);
  Noise noise(seed);
  Shape offsets(taps);
  for (int64_t row = 0; row < count; ++row) {
    const int64_t first = row * total / count;
    const int64_t place = first + noise.below((row + 1) * total / count - first);
    if (axes.empty()) {
      std::copy_n(data + place * columns, columns, rows.row(row));
      continue;
    }
    int64_t batch = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t rest = tap;
      int64_t stride = 1;
      batch = place;
      offsets[tap] = 0;
      for (size_t i = axes.size(); i-- > 0;
           batch /= axes[i].outputs, rest /= kernel[i], stride *= axes[i].size) {
        const int64_t at = axes[i].source(batch % axes[i].outputs, rest % kernel[i]);
        offsets[tap] = at < 0 || offsets[tap] < 0 ? -1 : offsets[tap] + at * stride;
      }
    }
    for (int64_t channel = 0; channel < channels; ++channel)
      for (int64_t tap = 0; tap < taps; ++tap)
        if (offsets[tap] >= 0)
          rows.row(row)[channel * taps + tap] =
              data[(batch * channels + channel) * plane + offsets[tap]];
  }
  return rows;
}

std::vector<Stage> find_stages(const Graph& graph, const Model& model) {
  std::unordered_map<std::string, size_t> constants;
  for (size_t i = 0; i < model.constants.size(); ++i) {
    const Tensor* tensor = graph.constant(model.constants[i].name);
    if (tensor != nullptr && tensor->shape() == model.constants[i].values.shape())
      constants[model.constants[i].name] = i;
  }
  const GraphIndex index(graph);
  const auto own_bias = [&](const GraphLayer& layer) -> std::optional<size_t> {
    const std::optional<Bias> bias = find_bias(*layer.node, layer.outputs(), graph, index);
    if (!bias || layer.weight.is_tied || !index.has_one_use(bias->name)) return std::nullopt;
    const auto found = constants.find(bias->name);
    if (found == constants.end() || model.constants[found->second].compression) return std::nullopt;
    return found->second;
  };
  std::vector<Stage> stages;
  std::unordered_map<std::string, size_t> last_stage_of_input;
  std::unordered_set<size_t> taken;
  for (size_t position = 0; position < graph.main.nodes.size(); ++position) {
    const std::optional<GraphLayer> layer = layer_of(graph.main.nodes[position], 1, graph, index);
    if (!layer) continue;
    const auto weight = constants.find(layer->weight.name);
    if (weight == constants.end() || !model.constants[weight->second].is_weight()) continue;
    const auto patches = patches_of(*layer, model.constants[weight->second].weight_layout());
    if (!patches || has_too_many_moments(*patches) || !taken.insert(weight->second).second)
      continue;
    const auto [known, is_new] = last_stage_of_input.try_emplace(patches->input, stages.size());
    if (is_new || stages[known->second].patches != *patches) {
      known->second = stages.size();
      stages.push_back({position, *patches});
    }
    stages[known->second].layers.push_back(
        {weight->second, own_bias(*layer), layer->weight.is_tied});
  }
  return stages;
}

}  // namespace snugfit
