#pragma once

#include "formats/mnn/builder.h"
#include "formats/mnn/coded_weight.h"

/// MNN has no op for compressed tables. Rows are gathered as they are stored and then decoded by
/// ordinary ops, so a table stays compressed in memory too.
namespace snugfit::mnn {

/// With `shares_header`, the codes are those of a convolution, and follow its header.
Value look_up_rows(Value indices, size_t constant, const CodedForm& form, bool shares_header);

/// What the Const for `Part::Levels` holds, and its size.
Bytes look_up_levels(const Encoded& encoded);
Shape look_up_levels_shape(int bits);

}  // namespace snugfit::mnn
