#pragma once

#include "formats/mnn/lower.h"
#include "model/writer.h"

namespace snugfit::mnn {

/// One file or, if it would pass the 2 GiB of a FlatBuffer, that and "FILE.weight".
Draft lay_out_file(const Lowered& model, const std::vector<Assignment>& assignments,
                   const std::string& biz_code);

}  // namespace snugfit::mnn
