#include "codec/row_sample.h"

#include <algorithm>

#include "base/derivation.h"
#include "codec/weight_codes.h"

namespace snugfit {

RowSample::RowSample(const Tensor& weight, const Layout& layout, int64_t count) {
  count = std::min(count, layout.rows());
  // The odd offsets keep the rows from all falling on one place of an attention's heads.
  for (int64_t i = 0; i < count; ++i)
    rows.push_back(i * layout.rows() / count + i * 7 % (layout.rows() / count));
  const Tensor whole = weight.reshaped(layout.shape());
  const Tensor lazy = count < layout.rows() ? picked(whole, layout.out_axis(), rows) : whole;
  values =
      with_codes({lazy.dtype(), lazy.shape(), lazy.bytes()}, [lazy] { return codes_of(lazy); });
}

Encoding RowSample::encoding_like(Encoding encoding) const {
  const Layout& layout = encoding.layout;
  encoding.layout = Layout(values.shape(), layout.out_axis(), layout.in_axis());
  encoding.scheme = fit_groups(encoding.scheme, encoding.layout);
  return encoding;
}

}  // namespace snugfit
