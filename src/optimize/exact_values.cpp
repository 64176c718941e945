#include "optimize/exact_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <vector>

namespace snugfit {
namespace {

/// Calls `accept(index, value)` in order until it returns false.
template <typename Accept>
bool all_values(const FloatReader& values, int64_t count, const Accept& accept) {
  constexpr int64_t kStep = 256;
  std::vector<float> scratch;
  for (int64_t at = 0; at < count;)
    for (const float value : values.read(at, std::min(kStep, count - at), scratch))
      if (!accept(at++, value)) return false;
  return true;
}

bool is_mask(const FloatReader& values, int64_t count) {
  constexpr float kMasked = -9984;  // -1e4 as bf16 has it
  bool ones = false;
  bool masked = false;
  return all_values(values, count,
                    [&](int64_t, float value) {
                      ones = ones || value == 1;
                      masked = masked || value <= kMasked;
                      return value == 0 || value == 1 || value <= kMasked;
                    }) &&
         ones != masked;
}

/// Non-negative, mostly zero, and with one unbroken band in each row or in each column.
bool is_filter_bank(const FloatReader& values, int64_t rows, int64_t columns) {
  int64_t nonzero = 0;
  bool banded_rows = true;
  bool banded_columns = true;
  int64_t last = -1;
  std::vector<int64_t> last_row(columns, -1);
  const bool banded = all_values(values, rows * columns, [&](int64_t index, float value) {
    if (value == 0) return true;
    ++nonzero;
    const int64_t row = index / columns;
    int64_t& above = last_row[index % columns];
    banded_rows = banded_rows && (last < row * columns || last == index - 1);
    banded_columns = banded_columns && (above < 0 || above == row - 1);
    last = index;
    above = row;
    return value > 0 && (banded_rows || banded_columns);
  });
  return banded && nonzero > 0 && 2 * nonzero < rows * columns;
}

/// In Sylvester's order, as models use them to rotate activations.
bool is_hadamard_matrix(const FloatReader& values, int64_t rows, int64_t columns) {
  const float entry = values.at(0);
  return rows == columns && rows >= 16 && entry != 0 &&
         all_values(values, rows * columns, [&](int64_t index, float value) {
           const auto shared_bits = static_cast<uint64_t>(index / columns & index % columns);
           return value == (std::popcount(shared_bits) % 2 == 0 ? entry : -entry);
         });
}

/// A sinusoid obeys x[t-1] + x[t+1] = c x[t]. Returns c if nearly all of the line does, which
/// leaves room for the seam between stacked cosines and sines.
std::optional<float> recurrence_of(const std::vector<float>& line, size_t step) {
  std::vector<float> ratios;
  for (size_t t = step; t + step < line.size(); ++t)
    if (line[t] != 0) ratios.push_back((line[t - step] + line[t + step]) / line[t]);
  if (ratios.size() < 3) return std::nullopt;
  const auto median = ratios.begin() + std::ssize(ratios) / 2;
  std::ranges::nth_element(ratios, median);
  if (!(std::abs(*median) <= 2.05F)) return std::nullopt;
  int tried = 0;
  int missed = 0;
  for (size_t t = step; t + step < line.size(); ++t) {
    const float size = std::abs(line[t - step]) + 2 * std::abs(line[t]) + std::abs(line[t + step]);
    if (size == 0) continue;
    ++tried;
    constexpr float kTolerance = 0.012F;  // what rounding to bf16 can do
    if (std::abs(line[t - step] + line[t + step] - *median * line[t]) > kTolerance * size) ++missed;
  }
  return 7 * missed <= tried ? std::optional(*median) : std::nullopt;
}

struct Lines {
  int64_t count, spacing, length, stride;
};

/// Whatever its window, a DFT matrix is a pure sinusoid along its frequency axis, as a position
/// table is along its positions. Each line has its own frequency, unlike those of a ramp.
bool are_sinusoids(const FloatReader& values, Lines lines) {
  if (lines.length < 8 || lines.count < 4) return false;
  const int64_t sampled = std::min<int64_t>(lines.count, 24);
  std::vector<float> line(std::min<int64_t>(lines.length, 96));
  std::vector<float> found;
  int64_t failed = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    const int64_t start = i * lines.count / sampled * lines.spacing;
    for (int64_t t = 0; t < std::ssize(line); ++t) line[t] = values.at(start + t * lines.stride);
    if (std::ranges::count(line, 0.0F) == std::ssize(line)) continue;  // outside the window
    std::optional<float> recurrence = recurrence_of(line, 1);
    if (!recurrence) recurrence = recurrence_of(line, 2);  // cosines and sines in turn
    if (recurrence)
      found.push_back(*recurrence);
    else if (4 * ++failed > sampled)
      return false;
  }
  return std::ssize(found) >= std::max<int64_t>(4, 3 * failed) &&
         std::ranges::max(found) - std::ranges::min(found) > 0.1F;
}

}  // namespace

std::string_view recognize_exact_values(const FloatReader& values, const Shape& shape) {
  const int64_t count = element_count(shape);
  if (is_mask(values, count)) return "a mask";
  const auto last =
      std::find_if(shape.rbegin(), shape.rend(), [](int64_t size) { return size > 1; });
  if (last == shape.rend() || *last == count) return {};
  const int64_t columns = *last;
  const int64_t rows = count / columns;
  if (is_filter_bank(values, rows, columns)) return "a filter bank";
  if (is_hadamard_matrix(values, rows, columns)) return "a Hadamard matrix";
  if (are_sinusoids(values, {columns, 1, rows, columns}) ||
      are_sinusoids(values, {rows, columns, columns, 1}))
    return "a DFT matrix or position table";
  return {};
}

}  // namespace snugfit
