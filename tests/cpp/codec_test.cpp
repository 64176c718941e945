#include "codec/codec.h"

#define XXH_INLINE_ALL
#include <hwy/targets.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/floats.h"
#include "base/parallel.h"
#include "base/strided.h"
#include "support.h"

namespace snugfit::test {
namespace {

const std::vector<std::string> kSchemes{"int8",
                                        "int8-asym",
                                        "int8-tensor",
                                        "int8-b16",
                                        "int7",
                                        "int6-asym",
                                        "int5-channel",
                                        "int4",
                                        "int4-asym",
                                        "int4-tensor-asym",
                                        "int3-b8",
                                        "int2",
                                        "int2-channel-asym",
                                        "lut1",
                                        "lut2",
                                        "lut3-g4",
                                        "lut4",
                                        "lut4-scaled",
                                        "lut5",
                                        "lut6-g2-scaled",
                                        "lut8",
                                        "ternary",
                                        "ternary-channel",
                                        "ternary-b32"};

/// With those that came after the digest of stored bytes was taken.
std::vector<std::string> all_schemes() {
  std::vector<std::string> schemes = kSchemes;
  schemes.insert(schemes.end(), {"lut4-b32", "lut2-b16"});
  return schemes;
}

std::vector<float> round_trip(const Tensor& weight, const std::string& scheme) {
  return to_floats(
      decode(encode(weight, encoding_of(scheme, Layout(weight.shape(), 0, 1), weight.dtype()))));
}

double squared_error(std::span<const float> a, std::span<const float> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                               [](double x, double y) { return (x - y) * (x - y); });
}

std::string stored_bytes(const Encoded& encoded) {
  return std::string(text_of(encoded.codes.span())) +
         std::string(text_of(bytes_of(encoded.scales))) +
         std::string(text_of(bytes_of(encoded.zeros))) +
         std::string(text_of(bytes_of(encoded.offsets))) +
         std::string(text_of(bytes_of(encoded.palettes)));
}

TEST(Codec, ReportsTheErrorOfWhatItDecodes) {
  check_property(
      [] {
        const Shape shape{*rc::gen::inRange(1, 20), *rc::gen::inRange(1, 100),
                          *rc::gen::inRange(1, 4)};
        const DType dtype = *rc::gen::element(DType::Float32, DType::Float16, DType::BFloat16);
        const float spread = *rc::gen::element(1e-5F, 0.02F, 100.0F);
        const Tensor weight = float_tensor(
            dtype, shape,
            heavy_tailed(element_count(shape), *rc::gen::arbitrary<uint32_t>(), spread));
        const int out_axis = *rc::gen::inRange(0, 3);
        Encoding encoding = encoding_of(*rc::gen::elementOf(all_schemes()),
                                        Layout(shape, out_axis, (out_axis + 1) % 3), dtype);
        encoding.table_type = dtype == DType::Float16 ? dtype : DType::Float32;
        encoding.table_form = *rc::gen::element(
            TableForm::Plain, TableForm::SignedScales,
            encoding.scheme.asymmetric ? TableForm::FreeOffsets : TableForm::Plain);
        ErrorSums reported;
        const Encoded encoded = encode(weight, encoding, &reported);
        RC_ASSERT(std::ranges::max(encoded.codes.span()) < encoding.levels());
        RC_ASSERT(encoding.table_form == TableForm::SignedScales ||
                  std::ranges::all_of(encoded.scales, [](float s) { return s > 0; }));
        const double actual = squared_error(to_floats(weight), to_floats(decode(encoded)));
        RC_ASSERT(std::abs(actual - reported.squared_error) <= 1e-3 * actual);
        RC_ASSERT(reported.relative() <= 1);
      },
      400);
}

TEST(Codec, SearchNeverLosesToPlainRounding) {
  check_property(
      [] {
        const int bits = *rc::gen::inRange(2, 9);
        const int64_t columns = *rc::gen::inRange(1, 400);
        const std::vector<float> row = heavy_tailed(columns, *rc::gen::arbitrary<uint32_t>());
        const auto half = static_cast<float>(1 << (bits - 1));
        const float scale =
            std::max(std::ranges::max(row) / (half - 1), -std::ranges::min(row) / half);
        std::vector<float> plain;
        for (const float value : row) plain.push_back(scale * std::nearbyint(value / scale));
        const auto searched = round_trip(float_tensor(DType::Float32, {1, columns}, row),
                                         "int" + std::to_string(bits) + "-channel");
        RC_ASSERT(squared_error(row, searched) <= squared_error(row, plain) * 1.001 + 1e-15);
      },
      300);
}

TEST(Codec, GivesTheSameBytesOnEveryTargetAndThreadCount) {
  const auto encode_all = [](int threads) {
    const WorkScope scope(threads);
    std::vector<std::string> results;
    for (const Shape& shape : {Shape{37, 250}, Shape{5, 33}, Shape{600, 1024}}) {
      for (const DType dtype : {DType::Float32, DType::Float16}) {
        const float spread = shape[0] == 5 ? 1e-6F : 0.02F;
        const Tensor weight =
            float_tensor(dtype, shape, heavy_tailed(element_count(shape), 7, spread));
        const Tensor held(dtype, shape, weight.bytes());
        results.emplace_back(text_of(held.bytes().span()));
        for (size_t i = 0; i < kSchemes.size(); i += shape[0] < 100 ? 1 : 4) {
          const Encoded encoded =
              encode(held, encoding_of(kSchemes[i], Layout(shape, 0, 1), dtype));
          results.push_back(stored_bytes(encoded) +
                            std::string(text_of(decode(encoded).bytes().span())));
          Encoding free = encoded.encoding;
          free.table_form = TableForm::FreeOffsets;
          if (free.scheme.asymmetric) results.push_back(stored_bytes(encode(held, free)));
        }
      }
    }
    return results;
  };
  const std::vector<std::string> expected = encode_all(1);
  // From x86-64. Any change to a codec's search changes it, but no other CPU may.
  uint64_t digest = 0;
  for (const std::string& bytes : expected)
    digest = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest);
  EXPECT_EQ(digest, 15445052078076401041U);
  int threads = 2;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target | HWY_STATIC_TARGET);
    const std::vector<std::string> results = encode_all(threads++);
    hwy::SetSupportedTargetsForTest(0);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(results[i] == expected[i]) << hwy::TargetName(target) << ", case " << i;
  }
  EXPECT_GT(threads, 2);
}

TEST(Codec, KeepsZeroTinyAndConstantRows) {
  std::vector<float> values(32, 0);
  for (const auto& row :
       {heavy_tailed(32, 1, 1e-6F), std::vector<float>(32, 0.37F), heavy_tailed(32, 2, 1)})
    values.insert(values.end(), row.begin(), row.end());
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    const Tensor weight = float_tensor(dtype, {4, 32}, values);
    const std::vector<float> source = to_floats(weight);
    for (const std::string& scheme : all_schemes()) {
      const std::vector<float> decoded = round_trip(weight, scheme);
      EXPECT_TRUE(std::isfinite(peak_of(decoded))) << scheme;
      EXPECT_EQ(peak_of(std::span(decoded).first(32)), 0) << scheme;
    }
    for (const std::string scheme :
         {"int8", "int8-asym", "int4", "int4-asym", "lut4-g1", "lut6-g2-scaled"}) {
      const std::vector<float> decoded = round_trip(weight, scheme);
      for (const size_t start : {32, 64, 96}) {
        const auto row = std::span(source).subspan(start, 32);
        const double signal = squared_error(row, std::vector<float>(32));
        EXPECT_LT(squared_error(row, std::span(decoded).subspan(start, 32)), 0.03 * signal)
            << scheme << " at " << start;
      }
    }
  }
}

TEST(Codec, StaysFiniteAtTheEdgeOfTheType) {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32}) {
    const float edge = largest_finite(dtype);
    std::vector<float> values;
    for (const auto& [low, high] :
         {std::pair{-300.0F, 600.0F}, {-edge, 0.0F}, {-edge, edge}, {0.0F, edge}})
      for (int i = 0; i < 32; ++i)
        values.push_back(std::lerp(low, high, static_cast<float>(i) / 31));
    const Tensor weight = float_tensor(dtype, {4, 32}, values);
    for (const std::string& scheme : all_schemes()) {
      Encoding encoding = encoding_of(scheme, Layout({4, 32}, 0, 1), dtype);
      if (dtype == DType::BFloat16) encoding.table_type = DType::Float32;
      ErrorSums error;
      EXPECT_TRUE(std::isfinite(peak_of(to_floats(decode(encode(weight, encoding, &error))))))
          << scheme;
      EXPECT_LT(error.relative(), encoding.scheme.bits == 8 ? 0.01 : 0.9) << scheme;
    }
  }
}

TEST(Codec, APaletteUnderBlockScalesBeatsIntegersOfItsSize) {
  const Tensor weight = float_tensor(DType::Float32, {64, 256}, heavy_tailed(int64_t{64} * 256, 6));
  const auto error = [&](const char* scheme, int threads) {
    const WorkScope scope(threads);
    Encoding encoding = encoding_of(scheme, Layout(weight.shape(), 0, 1));
    encoding.table_type = DType::Float16;
    encoding.table_form = TableForm::SignedScales;
    return squared_error(to_floats(weight), to_floats(decode(encode(weight, encoding))));
  };
  EXPECT_LT(error("lut4-b32", 1), 0.85 * error("int4-b32", 1));
  EXPECT_EQ(error("lut4-b32", 1), error("lut4-b32", 3));
}

TEST(Codec, KeepsFewDistinctValuesExactly) {
  const Tensor weight =
      float_tensor(DType::Float32, {2, 5}, {-0.3F, 0, 0.3F, 0.3F, 0, 0, -0.3F, 0, 0.3F, -0.3F});
  for (const std::string scheme : {"ternary", "ternary-channel", "lut2", "lut8"})
    EXPECT_EQ(round_trip(weight, scheme), to_floats(weight)) << scheme;
}

TEST(Codec, PalettesKeepPrunedZeros) {
  std::vector<float> values = heavy_tailed(4096, 3);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= i % 10 == 0 ? 1.0F : 0.0F;
  const std::vector<float> decoded =
      round_trip(float_tensor(DType::Float32, {64, 64}, values), "lut3");
  for (size_t i = 0; i < values.size(); ++i) ASSERT_TRUE(values[i] != 0 || decoded[i] == 0);
}

TEST(Codec, TernaryHasTheLeastErrorOfAnyThreshold) {
  const std::vector<float> values = heavy_tailed(2000, 4);
  std::vector<double> sizes;
  for (const float value : values) sizes.push_back(std::abs(value));
  std::ranges::sort(sizes, std::greater());
  double sum = 0;
  double best_gain = 0;
  for (size_t kept = 1; kept <= sizes.size(); ++kept) {
    sum += sizes[kept - 1];
    best_gain = std::max(best_gain, sum * sum / static_cast<double>(kept));
  }
  const double least = squared_error(values, std::vector<float>(2000)) - best_gain;
  EXPECT_NEAR(
      squared_error(values, round_trip(float_tensor(DType::Float32, {40, 50}, values), "ternary")),
      least, 1e-4 * least);
}

TEST(Codec, ATransposedWeightGetsTheSameCodes) {
  const Tensor weight = float_tensor(DType::Float32, {50, 64}, heavy_tailed(3200, 5));
  EXPECT_EQ(
      stored_bytes(encode(weight, encoding_of("int4", Layout({50, 64}, 0, 1)))),
      stored_bytes(encode(permuted(weight, {1, 0}), encoding_of("int4", Layout({64, 50}, 1, 0)))));
}

TEST(Scheme, FallsBackToTheNearestBlock) {
  const std::pair<int64_t, const char*> cases[]{
      {1, "int4-channel"}, {31, "int4-channel"}, {32, "int4-b32"},  {33, "int4-channel"},
      {80, "int4-b40"},    {172, "int4-b43"},    {250, "int4-b25"}, {514, "int4-b257"}};
  for (const auto& [inputs, expected] : cases)
    EXPECT_EQ(format_as(fit_groups(parse_scheme("int4"), Layout({8, inputs}, 0, 1))), expected);
}

TEST(Scheme, ReadsWhatItPrintsAndRefusesTheRest) {
  for (const std::string& text : all_schemes())
    EXPECT_EQ(parse_scheme(format_as(parse_scheme(text))), parse_scheme(text));
  EXPECT_EQ(parse_scheme(" INT4-B64 "), parse_scheme("int4-b64"));
  for (const char* text :
       {"", "int1", "int9", "lut0", "int4-b0", "int4-g16", "lut4-b32-scaled", "lut4-scaled-b32",
        "lut4-g4-b32", "lut4-asym", "int4-b8-channel", "float16-asym", "int4-"})
    EXPECT_THROW(parse_scheme(text), Error) << text;
}

}  // namespace
}  // namespace snugfit::test
