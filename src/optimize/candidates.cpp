#include "optimize/candidates.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/codec.h"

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

/// These assignments can be laid out, but not written.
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

void keep_useful(const Tensor& values, std::vector<Candidate>& candidates) {
  const Tensor held = with_codes({values.dtype(), values.shape(), values.bytes()},
                                 [values] { return codes_of(values); });
  std::ranges::stable_sort(candidates, {}, &Candidate::bytes);
  std::vector<Candidate> useful;
  for (Candidate& candidate : candidates) {
    if (!useful.empty() && useful.back().error == 0) break;
    candidate.error = weight_error(held, candidate.decision);
    if (!useful.empty() && candidate.error >= useful.back().error) continue;
    if (!useful.empty() && candidate.bytes == useful.back().bytes) useful.pop_back();
    useful.push_back(std::move(candidate));
  }
  candidates = std::move(useful);
}

}  // namespace

Plan add_choices(const Model& model, const Writer& writer, const PlanRequest& request,
                 StatisticsCache& statistics, Widths widths, size_t model_index, Choices& choices) {
  const Capabilities& format = writer.capabilities;
  std::vector<std::string_view> names(kSchemes.begin(), kSchemes.end());
  if (request.neural_engine || !format.can_store(parse_scheme("int3")))
    names.insert(names.end(), kScaledPalettes.begin(), kScaledPalettes.end());
  std::optional<Plan> base;
  Version minimum_os;
  std::vector<std::vector<Candidate>> candidates(model.constants.size());
  for (const std::string_view name : names) {
    PlanRequest uniform = request;
    const Scheme scheme = *(uniform.rules.scheme = parse_scheme(name));
    if (widths == Widths::FromEightBits && scheme.information_bits() < 8) continue;
    if (!format.can_store(scheme) || (request.neural_engine && scheme.grouping == Grouping::Block))
      continue;
    if (base && !format.target_os && format.form_of(scheme).least_os > minimum_os) continue;
    Plan plan = make_plan(model, writer, uniform, statistics);
    const Draft draft = writer.lay_out(sizes_only(model, plan));
    if (!base) {
      base = plan;
      minimum_os = draft.minimum_os;
    }
    for (size_t i = 0; i < candidates.size(); ++i) {
      Decision& decision = plan.decisions[i];
      if (decision.action == Action::Encode)
        decision.note.clear();  // a fallback is just another candidate
      if (base->decisions[i].compresses && !decision.is_fixed)
        candidates[i].push_back({std::move(decision), draft.constant_bytes[i], 0});
    }
  }
  expect(base.has_value(), "a format that stores some scheme");
  std::vector<int64_t> sizes;
  for (size_t i = 0; i < candidates.size(); ++i)
    sizes.push_back(candidates[i].empty() ? 0 : model.constants[i].values.count());
  for_each_tensor(sizes, [&](size_t i) {
    if (!candidates[i].empty()) keep_useful(model.constants[i].values, candidates[i]);
  });
  for (size_t i = 0; i < candidates.size(); ++i)
    if (!candidates[i].empty()) choices.push_back({model_index, i, std::move(candidates[i])});
  return *base;
}

}  // namespace snugfit
