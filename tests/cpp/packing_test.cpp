#include "base/bit_packing.h"
#include "codec/trits.h"
#include "support.h"

namespace snugfit::test {
namespace {

std::vector<uint8_t> to_vector(const Bytes& bytes) {
  return {bytes.span().begin(), bytes.span().end()};
}

std::vector<uint8_t> codes_below(int levels) {
  return *rc::gen::container<std::vector<uint8_t>>(
      rc::gen::cast<uint8_t>(rc::gen::resize(100, rc::gen::inRange(0, levels))));
}

TEST(BitPacking, MatchesABitByBitPacker) {
  check_property(
      [] {
        const int bits = *rc::gen::inRange(1, 9);
        const auto flip = static_cast<uint8_t>(*rc::gen::element(0, 1 << (bits - 1)));
        const std::vector<uint8_t> codes = codes_below(1 << bits);
        std::vector<uint8_t> expected(packed_size(std::ssize(codes), bits));
        for (size_t bit = 0; bit < codes.size() * bits; ++bit)
          expected[bit / 8] |= ((codes[bit / bits] ^ flip) >> bit % bits & 1) << bit % 8;
        const Bytes packed = pack_bits(Bytes::owning(codes), bits, flip);
        RC_ASSERT(to_vector(packed) == expected);
        RC_ASSERT(to_vector(unpack_bits(packed, std::ssize(codes), bits, flip)) == codes);
      },
      500);
}

TEST(Trits, AreBaseThreeDigitsPaddedWithZeroTrits) {
  check_property([] {
    const std::vector<uint8_t> codes = codes_below(3);
    std::vector<uint8_t> expected(packed_trit_bytes(std::ssize(codes)));
    for (size_t i = 5 * expected.size(); i-- > 0;)
      expected[i / 5] = 3 * expected[i / 5] + (i < codes.size() ? codes[i] : 1);
    RC_ASSERT(to_vector(pack_trits(codes, TritForm::Code)) == expected);
    RC_ASSERT(to_vector(unpack_trits(expected, std::ssize(codes), TritForm::Code)) == codes);
  });
}

TEST(Trits, RefusesWhatIsNoTrit) {
  EXPECT_THROW(pack_trits(std::vector<uint8_t>{0, 2}, TritForm::Signed), Error);
  EXPECT_THROW(unpack_trits(std::vector<uint8_t>{243}, 5, TritForm::Signed), Error);
  EXPECT_THROW(unpack_trits(std::vector<uint8_t>{1}, 6, TritForm::Signed), Error);
}

}  // namespace
}  // namespace snugfit::test
