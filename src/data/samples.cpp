#include "data/samples.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/strided.h"
#include "base/text.h"
#include "data/audio.h"
#include "formats/numpy/numpy.h"

namespace snugfit {
namespace {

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
    const Tensor* array = array_for(sample, input, inputs);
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
  Sample sample = read_arrays(path, names_of(inputs));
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

bool is_sample_file(const fs::path& path) {
  return extension_of(path) == ".npz" || extension_of(path) == ".npy" || is_audio_file(path);
}

std::vector<fs::path> sample_files(const fs::path& given, const fs::path& ignored) {
  const fs::path path = named_path(given);
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files = folder_entries(path);
  std::erase_if(files, [&](const fs::path& file) {
    return !is_sample_file(file) || (!ignored.empty() && contains_path(ignored, file));
  });
  std::ranges::sort(files, {},
                    [](const fs::path& file) { return natural_key(file.filename().native()); });
  if (files.empty()) fail("{}: holds no .npz, .wav, .flac or .mp3 files", path.string());
  return files;
}

Sample read_arrays(const fs::path& path, const std::vector<std::string>& needed) {
  Sample sample;
  if (extension_of(path) == ".npy") {
    const auto model =
        in_context(path.native(), [&] { return numpy::npy_format().read(path, {}); });
    sample.emplace(model->constants[0].name, model->constants[0].values);
  } else {
    for (const auto& [name, tensor] : numpy::read_npz(path, needed)) sample.emplace(name, tensor);
  }
  return sample;
}

Samples read_samples(const fs::path& given, const std::vector<TypedName>& inputs,
                     const fs::path& model, bool splits_batches, const fs::path& ignored) {
  Samples samples{.origin = named_path(given)};
  const std::vector<fs::path> files = sample_files(given, ignored);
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

const Tensor* array_for(const Sample& sample, const TypedName& input,
                        const std::vector<TypedName>& inputs) {
  if (const auto found = sample.find(input.name); found != sample.end()) return &found->second;
  const auto takes_lone_array = [&](const TypedName& other) {
    return !other.default_value || sample.contains(other.name);
  };
  return sample.size() == 1 && !input.default_value &&
                 std::ranges::count_if(inputs, takes_lone_array) == 1
             ? &sample.begin()->second
             : nullptr;
}

Sample fit_sample(const Sample& sample, const std::vector<TypedName>& inputs) {
  Sample fitted;
  for (const TypedName& input : inputs) {
    const Tensor* array = array_for(sample, input, inputs);
    if (array == nullptr && input.default_value) array = &*input.default_value;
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

}  // namespace snugfit
