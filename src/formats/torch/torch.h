#pragma once

#include "model/format.h"

namespace snugfit::torch {

Format format();
/// NeMo's tar archive of a checkpoint and its config.
Format nemo_format();

}  // namespace snugfit::torch
