#pragma once

#include "model/format.h"

namespace snugfit::numpy {

Format npz_format();
Format npy_format();

/// The arrays of numbers in an .npz as they are, in its order. Arrays of text or objects are passed
/// over, unless they are `needed`.
std::vector<NamedTensor> read_npz(const fs::path& path,
                                  const std::vector<std::string>& needed = {});

}  // namespace snugfit::numpy
