#pragma once

#include "model/format.h"

namespace snugfit::coreml {

Format format();

}  // namespace snugfit::coreml
