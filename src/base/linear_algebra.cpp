#include "base/linear_algebra.h"

#include <blis/blis.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.h"

namespace snugfit {
namespace {

/// b = L⁻¹ b, or L⁻ᵀ b.
void solve_triangle(Block lower, bool transposed, Block b) {
  const float one = 1;
  bli_strsm(BLIS_LEFT, BLIS_LOWER, transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE,
            BLIS_NONUNIT_DIAG, b.rows, b.columns, &one, lower.data, lower.row_stride,
            lower.column_stride, b.data, b.row_stride, b.column_stride);
}

bool factor_small(Block a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double sum = a(i, j);
      for (int64_t k = 0; k < j; ++k) sum -= double{a(i, k)} * a(j, k);
      if (i == j && !(sum > 0 && std::isfinite(sum))) return false;
      a(i, j) = static_cast<float>(i == j ? std::sqrt(sum) : sum / a(j, j));
    }
  }
  return true;
}

}  // namespace

void multiply(Block a, Block b, Block c, float factor, float keep) {
  // BLIS does not pack the operands of a narrow product, and a long one then misses every cache.
  rntm_t settings = BLIS_RNTM_INITIALIZER;
  bli_rntm_set_l3_sup(a.columns < 512, &settings);
  bli_sgemm_ex(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, c.rows, c.columns, a.columns, &factor, a.data,
               a.row_stride, a.column_stride, b.data, b.row_stride, b.column_stride, &keep, c.data,
               c.row_stride, c.column_stride, nullptr, &settings);
}

void add_products(Block a, Block b, Block c, bool lower, float factor) {
  constexpr int64_t kBand = 192;
  const int64_t bands = (c.rows + kBand - 1) / kBand;
  parallel_for(bands, [&](int64_t index) {
    const int64_t begin = (bands - 1 - index) * kBand;  // the longest first
    const int64_t end = std::min(c.rows, begin + kBand);
    const int64_t width = lower ? end : c.columns;
    multiply(a.transposed().row_range(begin, end), b.column_range(0, width),
             c.row_range(begin, end).column_range(0, width), factor, 1);
  });
}

bool factor_cholesky(Block matrix) {
  constexpr int64_t kPanel = 128;
  for (int64_t begin = 0; begin < matrix.rows; begin += kPanel) {
    const int64_t end = std::min(matrix.rows, begin + kPanel);
    const Block corner = matrix.row_range(begin, end).column_range(begin, end);
    if (!factor_small(corner)) return false;
    if (end == matrix.rows) break;
    const Block below = matrix.row_range(end, matrix.rows);
    const Block panel = below.column_range(begin, end).transposed();
    solve_triangle(corner, false, panel);
    add_products(panel, panel, below.column_range(end, matrix.rows), true, -1);
  }
  return true;
}

void solve_cholesky(Block factor, Block b) {
  solve_triangle(factor, false, b);
  solve_triangle(factor, true, b);
}

}  // namespace snugfit
