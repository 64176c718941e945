#include "optimize/search.h"

#include <cmath>

#include "support.h"

namespace snugfit::test {
namespace {

/// Each further bit of a weight quarters its error.
WeightChoice choice_of(int64_t count, double sensitivity) {
  WeightChoice choice{};
  for (const int bits : {2, 3, 4, 6, 8})
    choice.candidates.push_back({{}, count * bits / 8, sensitivity * std::pow(0.25, bits)});
  return choice;
}

Choices random_choices() {
  Choices choices(*rc::gen::inRange(1, 12));
  for (WeightChoice& choice : choices)
    choice = choice_of(int64_t{8} * *rc::gen::inRange(1, 5000), *rc::gen::inRange(1, 1000));
  return choices;
}

template <typename Field>
Field total(const Choices& choices, const Selection& selection, Field Candidate::* field) {
  Field sum = 0;
  for (size_t i = 0; i < choices.size(); ++i) sum += choices[i].candidates[selection[i]].*field;
  return sum;
}

TEST(Search, FillsABudgetUntilNoUpgradeFits) {
  check_property([] {
    const Choices choices = random_choices();
    // Like a file, it has a header, and padding that no candidate's bytes include.
    const auto size_of = [&](const Selection& selection) {
      int64_t size = 100;
      for (size_t i = 0; i < choices.size(); ++i)
        size += round_up(choices[i].candidates[selection[i]].bytes, 64);
      return size;
    };
    const int64_t budget = size_of(Selection(choices.size())) + *rc::gen::inRange(0, 100'000);
    const Selection found = fill_budget(choices, budget, size_of);
    RC_ASSERT(size_of(found) <= budget);
    for (size_t i = 0; i < choices.size(); ++i) {
      Selection wider = found;
      if (++wider[i] < choices[i].candidates.size()) RC_ASSERT(size_of(wider) > budget);
    }
  });
}

TEST(Search, AsksForFewSizesHoweverManyWeightsThereAre) {
  Choices choices;
  for (int i = 1; i <= 3000; ++i) choices.push_back(choice_of(int64_t{8} * (i % 37 + 1), i));
  int calls = 0;
  const auto size_of = [&](const Selection& selection) {
    ++calls;
    return total(choices, selection, &Candidate::bytes) * 101 / 100;
  };
  const int64_t size = size_of(fill_budget(choices, 250'000, size_of));
  EXPECT_LE(size, 250'000);
  EXPECT_GT(size, 249'000);
  EXPECT_LT(calls, 70);
}

TEST(Search, GivesTheBytesToTheSensitiveWeight) {
  const Choices choices{choice_of(8000, 1), choice_of(8000, 1e4)};
  const auto size_of = [&](const Selection& s) { return total(choices, s, &Candidate::bytes); };
  EXPECT_EQ(fill_budget(choices, 10'000, size_of), (Selection{0, 4}));
}

TEST(Search, FindsTheFirstUpgradeThatPasses) {
  check_property([] {
    const Choices choices = random_choices();
    const double limit = std::sqrt(total(choices, largest_selection(choices), &Candidate::error)) *
                         *rc::gen::inRange(3, 100);
    // The true error is not the predicted one.
    const auto run = [&](const Selection& selection) {
      const double error = 2 * std::sqrt(total(choices, selection, &Candidate::error));
      return Trial{error <= limit, error};
    };
    Selection expected(choices.size());
    for (const Upgrade upgrade : upgrades_by_merit(choices))
      if (!run(expected).passed) expected[upgrade.choice] = upgrade.candidate;
    for (const std::optional<double> aim : {std::optional(limit), std::optional<double>()}) {
      Selection found;
      find_smallest_passing(choices, 12, aim, [&](const Selection& selection) {
        if (run(selection).passed) found = selection;
        return run(selection);
      });
      RC_ASSERT(found == expected);
    }
  });
}

TEST(Search, TriesTheLargestBeforeItGivesUp) {
  const Choices choices(20, choice_of(800, 1));
  Selection last;
  find_smallest_passing(choices, 1, {}, [&](const Selection& selection) {
    last = selection;
    return Trial{false, 1};
  });
  EXPECT_EQ(last, largest_selection(choices));
}

TEST(Search, NarrowsEachWeightAsFarAsItPasses) {
  const Choices choices(3, choice_of(800, 1));
  EXPECT_EQ(
      narrow_while_passing(choices, [](const Selection& s) { return s[0] >= 2 && s[2] == 4; }),
      (Selection{2, 0, 4}));
}

}  // namespace
}  // namespace snugfit::test
