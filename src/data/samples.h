#pragma once

#include <string>
#include <vector>

#include "engine/runner.h"
#include "engine/spool.h"
#include "model/port_names.h"

namespace snugfit {

/// The audio file that a sample was cut from.
struct Recording {
  fs::path file;
  int64_t pieces = 1;
};

/// Inputs for a model, as they were given. Their tensors are lazy.
struct Samples {
  std::vector<Sample> samples;
  std::vector<std::string> names;  ///< for reports: a file's name, or the sizes that were made up
  std::string origin;
  bool synthetic = false;
  bool are_clips = false;  ///< of speech, for a recognizer; see data/clips.h
  Spool spool;
  std::map<std::string, Recording> recordings;  ///< by the name of each sample of audio
};

/// Whether a folder of samples gives this file, by its extension.
bool is_sample_file(const fs::path& path);
/// The file itself, or a folder's samples in the order of their names, without `ignored`.
std::vector<fs::path> sample_files(const fs::path& given, const fs::path& ignored = {});
/// The arrays of an .npy or an .npz.
Sample read_arrays(const fs::path& path, const std::vector<std::string>& needed = {});

/// An .npz, an .npy or a recording, or a folder of them in the order of their names. Arrays that
/// stack many cases for a model that takes one at a time become as many samples; with
/// `splits_batches`, so does a lone file's batch. Files beside `model` say what audio it takes.
/// `ignored` is a file of the folder that is no sample.
Samples read_samples(const fs::path& path, const std::vector<TypedName>& inputs,
                     const fs::path& model = {}, bool splits_batches = false,
                     const fs::path& ignored = {});
/// Of the first sample, as it was saved. None for audio.
std::vector<std::string> array_names(const fs::path& path);

/// The array that a sample has for an input, or null. A model's only input takes a sample's only
/// array, whatever its name.
const Tensor* array_for(const Sample& sample, const TypedName& input,
                        const std::vector<TypedName>& inputs);
/// Gives each input its array or else its default, in the input's type and with its batch axis.
/// Throws, naming the input, if one is missing or cannot fit.
Sample fit_sample(const Sample& sample, const std::vector<TypedName>& inputs);

}  // namespace snugfit
