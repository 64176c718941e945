#pragma once

#include <map>
#include <string>

#include "formats/mnn/flatbuffer.h"

/// MNN keeps a model's metadata as a FlatBuffer of its own, inside the net's ExtraInfo table.
namespace snugfit::mnn {

using Metadata = std::map<std::string, std::string>;

void add_metadata(const Metadata& metadata, Table& extra_info);
Metadata read_metadata(const TableView& extra_info);

}  // namespace snugfit::mnn
