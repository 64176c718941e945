#include "verify/samples.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "base/strided.h"
#include "base/text.h"
#include "formats/numpy/numpy.h"

namespace snugfit {
namespace {

Sample read_arrays(const fs::path& path) {
  Sample sample;
  if (extension_of(path) == ".npy") {
    const auto model =
        in_context(path.native(), [&] { return numpy::npy_format().read(path, {}); });
    sample.emplace(model->constants[0].name, model->constants[0].values);
  } else {
    for (const auto& [name, tensor] : numpy::read_npz(path)) sample.emplace(name, tensor);
  }
  return sample;
}

/// A model's only input takes a sample's only array, whatever its name.
const Tensor* array_for(const Sample& sample, const TypedName& input, size_t input_count) {
  if (const auto found = sample.find(input.name); found != sample.end()) return &found->second;
  return sample.size() == 1 && input_count == 1 ? &sample.begin()->second : nullptr;
}

/// How many cases the arrays stack along a first axis that the model has no room for; else 1.
int64_t stacked_cases(const Sample& sample, const std::vector<TypedName>& inputs) {
  int64_t cases = 0;
  bool needs_split = false;
  for (const TypedName& input : inputs) {
    const Tensor* array = array_for(sample, input, inputs.size());
    const std::optional<Shape> sizes = input.type.sizes();
    if (array == nullptr) continue;
    if (!sizes || array->rank() == 0 || (cases > 0 && array->shape()[0] != cases)) return 1;
    cases = array->shape()[0];
    needs_split = needs_split || array->rank() == std::ssize(*sizes) + 1 ||
                  (array->rank() == std::ssize(*sizes) && sizes->front() == 1);
  }
  return needs_split ? std::max<int64_t>(cases, 1) : 1;
}

void add_file(const fs::path& path, const std::vector<TypedName>& inputs, Samples& samples) {
  Sample sample = read_arrays(path);
  const int64_t cases = stacked_cases(sample, inputs);
  if (cases == 1) {
    samples.samples.push_back(std::move(sample));
    samples.names.push_back(path.filename());
    return;
  }
  std::erase_if(sample, [&](const auto& entry) {
    return entry.second.rank() == 0 || entry.second.shape()[0] != cases;
  });
  for (auto& [name, array] : sample)
    array = {array.dtype(), array.shape(), array.bytes()};  // inflated once
  for (int64_t i = 0; i < cases; ++i) {
    Sample& one = samples.samples.emplace_back();
    for (const auto& [name, array] : sample) {
      Shape shape = array.shape();
      shape[0] = 1;
      one.emplace(
          name, strided_view(array, i * (array.count() / cases), shape, row_major_strides(shape)));
    }
    samples.names.push_back(fmt::format("{}[{}]", path.filename().string(), i));
  }
}

Tensor fit_array(Tensor array, const ValueType& type) {
  if (const std::optional<Shape> sizes = type.sizes()) {
    Shape shape = array.shape();
    if (shape.size() + 1 == sizes->size()) shape.insert(shape.begin(), 1);
    if (shape.size() == sizes->size() + 1 && shape[0] == 1) shape.erase(shape.begin());
    if (!std::ranges::equal(shape, *sizes, [](int64_t given, int64_t wanted) {
          return wanted < 0 || given == wanted;
        })) {
      std::vector<std::string> wanted;
      for (const int64_t size : *sizes) wanted.push_back(size < 0 ? "?" : fmt::to_string(size));
      fail("has the shape {}, but the model takes [{}]", shape_text(array.shape()),
           fmt::join(wanted, ", "));
    }
    array = array.reshaped(shape);
  }
  if (!type.dtype) return array;
  if (is_float(array.dtype()) && !is_float(*type.dtype))
    for (const float value : to_floats(array))
      if (value != std::trunc(value)) fail("holds {}, but the model takes {}", value, *type.dtype);
  return cast(array, *type.dtype);
}

}  // namespace

Samples read_samples(const fs::path& given, const std::vector<TypedName>& inputs) {
  const fs::path path = named_path(given);
  Samples samples{.origin = path};
  if (!fs::is_directory(path)) {
    add_file(path, inputs, samples);
    return samples;
  }
  std::vector<fs::path> files = folder_entries(path);
  std::erase_if(files, [](const fs::path& file) {
    return extension_of(file) != ".npz" && extension_of(file) != ".npy";
  });
  std::ranges::sort(files, {},
                    [](const fs::path& file) { return natural_key(file.filename().native()); });
  if (files.empty()) fail("{}: holds no .npz files", path.string());
  for (const fs::path& file : files) add_file(file, inputs, samples);
  return samples;
}

Sample fit_sample(const Sample& sample, const std::vector<TypedName>& inputs) {
  Sample fitted;
  for (const TypedName& input : inputs) {
    const Tensor* array = array_for(sample, input, inputs.size());
    if (array == nullptr) {
      std::vector<std::string> names;
      for (const auto& [name, tensor] : sample) names.push_back(name);
      fail("has no array for the input \"{}\"; it has {}", input.name,
           names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
    }
    fitted.emplace(input.name, in_context(fmt::format("input \"{}\"", input.name),
                                          [&] { return fit_array(*array, input.type); }));
  }
  return fitted;
}

Carry::Carry(const std::vector<std::string>& rules, const Runner& runner) {
  for (const std::string& rule : rules) {
    const size_t equals = rule.find('=');
    if (equals == std::string::npos)
      fail("--carry {}: write it as OUTPUT_PREFIX=INPUT_PREFIX, such as out_state_=state_", rule);
    const size_t before = input_of_.size();
    for (const std::string& output : runner.outputs) {
      if (!output.starts_with(rule.substr(0, equals))) continue;
      const auto input = std::ranges::find(
          runner.inputs, rule.substr(equals + 1) + output.substr(equals), &TypedName::name);
      if (input != runner.inputs.end()) input_of_[output] = *input;
    }
    if (input_of_.size() == before) fail("--carry {} pairs no output with an input", rule);
  }
}

Sample Carry::feed(Sample sample) const {
  for (const auto& [output, input] : input_of_) {
    if (const auto state = states_.find(output); state != states_.end()) {
      sample[input.name] = state->second;
    } else if (!sample.contains(input.name) && input.type.dims && input.type.dtype) {
      // Of the open sizes, the first is taken for a batch and the others for a cache's length.
      Shape shape = input.type.sizes().value_or(Shape{});
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] < 0) shape[axis] = axis == 0 && shape.size() > 1 ? 1 : 0;
      sample[input.name] = {
          *input.type.dtype, shape,
          Bytes::owning(std::vector<uint8_t>(bytes_for(*input.type.dtype, element_count(shape))))};
    }
  }
  return sample;
}

void Carry::remember(const Sample& outputs) {
  for (const auto& [output, input] : input_of_) states_[output] = outputs.at(output);
}

void run_samples(Runner& runner, const Samples& samples,
                 const std::vector<std::string>& carry_rules,
                 const std::function<void(size_t, Sample)>& deliver) {
  Carry carry(carry_rules, runner);
  const auto inputs = [&](size_t i) {
    return in_context(samples.names[i],
                      [&] { return fit_sample(carry.feed(samples.samples[i]), runner.inputs); });
  };
  if (carry.empty()) return runner.run_all(samples.samples.size(), inputs, deliver);
  for (size_t i = 0; i < samples.samples.size(); ++i) {
    Sample outputs = runner.run(inputs(i));
    carry.remember(outputs);
    deliver(i, std::move(outputs));
  }
}

}  // namespace snugfit
