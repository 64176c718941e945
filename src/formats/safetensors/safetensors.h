#pragma once

#include "model/format.h"

namespace snugfit::safetensors {

Format format();

}  // namespace snugfit::safetensors
