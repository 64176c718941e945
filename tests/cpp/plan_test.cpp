#include "optimize/plan.h"

#include <algorithm>
#include <cmath>

#include "codec/scheme_names.h"
#include "formats/formats.h"
#include "model/checkpoint.h"
#include "optimize/candidates.h"
#include "support.h"

namespace snugfit::test {
namespace {

/// A checkpoint of two weights, a bias, and a weight that holds an infinity.
class Planning : public testing::Test {
 protected:
  enum : uint8_t { Even, Odd, Bias, Infinite };

  Planning() {
    const auto add = [&](const char* name, const Shape& shape, float first) {
      std::vector<float> values = heavy_tailed(element_count(shape), model->constants.size());
      values[0] = first;
      model->constants.push_back(
          checkpoint_constant(name, float_tensor(DType::Float32, shape, std::move(values))));
    };
    add("even", {32, 128}, 0.01F);
    add("odd", {32, 80}, 0.01F);
    add("bias", {32}, 0.01F);
    add("infinite", {32, 64}, HUGE_VALF);
  }

  std::unique_ptr<Writer> writer(const char* format) const {
    return writable_format(format).writer(model, {});
  }

  std::vector<Decision> decide(const char* format, const Rules& rules) const {
    StatisticsCache statistics(model);
    return make_plan(*model, *writer(format), {rules}, statistics).decisions;
  }

  std::shared_ptr<Model> model = std::make_shared<Model>();
};

Rule rule(const char* pattern, const char* scheme) {
  return make_rule(pattern, scheme, "a rule", /*for_neural_engine=*/false);
}

TEST_F(Planning, EncodesOnlyFiniteWeights) {
  const auto decisions = decide("safetensors", {parse_scheme("int4")});
  EXPECT_EQ(format_as(decisions[Even].encoding.scheme), "int4-b32");
  EXPECT_EQ(decisions[Even].encoding.table_form, TableForm::SignedScales);
  EXPECT_EQ(format_as(decisions[Odd].encoding.scheme), "int4-b40");
  EXPECT_EQ(decisions[Bias].action, Action::Keep);
  EXPECT_EQ(decisions[Infinite].action, Action::Keep);
  EXPECT_NE(decisions[Infinite].note, "");
}

TEST_F(Planning, TheLastRuleWinsAndFixesItsWeight) {
  const auto decisions = decide("safetensors", {{}, {rule("e*", "lut4"), rule("even", "ternary")}});
  EXPECT_EQ(decisions[Even].encoding.scheme, kTernary);
  EXPECT_TRUE(decisions[Even].is_fixed);
  EXPECT_EQ(decisions[Odd].encoding.scheme, kInt8);
  EXPECT_FALSE(decisions[Odd].is_fixed);
  EXPECT_THROW(decide("safetensors", {{}, {rule("odd", "int4-b32")}}), Error);
}

TEST_F(Planning, FollowsWhatTheFormatDeclares) {
  EXPECT_THROW(decide("pt", {parse_scheme("int4")}), Error);
  EXPECT_THROW(decide("npz", {kBFloat16}), Error);
  EXPECT_EQ(decide("pt", {kBFloat16})[Even].dtype, DType::BFloat16);
  EXPECT_EQ(decide("pt", {})[Bias].dtype, DType::Float16);
}

TEST_F(Planning, OffersCandidatesThatGrowAsTheirErrorFalls) {
  StatisticsCache statistics(model);
  Choices choices;
  add_choices(*model, *writer("safetensors"), {{{}, {rule("odd", "int8")}}}, statistics, {},
              choices);
  ASSERT_EQ(choices.size(), 1U);
  EXPECT_EQ(choices[0].weight, WeightId{Even});
  const std::vector<Candidate>& candidates = choices[0].candidates;
  ASSERT_GT(candidates.size(), 8U);
  for (size_t i = 1; i < candidates.size(); ++i) {
    EXPECT_GT(candidates[i].bytes, candidates[i - 1].bytes);
    EXPECT_LT(candidates[i].error, candidates[i - 1].error);
  }
  EXPECT_EQ(candidates.back().error, 0);
}

}  // namespace
}  // namespace snugfit::test
