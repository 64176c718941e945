#pragma once

#include <cstdint>
#include <vector>

/// Dense fp32 algebra on BLIS. Each call uses one thread, except where it says otherwise.
namespace snugfit {

/// A view of a matrix that is held elsewhere.
struct Block {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;

  float& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  Block transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Block row_range(int64_t begin, int64_t end) const {
    return {data + begin * row_stride, end - begin, columns, row_stride, column_stride};
  }
  Block column_range(int64_t begin, int64_t end) const {
    return transposed().row_range(begin, end).transposed();
  }
};

/// A row-major matrix, at first all zeros.
class Dense {
 public:
  Dense(int64_t rows, int64_t columns) : values(rows * columns), rows_(rows), columns_(columns) {}

  /// The view does not carry constness: BLIS's inputs and outputs have one type.
  Block all() const { return {const_cast<float*>(values.data()), rows_, columns_, columns_}; }
  float* row(int64_t index) { return values.data() + index * columns_; }
  const float* row(int64_t index) const { return values.data() + index * columns_; }

  std::vector<float> values;

 private:
  int64_t rows_;
  int64_t columns_;
};

/// c = keep * c + factor * a b
void multiply(Block a, Block b, Block c, float factor = 1, float keep = 0);
/// c += factor * aᵀ b, on all threads. With `lower`, what is above c's diagonal may be left out.
void add_products(Block a, Block b, Block c, bool lower, float factor = 1);
/// Replaces the lower triangle of a symmetric matrix by L, where L Lᵀ is that matrix. False if it
/// is not positive definite. Uses all threads.
bool factor_cholesky(Block matrix);
/// Replaces b by the x for which L Lᵀ x = b.
void solve_cholesky(Block factor, Block b);

}  // namespace snugfit
