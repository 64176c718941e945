#include "data/trial_samples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "base/cast.h"
#include "base/text.h"
#include "data/synthetic_samples.h"

namespace snugfit {
namespace {

enum class Level : uint8_t { Ordinary, VeryQuiet, FullScale, Zero, Positive };

constexpr auto kLevels = std::to_array<std::pair<Level, const char*>>({
    {Level::Ordinary, "ordinary seeded inputs"},
    {Level::VeryQuiet, "very quiet inputs or low indices"},
    {Level::FullScale, "full-scale inputs or high indices"},
    {Level::Zero, "inputs of zeros"},
    {Level::Positive, "quiet positive inputs"},
});

/// For positions that no table bounds. fp16 holds every whole number only up to 2,048.
constexpr int64_t kLatePosition = 4096;

bool mentions(const std::string& name, std::initializer_list<std::string_view> words) {
  const std::string lower = lowercase(name);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

bool has_open_axis(const TypedName& input, size_t first_axis) {
  const Shape sizes = input.type.sizes().value_or(Shape{});
  return sizes.size() > first_axis &&
         std::count(sizes.begin() + static_cast<ptrdiff_t>(first_axis), sizes.end(), -1) > 0;
}

/// A few numbers on their own are settings, such as a speed.
bool is_signal(const std::string& name, const Tensor& tensor) {
  const bool holds_samples = is_float(tensor.dtype()) || tensor.dtype() == DType::Int16;
  return holds_samples && !mentions(name, {"mask"}) && (tensor.rank() > 1 || tensor.count() > 4);
}

Tensor signal_at(Level level, const Tensor& ordinary) {
  std::vector<float> values = to_floats(ordinary);
  for (size_t i = 0; i < values.size(); ++i) {
    float& value = values[i];
    if (level == Level::VeryQuiet) value *= 1e-4F;
    // A tone adds up in a filter, where noise cancels, and leaves the other bands all but empty.
    if (level == Level::FullScale)
      value = static_cast<float>(2 * std::sin(static_cast<double>(i) / 6.1)) + value / 256;
    if (level == Level::Zero) value = 0;
    if (level == Level::Positive) value = std::abs(value) / 100;
    if (ordinary.dtype() == DType::Int16) value = std::round(value * 8192);
  }
  return float_tensor(ordinary.dtype(), ordinary.shape(), std::move(values));
}

/// Counts up along the last axis, from 0 or up to `limit`.
Tensor run_of_indices(const Tensor& like, int64_t limit, bool ends_at_limit) {
  const int64_t row = like.rank() > 0 ? std::max<int64_t>(like.shape().back(), 1) : 1;
  const int64_t first = ends_at_limit ? std::max<int64_t>(limit - row, 0) : 0;
  Shape values(like.count());
  for (int64_t i = 0; i < like.count(); ++i) values[i] = (first + i % row) % limit;
  return cast(Tensor::of(DType::Int64, like.shape(), std::move(values)), like.dtype());
}

Tensor filled(DType dtype, const Shape& shape, float value) {
  return float_tensor(dtype, shape, std::vector(element_count(shape), value));
}

/// `limit` is the number of rows in the table that the input indexes, or 0.
Tensor input_at(Level level, const std::string& name, const Tensor& ordinary, int64_t limit) {
  if (limit == 0 && is_signal(name, ordinary)) return signal_at(level, ordinary);
  if (!is_integer(ordinary.dtype()) || mentions(name, {"mask"})) return ordinary;
  const bool is_wide = bits_of(ordinary.dtype()) >= 32;
  if (is_wide && ordinary.count() == 1 && (name == "sr" || mentions(name, {"rate"})))
    return filled(ordinary.dtype(), ordinary.shape(), 16000);
  const bool is_high = level == Level::FullScale;
  if (is_wide && mentions(name, {"pos", "offset", "step"}))
    return run_of_indices(ordinary, limit > 0 ? limit : kLatePosition, is_high);
  if (level == Level::Ordinary || level == Level::Positive) return ordinary;
  // The lowest ids are special tokens and punctuation, which bring out the largest activations.
  if (limit > 0 && is_wide && level != Level::Zero) return run_of_indices(ordinary, limit, is_high);
  if (limit == 0 && ordinary.dtype() == DType::UInt8)
    return filled(DType::UInt8, ordinary.shape(), is_high ? 255 : 0);
  return ordinary;
}

/// A decoder's mask covers its cache and its new tokens.
void extend_masks_over_cache(const std::vector<TypedName>& inputs, int64_t length, Sample& sample) {
  const auto is_cache = [](const TypedName& input) {
    return mentions(input.name, {"past", "cache"}) && has_open_axis(input, 2);
  };
  const auto tokens = std::ranges::find_if(inputs, [&](const TypedName& input) {
    return sample.contains(input.name) && sample.at(input.name).rank() > 1 &&
           !mentions(input.name, {"past", "cache", "mask", "encoder"});
  });
  if (std::ranges::none_of(inputs, is_cache) || tokens == inputs.end()) return;
  for (const TypedName& input : inputs) {
    if (!mentions(input.name, {"mask"}) || mentions(input.name, {"encoder"}) ||
        !sample.contains(input.name) || !has_open_axis(input, 1) ||
        input.type.dims->back().is_known())
      continue;
    Tensor& mask = sample.at(input.name);
    Shape shape = mask.shape();
    shape.back() = length + sample.at(tokens->name).shape()[1];
    mask = filled(mask.dtype(), shape, 1);
  }
}

std::vector<TypedName> inputs_of(const Graph& graph) {
  std::vector<TypedName> inputs;
  for (const std::string& name : graph.main.inputs) {
    inputs.push_back({name, graph.type_of(name)});
    if (const auto found = graph.input_defaults.find(name); found != graph.input_defaults.end())
      inputs.back().default_value = found->second;
  }
  return inputs;
}

}  // namespace

std::vector<int64_t> trial_lengths(const Graph& graph) {
  const std::vector<TypedName> inputs = inputs_of(graph);
  if (std::ranges::none_of(inputs, [](const TypedName& input) { return has_open_axis(input, 0); }))
    return {1};
  const auto is_waveform = [](const TypedName& input) {
    const Shape sizes = input.type.sizes().value_or(Shape{});
    return is_float(input.type.dtype.value_or(DType::Bool)) && !sizes.empty() && sizes.back() < 0 &&
           (sizes.size() < 3 || (sizes.size() == 3 && sizes[1] == 1)) &&
           mentions(input.name, {"audio", "wav", "sample", "signal", "speech", "input_values"});
  };
  if (std::ranges::any_of(inputs, is_waveform)) return {4096, 16000, 512, 16};
  const auto is_image = [](const TypedName& input) {
    const Shape sizes = input.type.sizes().value_or(Shape{});
    return sizes.size() > 3 && sizes.back() < 0 && sizes[sizes.size() - 2] < 0 &&
           !mentions(input.name, {"mask"});
  };
  if (std::ranges::any_of(inputs, is_image)) return {64, 224, 16};
  return {16, 64, 512, 4096, 16000, 1};
}

Samples trial_samples(const Graph& graph, int64_t length) {
  const std::vector<TypedName> inputs = inputs_of(graph);
  Sample ordinary = seeded_sample(inputs, graph, length);
  extend_masks_over_cache(inputs, length, ordinary);
  const GraphIndex index(graph);
  const bool has_signal = std::ranges::any_of(
      ordinary, [](const auto& entry) { return is_signal(entry.first, entry.second); });
  Samples made{.origin = "seeded inputs", .synthetic = true};
  for (const auto& [level, name] : kLevels) {
    if (!has_signal && (level == Level::Zero || level == Level::Positive)) break;
    made.names.emplace_back(name);
    Sample& sample = made.samples.emplace_back();
    for (const auto& [input, tensor] : ordinary) {
      const Tensor value = input_at(level, input, tensor, index_limit(input, graph, index));
      sample[input] = value.dtype() == DType::Float16 ? cast(value, DType::Float32) : value;
    }
  }
  return made;
}

}  // namespace snugfit
