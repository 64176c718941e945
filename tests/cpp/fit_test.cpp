#include "codec/fit_to_inputs.h"

#include <cmath>

#include "codec/codec.h"
#include "support.h"

// These tests call the fit itself, so no fallback to plain rounding can hide a bad one.
namespace snugfit::test {
namespace {

/// Synthetic inputs with a mean, a few loud channels, and `shared` as much correlated as own noise.
Dense cases_of(int64_t count, int64_t width, uint32_t seed, float shared) {
  constexpr int64_t kCauses = 4;
  const std::vector<float> mixing = heavy_tailed(kCauses * width, 99, shared);
  const std::vector<float> causes = heavy_tailed(count * kCauses, seed, 1);
  Dense cases(count, width);
  cases.values = heavy_tailed(count * width, seed + 1, 1);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t k = 0; k < kCauses; ++k)
        cases.row(i)[j] += causes[i * kCauses + k] * mixing[k * width + j];
      cases.row(i)[j] = (cases.row(i)[j] + 0.5F) * (j % 16 == 3 ? 10.0F : 1.0F);
    }
  }
  return cases;
}

LayerInputs inputs_of(Dense cases, const Dense& held_out, int64_t groups = 1) {
  const int64_t columns = cases.all().columns / groups;
  LayerInputs inputs{{}, held_out, held_out};
  for (int64_t g = 0; g < groups; ++g) {
    const Block own = cases.all().column_range(g * columns, (g + 1) * columns);
    inputs.groups.emplace_back(columns, /*has_drift=*/false).add(own, own);
  }
  return inputs;
}

/// By what factor the fit lowers the error of plain rounding on the held-out cases.
double gain(const WeightToFit& weight, const LayerInputs& inputs, bool has_bias = false,
            Effort effort = Effort::Full) {
  const FittedLayer fitted = fit_to_inputs({&weight, 1}, inputs, has_bias, effort).front();
  return held_out_error(weight.values, {encode(weight.values, weight.encoding)}, inputs) /
         held_out_error(weight.values, fitted, inputs);
}

WeightToFit weight_of(const std::string& scheme, int64_t rows, int64_t columns) {
  return {float_tensor(DType::Float32, {rows, columns}, heavy_tailed(rows * columns, 5)),
          encoding_of(scheme, Layout({rows, columns}, 0, 1))};
}

TEST(Fit, BeatsPlainRoundingInEveryForm) {
  using enum TableForm;
  const std::pair<const char*, TableForm> forms[]{{"int8", Plain},
                                                  {"int8-asym", FreeOffsets},
                                                  {"int4", SignedScales},
                                                  {"int4-asym", Plain},
                                                  {"int4-asym", FreeOffsets},
                                                  {"int3-tensor-asym", FreeOffsets},
                                                  {"int2-channel", Plain},
                                                  {"lut4", Plain},
                                                  {"lut4", BytePalette},
                                                  {"lut3-g4", Plain},
                                                  {"lut6-scaled", Plain},
                                                  {"lut4-b16", SignedScales},
                                                  {"lut4-b32", BytePalette},
                                                  {"lut2-b16", Plain},
                                                  {"ternary-channel", Plain}};
  for (const auto& [groups, columns] : {std::pair{1, 64}, {4, 32}, {32, 9}}) {
    const LayerInputs inputs = inputs_of(cases_of(1000, int64_t{groups} * columns, 1, 1),
                                         cases_of(300, int64_t{groups} * columns, 3, 1), groups);
    for (const auto& [scheme, form] : forms) {
      WeightToFit weight = weight_of(scheme, 32, columns);
      weight.encoding.table_form = form;
      for (const bool has_bias : {false, true})
        EXPECT_GT(gain(weight, inputs, has_bias), 1.5) << scheme << " in " << groups << " groups";
    }
  }
}

TEST(Fit, APaletteServesTheLoudInputs) {
  // As in trained models, the weights of the loud inputs are unlike the others.
  std::vector<float> values = heavy_tailed(int64_t{64} * 64, 5);
  for (size_t i = 3; i < values.size(); i += 16) values[i] /= 8;
  WeightToFit weight = weight_of("lut4", 64, 64);
  weight.values = float_tensor(DType::Float32, {64, 64}, values);
  EXPECT_GT(gain(weight, inputs_of(cases_of(2000, 64, 1, 0), cases_of(300, 64, 3, 0))), 1.5);
}

TEST(Fit, ShrinksMoreWhenTheHeldOutCasesDiffer) {
  const WeightToFit weight = weight_of("int4", 48, 64);
  // Neighbouring inputs move together in the fitted cases, and not at all in the held-out ones.
  Dense cases(2000, 64);
  cases.values = heavy_tailed(int64_t{2000} * 64, 1, 1);
  for (size_t i = 1; i < cases.values.size(); ++i) cases.values[i] += 0.98F * cases.values[i - 1];
  Dense held_out(300, 64);
  held_out.values = heavy_tailed(int64_t{300} * 64, 3, 1);
  const LayerInputs inputs = inputs_of(cases, held_out);
  const double chosen = gain(weight, inputs);
  EXPECT_GT(chosen, 1.2 * gain(weight, inputs, /*has_bias=*/false, Effort::Quick));
  EXPECT_GT(chosen, 0.9);
}

TEST(Fit, RoundsPlainlyWhenTheInputsAreNotFinite) {
  Dense cases = cases_of(100, 64, 1, 1);
  cases.values[7] = HUGE_VALF;
  const LayerInputs inputs = inputs_of(cases, cases_of(300, 64, 3, 1));
  for (const char* scheme : {"int4", "lut4"})
    EXPECT_NEAR(gain(weight_of(scheme, 32, 64), inputs, /*has_bias=*/true), 1, 0.1) << scheme;
}

}  // namespace
}  // namespace snugfit::test
