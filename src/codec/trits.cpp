#include "codec/trits.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "base/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/trits.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace snugfit::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Writes each value plus `bias`, if there is somewhere to write, and returns the largest.
uint8_t largest_biased(ByteSpan values, uint8_t bias, uint8_t* out) {
  const hn::ScalableTag<uint8_t> d;
  const size_t lanes = hn::Lanes(d);
  auto largest = hn::Zero(d);
  size_t i = 0;
  for (; i + lanes <= values.size(); i += lanes) {
    const auto biased = hn::Add(hn::LoadU(d, values.data() + i), hn::Set(d, bias));
    largest = hn::Max(largest, biased);
    if (out != nullptr) hn::StoreU(biased, d, out + i);
  }
  uint8_t result = hn::ReduceMax(d, largest);
  for (; i < values.size(); ++i) {
    const auto biased = static_cast<uint8_t>(values[i] + bias);
    result = std::max(result, biased);
    if (out != nullptr) out[i] = biased;
  }
  return result;
}

}  // namespace snugfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugfit {
namespace {

HWY_EXPORT(largest_biased);

constexpr int64_t kBytesPerTask = kElementsPerTask * 2;
constexpr int64_t kBytesPerRun = 1024;
constexpr int kByteValues = 243;

constexpr uint8_t bias_of(TritForm form) { return form == TritForm::Signed ? 1 : 0; }

constexpr std::array<uint64_t, 256> digit_table(TritForm form) {
  std::array<uint64_t, 256> table{};
  for (int byte = 0; byte < kByteValues; ++byte)
    for (int i = 0, rest = byte; i < 5; ++i, rest /= 3)
      table[byte] |= uint64_t{static_cast<uint8_t>(rest % 3 - bias_of(form))} << (8 * i);
  return table;
}

void pack_run(ByteSpan trits, int64_t position, TritForm form, uint8_t* out) {
  std::array<uint8_t, 5 * kBytesPerRun + 8> digits;
  if (HWY_DYNAMIC_DISPATCH(largest_biased)(trits, bias_of(form), digits.data()) > 2) {
    const auto bad = std::ranges::find_if(digits, [](uint8_t d) { return d > 2; }) - digits.begin();
    fail("the value {} at index {} is not a trit", int{static_cast<int8_t>(trits[bad])},
         position + bad);
  }
  std::fill_n(digits.begin() + trits.size(), 8, 1);
  // One multiplication gathers d0 + 3 d1 + 9 d2 + 27 d3 + 81 d4 in the fifth byte. No sum below it
  // exceeds 242, so nothing carries.
  constexpr uint64_t kPowersOfThree = 0x01'03'09'1B'51;
  const int64_t count = packed_trit_bytes(std::ssize(trits));
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i)
    out[i] = static_cast<uint8_t>(load_unaligned<uint64_t>(&digits[5 * i]) * kPowersOfThree >> 32);
}

void check_size(ByteSpan packed, int64_t count) {
  if (count < 0 || std::ssize(packed) != packed_trit_bytes(count))
    fail("{} trits take {} bytes, but there are {}", count, packed_trit_bytes(count),
         packed.size());
}

void check_bytes(ByteSpan packed, int64_t begin, int64_t end) {
  const ByteSpan run = packed.subspan(begin, end - begin);
  if (HWY_DYNAMIC_DISPATCH(largest_biased)(run, 0, nullptr) < kByteValues) return;
  const auto bad = std::ranges::find_if(run, [](uint8_t byte) { return byte >= kByteValues; });
  fail("byte {} of the packed trits is {}, but five trits reach only 242",
       begin + (bad - run.begin()), *bad);
}

}  // namespace

Bytes pack_trits(ByteSpan trits, TritForm form) {
  const Buffer out(packed_trit_bytes(std::ssize(trits)));
  parallel_ranges(std::ssize(trits), 5 * kBytesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; at += 5 * kBytesPerRun)
      pack_run(trits.subspan(at, std::min(5 * kBytesPerRun, end - at)), at, form,
               out.data() + at / 5);
  });
  return out.share();
}

void check_packed_trits(ByteSpan packed, int64_t count) {
  check_size(packed, count);
  check_bytes(packed, 0, std::ssize(packed));
}

Bytes unpack_trits(ByteSpan packed, int64_t count, TritForm form) {
  static constexpr std::array kTables{digit_table(TritForm::Code), digit_table(TritForm::Signed)};
  check_size(packed, count);
  const Buffer out(5 * packed.size());
  parallel_ranges(std::ssize(packed), kBytesPerTask, [&](int64_t begin, int64_t end) {
    check_bytes(packed, begin, end);
    const uint64_t* table = kTables[bias_of(form)].data();
    const uint8_t* from = packed.data();
    uint8_t* to = out.data();
    // Each store spills three bytes that the next one overwrites; the last must not spill.
#pragma GCC unroll 8
    for (int64_t i = begin; i < end - 1; ++i) std::memcpy(to + 5 * i, &table[from[i]], 8);
    std::memcpy(to + 5 * (end - 1), &table[from[end - 1]], 5);
  });
  return out.share().slice(0, count);
}

std::optional<float> ternary_magnitude(const Matrix& matrix) {
  Matrix::Scratch scratch;
  float magnitude = 0;
  const int64_t rows = matrix.layout().rows();
  for (int64_t row = 0; row < rows; row += matrix.rows_per_run()) {
    const auto values = matrix.rows(row, std::min(matrix.rows_per_run(), rows - row), scratch);
    if (magnitude == 0) magnitude = peak_of(values);
    int others = 0;
    for (const float value : values)
      others |= static_cast<int>(value != 0) & static_cast<int>(std::abs(value) != magnitude);
    if (others != 0) return std::nullopt;
  }
  return magnitude;
}

}  // namespace snugfit
#endif
