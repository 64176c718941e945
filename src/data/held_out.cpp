#include "data/held_out.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace snugfit {
namespace {

/// For each sample, the number of the unit that is held out or kept as a whole.
std::vector<size_t> units_of(const Samples& all) {
  const auto file_of = [&](size_t i) {
    const auto found = all.recordings.find(all.names[i]);
    return found != all.recordings.end() ? found->second.file : fs::path();
  };
  std::vector<size_t> units(all.samples.size());
  for (size_t i = 1; i < units.size(); ++i)
    units[i] = units[i - 1] + (!file_of(i).empty() && file_of(i) == file_of(i - 1) ? 0 : 1);
  if (units.back() == 0) std::iota(units.begin(), units.end(), 0);
  return units;
}

}  // namespace

SplitSamples hold_out(const Samples& all, const HoldOut& rule) {
  expect(all.samples.size() > 1, "two samples to split");
  const std::vector<size_t> units = units_of(all);
  const size_t count = units.back() + 1;
  const size_t held = std::clamp<size_t>(count / rule.one_in, 1, rule.most);
  const Samples none{
      .origin = all.origin, .are_clips = all.are_clips, .recordings = all.recordings};
  SplitSamples split{none, none};
  split.held_out.origin = fmt::format("the held-out part of {}", all.origin);
  for (size_t i = 0; i < units.size(); ++i) {
    const size_t unit = units[i];
    const bool is_held =
        rule.are_steps ? unit + held >= count : (unit + 1) * held / count > unit * held / count;
    Samples& part = is_held ? split.held_out : split.kept;
    part.samples.push_back(all.samples[i]);
    part.names.push_back(all.names[i]);
  }
  return split;
}

}  // namespace snugfit
