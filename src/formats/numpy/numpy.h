#pragma once

#include "model/format.h"

namespace snugfit::numpy {

Format npz_format();
Format npy_format();

/// The arrays of an .npz as they are, in its order.
std::vector<NamedTensor> read_npz(const fs::path& path);

}  // namespace snugfit::numpy
