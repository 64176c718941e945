#include "verify/samples.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/strided.h"
#include "base/text.h"
#include "formats/numpy/numpy.h"
#include "verify/audio.h"
#include "verify/divergence.h"

namespace snugfit {
namespace {

std::vector<fs::path> sample_files(const fs::path& given) {
  const fs::path path = named_path(given);
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files = folder_entries(path);
  std::erase_if(files, [](const fs::path& file) {
    return extension_of(file) != ".npz" && extension_of(file) != ".npy" && !is_audio_file(file);
  });
  std::ranges::sort(files, {},
                    [](const fs::path& file) { return natural_key(file.filename().native()); });
  if (files.empty()) fail("{}: holds no .npz, .wav, .flac or .mp3 files", path.string());
  return files;
}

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

struct Stack {
  int64_t cases = 1;
  bool needs_split = false;  ///< the model has no room for them
};

/// What the arrays stack along their first axis.
Stack stacked_cases(const Sample& sample, const std::vector<TypedName>& inputs) {
  int64_t cases = 0;
  bool needs_split = false;
  bool is_batch = true;
  for (const TypedName& input : inputs) {
    const Tensor* array = array_for(sample, input, inputs.size());
    const std::optional<Shape> sizes = input.type.sizes();
    if (array == nullptr) continue;
    if (!sizes || array->rank() == 0 || (cases > 0 && array->shape()[0] != cases)) return {};
    is_batch =
        is_batch && sizes->size() > 1 && array->rank() == std::ssize(*sizes) && sizes->front() < 0;
    cases = array->shape()[0];
    needs_split = needs_split || array->rank() == std::ssize(*sizes) + 1 ||
                  (array->rank() == std::ssize(*sizes) && sizes->front() == 1);
  }
  return {needs_split || is_batch ? std::max<int64_t>(cases, 1) : 1, needs_split};
}

void add_file(const fs::path& path, const std::vector<TypedName>& inputs, bool splits_batch,
              Samples& samples) {
  Sample sample = read_arrays(path);
  const auto [cases, needs_split] = stacked_cases(sample, inputs);
  constexpr int64_t kPiecesOfABatch = 32;
  const int64_t step = needs_split ? 1 : splits_batch ? divide_up(cases, kPiecesOfABatch) : cases;
  if (step == cases) {
    samples.samples.push_back(std::move(sample));
    samples.names.push_back(path.filename());
    return;
  }
  std::erase_if(sample, [cases = cases](const auto& entry) {
    return entry.second.rank() == 0 || entry.second.shape()[0] != cases;
  });
  for (auto& [name, array] : sample)
    array = {array.dtype(), array.shape(), array.bytes()};  // inflated once
  for (int64_t i = 0; i < cases; i += step) {
    Sample& one = samples.samples.emplace_back();
    for (const auto& [name, array] : sample) {
      Shape shape = array.shape();
      shape[0] = std::min(step, cases - i);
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

Samples read_samples(const fs::path& given, const std::vector<TypedName>& inputs,
                     const fs::path& model, bool splits_batches) {
  Samples samples{.origin = named_path(given)};
  const std::vector<fs::path> files = sample_files(given);
  const AudioSettings settings = std::ranges::any_of(files, is_audio_file) && !model.empty()
                                     ? AudioSettings::beside(model)
                                     : AudioSettings();
  for (const fs::path& file : files) {
    throw_if_interrupted();
    if (is_audio_file(file))
      in_context(file.native(), [&] { add_audio_samples(file, inputs, settings, samples); });
    else
      add_file(file, inputs, splits_batches && files.size() == 1, samples);
  }
  return samples;
}

std::vector<std::string> array_names(const fs::path& path) {
  const fs::path first = sample_files(path).front();
  std::vector<std::string> names;
  if (!is_audio_file(first))
    for (const auto& [name, array] : read_arrays(first)) names.push_back(name);
  return names;
}

std::map<std::string, std::string> pair_names(const std::vector<std::string>& wanted,
                                              const std::vector<std::string>& offered) {
  std::map<std::string, std::string> by_identifier;
  for (const std::string& name : offered) by_identifier.emplace(as_identifier(name), name);
  std::map<std::string, std::string> pairs;
  for (const std::string& name : wanted) {
    if (std::ranges::count(offered, name) > 0)
      pairs[name] = name;
    else if (const auto found = by_identifier.find(as_identifier(name));
             found != by_identifier.end())
      pairs[name] = found->second;
  }
  if (pairs.empty() && wanted.size() == 1 && offered.size() == 1) pairs[wanted[0]] = offered[0];
  return pairs;
}

std::vector<std::string> names_of(const std::vector<TypedName>& inputs) {
  std::vector<std::string> names;
  for (const TypedName& input : inputs) names.push_back(input.name);
  return names;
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
