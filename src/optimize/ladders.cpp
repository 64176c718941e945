#include "optimize/ladders.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/codec.h"
#include "optimize/keep_codes.h"

namespace snugfit {
namespace {

/// int8 comes first: it sets the minimum OS that the others must keep to.
constexpr auto kSchemes = std::to_array<std::string_view>(
    {"int8",         "ternary",      "lut2",     "int2",      "lut3",
     "int3-channel", "int3-b64",     "int3",     "lut4",      "int4-channel",
     "int4-b128",    "int4-b64",     "int4",     "int4-asym", "int4-b16",
     "int5-channel", "int5-b64",     "int5",     "lut6",      "int6-channel",
     "int6-b64",     "int7-channel", "int8-b32", "float16",   "float32"});
/// Core ML has no integers of these widths.
constexpr auto kScaledPalettes =
    std::to_array<std::string_view>({"lut3-scaled", "lut4-scaled", "lut6-scaled"});

/// For laying out only.
std::vector<Assignment> sizes_only(const Model& model, const Plan& plan) {
  std::vector<Assignment> assignments;
  for (size_t i = 0; i < plan.decisions.size(); ++i) {
    const Decision& decision = plan.decisions[i];
    const Tensor& values = model.constants[i].values;
    assignments.push_back(
        {decision.action, decision.action == Action::Cast ? cast(values, decision.dtype) : Tensor(),
         decision.encoding});
  }
  return assignments;
}

double weight_error(const Tensor& values, const Decision& decision) {
  ErrorSums sums;
  if (decision.action == Action::Encode) encode(values, decision.encoding, &sums);
  if (decision.action == Action::Cast) sums = measure_error(values, cast(values, decision.dtype));
  return sums.relative() * sums.relative();
}

void keep_useful_rungs(const Tensor& values, std::vector<Rung>& rungs) {
  const Tensor held = with_codes({values.dtype(), values.shape(), values.bytes()},
                                 [values] { return codes_of(values); });
  std::ranges::stable_sort(rungs, {}, &Rung::bytes);
  std::vector<Rung> useful;
  for (Rung& rung : rungs) {
    if (!useful.empty() && useful.back().error == 0) break;
    rung.error = weight_error(held, rung.decision);
    if (!useful.empty() && rung.error >= useful.back().error) continue;
    if (!useful.empty() && rung.bytes == useful.back().bytes) useful.pop_back();
    useful.push_back(std::move(rung));
  }
  rungs = std::move(useful);
}

}  // namespace

Plan add_ladders(const Model& model, const Writer& writer, const PlanRequest& request,
                 Surveys& surveys, bool keeps_minimum_os, Widths widths, size_t model_index,
                 std::vector<Ladder>& ladders) {
  std::vector<std::string_view> names(kSchemes.begin(), kSchemes.end());
  if (request.neural_engine || !can_store(writer, parse_scheme("int3")))
    names.insert(names.end(), kScaledPalettes.begin(), kScaledPalettes.end());
  std::optional<Plan> base;
  Version minimum_os;
  std::vector<std::vector<Rung>> rungs(model.constants.size());
  for (const std::string_view name : names) {
    PlanRequest uniform = request;
    const Scheme scheme = *(uniform.rules.scheme = parse_scheme(name));
    if (widths == Widths::FromEightBits && scheme.information_bits() < 8) continue;
    if (!can_store(writer, scheme) || (request.neural_engine && scheme.grouping == Grouping::Block))
      continue;
    Plan plan = make_plan(model, writer, uniform, surveys);
    const Draft draft = writer.lay_out(sizes_only(model, plan));
    if (!base) {
      base = plan;
      minimum_os = draft.minimum_os;
    }
    if (keeps_minimum_os && draft.minimum_os > minimum_os) continue;
    for (size_t i = 0; i < rungs.size(); ++i) {
      Decision& decision = plan.decisions[i];
      if (decision.action == Action::Encode)
        decision.note.clear();  // a fallback is just another rung
      if (base->decisions[i].compresses && !decision.is_fixed)
        rungs[i].push_back({std::move(decision), draft.constant_bytes[i], 0});
    }
  }
  expect(base.has_value(), "a format that stores some scheme");
  std::vector<int64_t> sizes;
  for (size_t i = 0; i < rungs.size(); ++i)
    sizes.push_back(rungs[i].empty() ? 0 : model.constants[i].values.count());
  for_each_tensor(sizes, [&](size_t i) {
    if (!rungs[i].empty()) keep_useful_rungs(model.constants[i].values, rungs[i]);
  });
  for (size_t i = 0; i < rungs.size(); ++i)
    if (!rungs[i].empty()) ladders.push_back({model_index, i, std::move(rungs[i])});
  return *base;
}

std::vector<Widening> widenings_by_merit(const std::vector<Ladder>& ladders) {
  std::vector<std::pair<double, Widening>> steps;
  for (size_t i = 0; i < ladders.size(); ++i) {
    const std::vector<Rung>& rungs = ladders[i].rungs;
    // Along the lower convex hull, so that a ladder's steps come in its own order.
    double last_merit = HUGE_VAL;
    for (size_t level = 0; level + 1 < rungs.size();) {
      const auto merit = [&](size_t next) {
        return (rungs[level].error - rungs[next].error) /
               static_cast<double>(rungs[next].bytes - rungs[level].bytes);
      };
      size_t best = level + 1;
      for (size_t next = best; next < rungs.size(); ++next)
        if (merit(next) > merit(best)) best = next;
      last_merit = std::min(last_merit, merit(best));
      steps.emplace_back(last_merit, Widening{i, best});
      level = best;
    }
  }
  std::ranges::stable_sort(steps, std::greater(), [](const auto& step) { return step.first; });
  std::vector<Widening> order;
  for (const auto& [merit, widening] : steps) order.push_back(widening);
  return order;
}

Levels fill_budget(const std::vector<Ladder>& ladders, int64_t budget,
                   const std::function<int64_t(const Levels&)>& size_of) {
  const Levels lowest(ladders.size());
  const std::vector<Widening> order = widenings_by_merit(ladders);
  const auto growth = [&](const Levels& levels, Widening step) {
    return ladders[step.ladder].rungs[step.level].bytes -
           ladders[step.ladder].rungs[levels[step.ladder]].bytes;
  };
  // Headers and padding differ by scheme, so the room for weights is found by trying.
  Levels levels;
  int64_t size = 0;
  for (int64_t room = budget - size_of(lowest);; room -= size - budget) {
    levels = lowest;
    int64_t used = 0;
    for (const Widening step : order) {
      if (used + growth(levels, step) > room) continue;
      used += growth(levels, step);
      levels[step.ladder] = step.level;
    }
    size = size_of(levels);
    if (size <= budget) break;
    room = used;
  }
  constexpr int64_t kHeaderBytes = 4096;  // what a change of scheme can save besides weights
  for (bool widened = true; widened;) {
    widened = false;
    std::vector<std::pair<double, Widening>> candidates;
    for (size_t i = 0; i < ladders.size(); ++i)
      for (size_t level = levels[i] + 1; level < ladders[i].rungs.size(); ++level)
        candidates.emplace_back(ladders[i].rungs[levels[i]].error - ladders[i].rungs[level].error,
                                Widening{i, level});
    std::ranges::stable_sort(candidates, std::greater(),
                             [](const auto& candidate) { return candidate.first; });
    for (const auto& [gain, step] : candidates) {
      if (step.level <= levels[step.ladder] || size + growth(levels, step) > budget + kHeaderBytes)
        continue;
      Levels wider = levels;
      wider[step.ladder] = step.level;
      if (const int64_t wider_size = size_of(wider); wider_size <= budget) {
        levels = std::move(wider);
        size = wider_size;
        widened = true;
      }
    }
  }
  return levels;
}

}  // namespace snugfit
