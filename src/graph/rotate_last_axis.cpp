#include "graph/rotate_last_axis.h"

#include "codec/rotation.h"

namespace snugfit {

std::string rotate_last_axis(const std::string& value, const std::string& matrix,
                             GraphBuilder& builder) {
  const std::string shape = builder.add("Shape", {value});
  const auto rotated_in = [&](const std::string& blocks) {
    return builder.add("MatMul", {builder.add("Reshape", {value, blocks}), matrix});
  };
  if (builder.graph().opset() >= 14)
    return builder.add("Reshape", {rotated_in(builder.integers({-1, kRotationBlock})), shape},
                       {{"allowzero", int64_t{1}}});
  // An older Reshape copies a size of 0 from its input, so the leading axes must keep their places.
  const auto sizes = [&](int64_t begin, int64_t end) {
    return builder.add("Slice", {shape, builder.integers({begin}), builder.integers({end})});
  };
  const std::string block = builder.integers({kRotationBlock});
  const std::string count = builder.add("Div", {sizes(-1, INT32_MAX), block});
  const std::string blocks =
      builder.add("Concat", {sizes(0, -1), count, block}, {{"axis", int64_t{0}}});
  return builder.add("Reshape", {rotated_in(blocks), shape});
}

}  // namespace snugfit
