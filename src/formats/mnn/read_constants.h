#pragma once

#include "formats/mnn/flatbuffer.h"
#include "model/model.h"

namespace snugfit::mnn {

/// Adds the net's float constants to the model, and its weight file if it has one. Throws if any
/// weight is cut short, which MNN itself does not notice.
void read_constants(const TableView& net, const fs::path& path, bool is_ours, Model& model);

}  // namespace snugfit::mnn
