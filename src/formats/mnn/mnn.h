#pragma once

#include "model/format.h"

namespace snugfit::mnn {

Format format();

}  // namespace snugfit::mnn
