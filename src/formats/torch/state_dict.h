#pragma once

#include "base/mapped_file.h"
#include "model/model.h"

namespace snugfit::torch {

/// The weights in what `torch.save` wrote: a state dict, a training checkpoint that holds one, a
/// whole module, or one tensor. `key` picks among several; "." takes every tensor.
std::shared_ptr<Model> read_state_dict(const MappedFile& file, const std::string& key);

}  // namespace snugfit::torch
