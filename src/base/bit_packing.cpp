#include "base/bit_packing.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"

namespace snugfit {
namespace {

constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kEachPair = 0x0001000100010001;
constexpr uint64_t kEachQuad = 0x0000000100000001;

constexpr uint64_t low_bits(int count) { return (uint64_t{1} << count) - 1; }

// Eight codes fill one word, and close ranks in three steps: pairs, fours, all.
template <int kBits>
uint64_t squeeze(uint64_t x) {
  const auto step = [&](uint64_t kept, int bits, int spacing) {
    x = (x & kept) | ((x >> spacing) & kept) << bits;
  };
  step(kEachPair * low_bits(kBits), kBits, 8);
  step(kEachQuad * low_bits(2 * kBits), 2 * kBits, 16);
  step(low_bits(4 * kBits), 4 * kBits, 32);
  return x;
}

template <int kBits>
uint64_t spread(uint64_t x) {
  const auto step = [&](uint64_t kept, int bits, int spacing) {
    x = (x & kept) | ((x >> bits) & kept) << spacing;
  };
  step(low_bits(4 * kBits), 4 * kBits, 32);
  step(kEachQuad * low_bits(2 * kBits), 2 * kBits, 16);
  step(kEachPair * low_bits(kBits), kBits, 8);
  return x;
}

uint64_t load_bytes(const uint8_t* from, size_t size) {
  uint64_t word = 0;
  std::memcpy(&word, from, size);
  return word;
}

template <int kBits>
void pack_run(const uint8_t* codes, int64_t count, uint8_t flip, uint8_t* out) {
  const uint64_t flips = kEachByte * flip;
  for (; count >= 8; count -= 8, codes += 8, out += kBits) {
    const uint64_t word = load_bytes(codes, 8) ^ flips;
    const uint64_t packed = kBits == 8 ? word : squeeze<kBits>(word);
    std::memcpy(out, &packed, kBits);
  }
  if (count == 0) return;
  const uint64_t word = (load_bytes(codes, count) ^ flips) & low_bits(8 * static_cast<int>(count));
  const uint64_t packed = squeeze<kBits>(word);
  std::memcpy(out, &packed, packed_size(count, kBits));
}

template <int kBits>
void unpack_run(const uint8_t* packed, int64_t count, uint8_t flip, uint8_t* out) {
  const uint64_t flips = kEachByte * flip;
  for (; count * kBits >= 64; count -= 8, packed += kBits, out += 8) {
    const uint64_t word = spread<kBits>(load_bytes(packed, 8)) ^ flips;
    std::memcpy(out, &word, 8);
  }
  for (; count > 0; count -= 8, packed += kBits, out += 8) {
    const int64_t codes = std::min<int64_t>(count, 8);
    const uint64_t word = spread<kBits>(load_bytes(packed, packed_size(codes, kBits))) ^ flips;
    std::memcpy(out, &word, codes);
  }
}

// Read from its last byte, a stream of this order is one of the other, with its codes reversed.
template <int kBits>
void pack_run_high_first(const uint8_t* codes, int64_t count, uint8_t* out) {
  const auto packed = [](uint64_t word) {
    return __builtin_bswap64(squeeze<kBits>(__builtin_bswap64(word)) << (64 - 8 * kBits));
  };
  for (; count >= 8; count -= 8, codes += 8, out += kBits) {
    const uint64_t word = packed(load_bytes(codes, 8));
    std::memcpy(out, &word, kBits);
  }
  const uint64_t word = packed(load_bytes(codes, count));
  std::memcpy(out, &word, packed_size(count, kBits));
}

template <int kBits>
void unpack_run_high_first(const uint8_t* packed, int64_t count, uint8_t* out) {
  for (; count > 0; count -= 8, packed += kBits, out += 8) {
    const int64_t codes = std::min<int64_t>(count, 8);
    const uint64_t stream = __builtin_bswap64(load_bytes(packed, packed_size(codes, kBits)));
    const uint64_t word = __builtin_bswap64(spread<kBits>(stream >> (64 - 8 * kBits)));
    std::memcpy(out, &word, codes);
  }
}

template <int... kIndex>
constexpr auto high_first_kernels(std::integer_sequence<int, kIndex...> /*widths*/) {
  return std::array{
      std::pair{&pack_run_high_first<kIndex + 1>, &unpack_run_high_first<kIndex + 1>}...};
}
constexpr auto kHighFirstKernels = high_first_kernels(std::make_integer_sequence<int, 7>());

template <int... kIndex>
constexpr auto kernels(std::integer_sequence<int, kIndex...> /*widths*/) {
  return std::array{std::pair{&pack_run<kIndex + 1>, &unpack_run<kIndex + 1>}...};
}
constexpr auto kKernels = kernels(std::make_integer_sequence<int, 8>());
constexpr int64_t kCodesPerTask = 4 * kElementsPerTask;

}  // namespace

Bytes pack_bits(const Bytes& codes, int bits, uint8_t flip) {
  if (bits == 8 && flip == 0) return codes;
  const auto count = static_cast<int64_t>(codes.size());
  const Buffer out(packed_size(count, bits));
  parallel_ranges(count, kCodesPerTask, [&](int64_t begin, int64_t end) {
    kKernels.at(bits - 1).first(codes.data() + begin, end - begin, flip,
                                out.data() + begin / 8 * bits);
  });
  return out.share();
}

Bytes unpack_bits(const Bytes& packed, int64_t count, int bits, uint8_t flip) {
  expect(std::cmp_equal(packed.size(), packed_size(count, bits)), "as many bits as codes need");
  if (bits == 8 && flip == 0) return packed;
  const Buffer out(count);
  parallel_ranges(count, kCodesPerTask, [&](int64_t begin, int64_t end) {
    kKernels.at(bits - 1).second(packed.data() + begin / 8 * bits, end - begin, flip,
                                 out.data() + begin);
  });
  return out.share();
}

Bytes pack_bits_high_first(const Bytes& codes, int bits) {
  if (bits == 8) return codes;
  const auto count = static_cast<int64_t>(codes.size());
  const Buffer out(packed_size(count, bits));
  parallel_ranges(count, kCodesPerTask, [&](int64_t begin, int64_t end) {
    kHighFirstKernels.at(bits - 1).first(codes.data() + begin, end - begin,
                                         out.data() + begin / 8 * bits);
  });
  return out.share();
}

Bytes unpack_bits_high_first(const Bytes& packed, int64_t count, int bits) {
  expect(std::cmp_equal(packed.size(), packed_size(count, bits)), "as many bits as codes need");
  if (bits == 8) return packed;
  const Buffer out(count);
  parallel_ranges(count, kCodesPerTask, [&](int64_t begin, int64_t end) {
    kHighFirstKernels.at(bits - 1).second(packed.data() + begin / 8 * bits, end - begin,
                                          out.data() + begin);
  });
  return out.share();
}

}  // namespace snugfit
