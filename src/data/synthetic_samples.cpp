#include "data/synthetic_samples.h"

#include <algorithm>
#include <array>

#include "base/cast.h"
#include "base/error.h"
#include "base/noise.h"
#include "base/text.h"
#include "data/carry.h"
#include "engine/sized_runner.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

struct Sizes {
  int64_t batch;
  int64_t length;
  int64_t thirds_filled = 3;  ///< what a length input says, so that padding is tried too
};

class Maker {
 public:
  Maker(const std::vector<TypedName>& inputs, const Graph* graph) : inputs_(inputs) {
    if (graph == nullptr) return;
    const GraphIndex index(*graph);
    for (const TypedName& input : inputs_)
      limits_[input.name] = index_limit(input.name, *graph, index);
  }

  Sample make(Sizes sizes) {
    Sample sample;
    for (const TypedName& input : inputs_)
      if (!input.default_value) sample.emplace(input.name, array(input, sizes));
    return sample;
  }

 private:
  static Shape shape_of(const TypedName& input, Sizes sizes) {
    if (!input.type.dims || !input.type.dtype || !is_numeric(*input.type.dtype))
      fail("the input \"{}\" has no declared shape, or holds no numbers; pass --inputs",
           input.name);
    Shape shape = input.type.sizes().value_or(Shape{});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_batch = axis == 0 && (shape.size() > 1 || is_length(input) ||
                                          (*input.type.dims)[0].symbol.starts_with("batch"));
      if (shape[axis] < 0) shape[axis] = is_batch ? sizes.batch : sizes.length;
    }
    if (element_count(shape) > int64_t{1} << 27)
      fail("the input \"{}\" would be too large", input.name);
    return shape;
  }

  static bool is_length(const TypedName& input) {
    return lowercase(input.name).find("len") != std::string::npos;
  }

  /// What a length input counts: the open axis of the model's first input, or its longest.
  int64_t full_length(Sizes sizes) const {
    for (const TypedName& input : inputs_) {
      const Shape declared = input.type.sizes().value_or(Shape{});
      if (declared.size() < 2) continue;
      return std::count(declared.begin() + 1, declared.end(), -1) > 0 ? sizes.length
                                                                      : std::ranges::max(declared);
    }
    return sizes.length;
  }

  Tensor array(const TypedName& input, Sizes sizes) {
    const Shape shape = shape_of(input, sizes);
    const DType dtype = input.type.dtype.value_or(DType::Float32);
    const int64_t count = element_count(shape);
    const bool is_mask = lowercase(input.name).find("mask") != std::string::npos;
    if (is_float(dtype)) {
      // A few numbers on their own are usually settings, such as a speed, and must be positive.
      std::vector<float> values(count);
      for (float& value : values)
        value = is_mask                          ? 1
                : shape.size() < 2 && count <= 4 ? 0.5F + noise_.uniform() / 2
                                                 : noise_.normal();
      return float_tensor(dtype, shape, std::move(values));
    }
    const int64_t limit = limits_[input.name];
    Shape values(count);
    for (int64_t& value : values)
      value = is_mask            ? 1
              : limit > 0        ? noise_.below(limit)
              : is_length(input) ? divide_up(full_length(sizes) * sizes.thirds_filled, 3)
              : count == 1       ? 0
                                 : noise_.below(dtype == DType::UInt8 ? 256 : 2);
    return cast(Tensor::of(DType::Int64, shape, std::move(values)), dtype);
  }

  const std::vector<TypedName>& inputs_;
  std::map<std::string, int64_t> limits_;
  Noise noise_{1};
};

}  // namespace

int64_t index_limit(const std::string& value, const Graph& graph, const GraphIndex& index,
                    int depth) {
  int64_t limit = 0;
  for (const Node* user : index.users(value)) {
    int64_t found = 0;
    if (user->is("Gather") && user->input(1) == value) {
      const Shape sizes = graph.type_of(user->input(0)).sizes().value_or(Shape{});
      const int64_t axis = user->integer("axis", 0);
      if (axis >= 0 && axis < std::ssize(sizes)) found = sizes[axis];
    } else if (depth < 6 && (only_moves_values(*user) || user->is("Cast"))) {
      found = index_limit(user->output(), graph, index, depth + 1);
    }
    if (found > 0 && (limit == 0 || found < limit)) limit = found;
  }
  return limit;
}

Sample seeded_sample(const std::vector<TypedName>& inputs, const Graph& graph, int64_t length) {
  return Maker(inputs, &graph).make({1, length});
}

Samples synthetic_samples(Runner& runner, const std::vector<CarryRule>& carry_rules,
                          std::vector<std::string>& warnings) {
  if (auto* sized = dynamic_cast<SizedRunner*>(&runner))
    return synthetic_samples(sized->load(0), carry_rules, warnings);
  // The later ones are for models that need an image's or a waveform's length.
  constexpr std::array<Sizes, 6> kSizes{
      {{1, 16}, {2, 33}, {1, 64, 2}, {1, 224}, {1, 4000}, {1, 16000}}};
  const Carry carry(carry_rules, runner);
  const Sample states = carry.feed({});
  const bool is_fixed = std::ranges::all_of(
      runner.inputs, [](const TypedName& input) { return input.type.static_shape().has_value(); });
  Maker maker(runner.inputs, runner.graph());
  Samples made{.origin = "seeded synthetic inputs", .synthetic = true};
  std::string failure;
  for (size_t i = 0; i < kSizes.size() && (i < 3 || made.samples.size() < 2); ++i) {
    const Sizes sizes{carry.empty() ? kSizes[i].batch : 1, kSizes[i].length,
                      kSizes[i].thirds_filled};
    const std::string name =
        is_fixed ? fmt::format("synthetic {}", i)
                 : fmt::format("synthetic, batch {}, length {}", sizes.batch, sizes.length);
    try {
      Sample sample = maker.make(sizes);
      std::erase_if(sample, [&](const auto& entry) { return states.contains(entry.first); });
      if (!is_fixed) runner.run(fit_sample(carry.feed(sample), runner.inputs));
      made.samples.push_back(std::move(sample));
      made.names.push_back(name);
    } catch (const CheckFailed&) {
      throw;
    } catch (const Error& error) {
      if (failure.empty()) failure = error.what();
      warnings.push_back(
          fmt::format("the reference does not run on \"{}\", which is left out", name));
    }
  }
  if (made.samples.empty()) fail("does not run on synthetic inputs; pass --inputs ({})", failure);
  return made;
}

}  // namespace snugfit
