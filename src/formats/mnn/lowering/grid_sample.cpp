#include <array>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// One of the two pixels around each point, along one axis.
struct Neighbour {
  Value index;   ///< within the image
  Value weight;  ///< 0 if the pixel itself is outside
};

/// `coordinates` run from -1 to 1 across `size` pixels.
std::array<Neighbour, 2> neighbours(const Site& site, Value coordinates, Value size) {
  const Value last = as_float(size - 1);
  const Value extent = site.flag("align_corners") ? last : as_float(size);
  const Value unbounded = coordinates * (extent * 0.5) + last * 0.5;
  const Value place = site.text("padding_mode", "zeros") == "border"
                          ? clamp(unbounded, 0, last)
                          : clamp(unbounded, -1, as_float(size));
  const Value below = unary(Unary::Floor, place);
  const auto neighbour = [&](Value index, Value weight) {
    const Value inside = clamp(index, 0, size - 1);
    return Neighbour{inside, select(equals(inside, index), weight, 0)};
  };
  const Value fraction = place - below;
  return {neighbour(as_integer(below), 1 - fraction), neighbour(as_integer(below) + 1, fraction)};
}

}  // namespace

// MNN's own GridSample is wrong in fp16, so the four pixels around each point are gathered.
void lower_grid_sample(const Site& site) {
  if (!site.text("mode", "linear").ends_with("linear") ||
      site.text("padding_mode", "zeros") == "reflection" || site.rank(1) != 4)
    fail("only linear sampling of images, with zero or border padding, is supported");
  const Value x = site.in(0);
  const Value grid = site.in(1);
  const Value height = site.size(0, 2);
  const Value width = site.size(0, 3);
  const auto columns = neighbours(site, slice(grid, 3, 0, 1), width);
  const auto rows = neighbours(site, slice(grid, 3, 1, 2), height);
  const Value image = permute(x, {0, 2, 3, 1});
  const Value pixels =
      reshape_exactly(image, concat({product(sizes_of(image, 0, 3)), sizes_of(x, 1, 2)}));
  const Value first_rows = along(range(0, site.size(0, 0)), 0, 4) * height;
  Value sum;
  for (const Neighbour& row : rows) {
    const Value row_starts = exactly(Reduction::Prod, first_rows + row.index, width);
    for (const Neighbour& column : columns) {
      const Value values = gather(pixels, squeeze(row_starts + column.index, {3}), 0);
      const Value term = values * (row.weight * column.weight);
      sum = sum ? sum + term : term;
    }
  }
  site.out(permute(sum, {0, 3, 1, 2}));
}

}  // namespace snugfit::mnn
