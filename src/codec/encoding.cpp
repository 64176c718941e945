#include "codec/encoding.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "codec/codecs.h"

namespace snugfit {
namespace {

/// The divisor of `total` nearest to `wanted` by ratio, and at least half of it.
std::optional<int64_t> nearest_divisor(int64_t total, int64_t wanted,
                                       const std::function<bool(int64_t)>& allowed) {
  const auto distance = [&](int64_t size) {
    return static_cast<double>(std::max(size, wanted)) /
           static_cast<double>(std::min(size, wanted));
  };
  std::optional<int64_t> best;
  for (int64_t factor = 1; factor * factor <= total; ++factor) {
    if (total % factor != 0) continue;
    for (const int64_t size : {total / factor, factor})
      if (2 * size >= wanted && (!allowed || allowed(size)) &&
          (!best || distance(size) < distance(*best) ||
           (distance(size) == distance(*best) && size > *best)))
        best = size;
  }
  return best;
}

}  // namespace

int64_t Encoding::scale_rows() const {
  return scheme.is_float() ? 0 : codec_of(scheme).table_sizes(*this).scale_rows;
}

int64_t Encoding::scale_columns() const {
  return scheme.grouping == Grouping::Block ? layout.inputs() / scheme.group_size : 1;
}

int64_t Encoding::palette_count() const {
  return scheme.is_float() ? 0 : codec_of(scheme).table_sizes(*this).palettes;
}

ErrorSums& ErrorSums::operator+=(const ErrorSums& other) {
  squared_error += other.squared_error;
  squared_signal += other.squared_signal;
  return *this;
}

double ErrorSums::relative() const {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_signal);
}

Tensor Encoded::code_tensor() const {
  const Layout& layout = encoding.layout;
  return layout.to_storage_order({DType::UInt8, {layout.count()}, codes}, layout.shape());
}

Tensor Encoded::scale_tensor() const {
  const Tensor table = float_tensor(encoding.table_type, {std::ssize(scales)}, scales);
  return encoding.layout.to_storage_order(table, encoding.scale_shape());
}

Tensor Encoded::zero_tensor() const {
  const Tensor table = Tensor::of(DType::UInt8, {std::ssize(zeros)}, zeros);
  return encoding.layout.to_storage_order(table, encoding.scale_shape());
}

Scheme fit_groups(Scheme scheme, const Layout& layout,
                  const std::function<bool(int64_t)>& allowed) {
  if (!scheme.has_group_size()) return scheme;
  const bool blocks = scheme.grouping == Grouping::Block;
  const int64_t total = blocks ? layout.inputs() : layout.rows();
  if (const auto size = nearest_divisor(total, scheme.group_size, allowed);
      size && (*size < total || *size == scheme.group_size)) {
    scheme.group_size = *size;
  } else {
    scheme.grouping = scheme.has_palettes() ? Grouping::Tensor : Grouping::Channel;
    if (scheme.has_palettes() && blocks) scheme.channel_scales = true;
    scheme.group_size = 0;
  }
  return scheme;
}

}  // namespace snugfit
