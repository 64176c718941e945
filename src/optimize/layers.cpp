#include "optimize/layers.h"

#include <algorithm>
#include <unordered_map>

#include "base/cast.h"
#include "base/noise.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// Beyond it, a layer's moments would take gigabytes. Each group has its own.
bool has_too_many_moments(const Patches& patches) {
  constexpr int64_t kMostColumns = 12288;
  return patches.columns > kMostColumns ||
         patches.groups * patches.columns * patches.columns > kMostColumns * kMostColumns;
}

class Finder {
 public:
  Finder(const Graph& graph, const Model& model) : graph_(graph), model_(model), index_(graph) {
    for (size_t i = 0; i < model.constants.size(); ++i) {
      const Tensor* tensor = graph.constant(model.constants[i].name);
      if (tensor != nullptr && tensor->shape() == model.constants[i].values.shape())
        constants_[model.constants[i].name] = i;
    }
  }

  std::vector<Stage> run() {
    std::vector<Stage> stages;
    std::unordered_map<std::string, size_t> last_stage_of_input;
    for (size_t position = 0; position < graph_.main.nodes.size(); ++position) {
      const Node& node = graph_.main.nodes[position];
      if (!is_any(node, {"MatMul", "Gemm", "Conv", "ConvTranspose"})) continue;
      const Source source = source_of(node.input(1));
      const auto weight = constants_.find(source.name);
      if (weight == constants_.end() || !model_.constants[weight->second].is_weight()) continue;
      const Layout& layout = model_.constants[weight->second].weight_layout();
      const std::optional<Patches> patches = patches_of(node, layout, source.is_transposed);
      if (!patches || has_too_many_moments(*patches) || !taken_.insert(weight->second).second)
        continue;
      const auto [known, is_new] = last_stage_of_input.try_emplace(patches->input, stages.size());
      if (is_new || stages[known->second].patches != *patches) {
        known->second = stages.size();
        stages.push_back({position, *patches});
      }
      stages[known->second].layers.push_back(
          {weight->second, source.is_shared ? std::nullopt : bias_of(node, layout.rows()),
           source.is_shared});
    }
    return stages;
  }

 private:
  struct Source {
    std::string name;
    bool is_transposed = false;
    bool is_shared = false;
  };

  /// The constant behind casts, and behind transposes of a matrix.
  Source source_of(const std::string& value) const {
    Source source{value};
    for (const Node* node = index_.producer(value);; node = index_.producer(source.name)) {
      source.is_shared = source.is_shared || !index_.has_one_use(source.name);
      if (node == nullptr ||
          !(is_any(*node, {"Cast", "Identity"}) ||
            (node->is("Transpose") && node->get("perm", Shape{1, 0}) == Shape{1, 0})))
        return source;
      source.is_transposed ^= node->is("Transpose");
      source.name = node->input(0);
    }
  }

  static std::optional<Patches> patches_of(const Node& node, const Layout& layout,
                                           bool is_transposed) {
    const Shape& shape = layout.shape();
    Patches patches{node.input(0), layout.columns()};
    if (is_any(node, {"MatMul", "Gemm"})) {
      const int out_axis = is_transposed != (node.integer("transB", 0) != 0) ? 0 : 1;
      return shape.size() == 2 && layout.out_axis() == out_axis && node.integer("transA", 0) == 0
                 ? std::optional(patches)
                 : std::nullopt;
    }
    const size_t rank = shape.size() - 2;
    patches = {node.input(0),
               layout.columns(),
               node.integer("group", 1),
               {shape.begin() + 2, shape.end()},
               node.get("strides", Shape(rank, 1)),
               node.get("dilations", Shape(rank, 1)),
               node.get("pads", Shape(2 * rank, 0)),
               node.get<std::string>("auto_pad", "NOTSET"),
               node.is("ConvTranspose")};
    const bool fits = patches.transposed
                          ? patches.groups == 1 && layout.out_axis() == 1 &&
                                layout.in_axis() == 0 && !patches.auto_pad.starts_with("SAME")
                          : layout.out_axis() == 0 && layout.in_axis() == 1;
    return fits && rank > 0 && !is_transposed ? std::optional(patches) : std::nullopt;
  }

  std::optional<size_t> bias_of(const Node& node, int64_t rows) const {
    std::string name = node.input(2);
    if (node.is("MatMul") && index_.has_one_use(node.output()))
      if (const Node& sum = *index_.users(node.output())[0]; sum.is("Add"))
        name = sum.input(sum.input(0) == node.output() ? 1 : 0);
    const auto bias = constants_.find(name);
    if (bias == constants_.end() || !index_.has_one_use(name) || node.get("alpha", 1.0F) != 1 ||
        node.get("beta", 1.0F) != 1)
      return std::nullopt;
    const Constant& constant = model_.constants[bias->second];
    const bool is_row = constant.values.count() == rows && constant.values.rank() > 0 &&
                        constant.values.shape().back() == rows;
    return is_row && !constant.compression ? std::optional(bias->second) : std::nullopt;
  }

  const Graph& graph_;
  const Model& model_;
  const GraphIndex index_;
  std::unordered_map<std::string, size_t> constants_;
  std::unordered_set<size_t> taken_;
};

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
  return Finder(graph, model).run();
}

}  // namespace snugfit
