#include <algorithm>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {

bool is_native_pad(const NodeView& site) {
  const std::string mode = site.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const std::optional<Shape> pads = site.integers(1);
  if (!pads || !site.is_never_negative(1) || site.has(3) || !site.holds_floats(0) ||
      (site.has(2) && !site.scalar(2)) || mode == "wrap")
    return false;
  const int64_t rank = std::ssize(*pads) / 2;
  for (int64_t axis = 0; mode != "constant" && axis < rank; ++axis) {
    const int64_t most = std::max((*pads)[axis], (*pads)[rank + axis]);
    const int64_t size = site.known_size(0, axis);
    if (most > 0 && (axis < rank - 2 || (mode == "reflect" && size >= 0 && most >= size)))
      return false;
  }
  return true;
}

Var lower_pad(Lowerer& to) {
  const Var x = to.in(0);
  const Shape pads = to_integers(*to.fixed(1));
  if (pads.size() != 2 * x.shape.size()) fail("has {} pads for {} axes", pads.size(), x.rank());
  const auto mode = to.node().get<std::string>("mode", "constant");
  const auto middle = pads.begin() + x.rank();
  return to.pad(x, {pads.begin(), middle}, {middle, pads.end()},
                mode == "edge" ? "replicate" : mode, to.view().scalar(2).value_or(0));
}

}  // namespace snugfit::coreml
