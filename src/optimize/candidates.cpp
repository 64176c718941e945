#include "optimize/candidates.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/codec.h"
#include "codec/row_sample.h"
#include "codec/weight_codes.h"

namespace snugfit {
namespace {

/// int8 comes first: it sets the minimum OS that the others must keep to.
constexpr auto kSchemes = std::to_array<std::string_view>(
    {"int8",     "ternary",   "lut2",     "int2",         "lut3",      "int3-channel",
     "int3-b64", "int3",      "lut4",     "int4-channel", "int4-b128", "int4-b64",
     "int4",     "int4-asym", "int4-b16", "lut4-b32",     "lut4-b64",  "int5-channel",
     "int5-b64", "int5",      "lut6",     "int6-channel", "int6-b64",  "int7-channel",
     "int8-b32", "float16",   "float32"});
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

/// The relative squared error, with each column weighed by its importance if there is one.
double weight_error(const RowSample& sample, const Decision& decision,
                    std::span<const float> importance) {
  const Tensor& values = sample.values;
  ErrorSums sums;
  if (decision.action == Action::Cast) sums = measure_error(values, cast(values, decision.dtype));
  if (decision.action != Action::Encode) return sums.relative() * sums.relative();
  const Encoding encoding = sample.encoding_like(decision.encoding);
  if (encoding.is_rotated) importance = {};  // its errors are spread evenly over the columns
  const Encoded encoded =
      encode(values, encoding, importance.empty() ? &sums : nullptr, importance);
  if (importance.empty()) return sums.relative() * sums.relative();
  std::vector<float> decoded;
  Matrix(values, encoding.layout)
      .for_each_run(0, encoding.layout.rows(), [&](int64_t row, std::span<const float> exact) {
        decoded.resize(exact.size());
        decode_rows(encoded, row, decoded);
        double error = 0;
        double signal = 0;
        for (size_t first = 0; first < exact.size(); first += importance.size()) {
          for (size_t j = 0; j < importance.size(); ++j) {
            const double value = exact[first + j];
            error += importance[j] * (value - decoded[first + j]) * (value - decoded[first + j]);
            signal += importance[j] * value * value;
          }
        }
        sums += {error, signal};
      });
  return sums.relative() * sums.relative();
}

/// Measures each candidate on a sample of the rows, and drops those that a smaller one beats.
void keep_useful(const Constant& weight, const Layout& layout, std::span<const float> importance,
                 std::vector<Candidate>& candidates) {
  constexpr int64_t kSampledValues = 1 << 16;
  constexpr int64_t kLeastRows = 32;
  const Tensor held =
      with_codes({weight.values.dtype(), weight.values.shape(), weight.values.bytes()},
                 [&weight] { return codes_of(weight.values); });
  const RowSample sample(held, layout, std::max(kLeastRows, kSampledValues / layout.columns()));
  std::ranges::stable_sort(candidates, {}, &Candidate::bytes);
  std::vector<Candidate> useful;
  for (Candidate& candidate : candidates) {
    if (!useful.empty() && useful.back().error == 0) break;
    candidate.error = weight_error(sample, candidate.decision, importance);
    // Only all the rows can show that a candidate is exact.
    if (candidate.error == 0 && candidate.decision.action != Action::Keep &&
        sample.values.count() < held.count())
      candidate.error = weight_error({held, layout, layout.rows()}, candidate.decision, importance);
    if (!useful.empty() && candidate.error >= useful.back().error) continue;
    if (!useful.empty() && candidate.bytes == useful.back().bytes) useful.pop_back();
    useful.push_back(std::move(candidate));
  }
  candidates = std::move(useful);
}

void keep_compressed_forms(const Constant& weight, const Capabilities& format,
                           std::vector<Candidate>& candidates) {
  const auto has_codes = [](const Candidate& c) { return c.decision.action == Action::Encode; };
  std::vector<Candidate> kept = candidates;
  std::erase_if(kept, [&](const Candidate& candidate) {
    return has_codes(candidate) && !format.stays_compressed(weight, candidate.decision.encoding);
  });
  if (std::ranges::any_of(kept, has_codes)) candidates = std::move(kept);
}

}  // namespace

Plan add_choices(const Model& model, const Writer& writer, const PlanRequest& planning,
                 StatisticsCache& statistics, const ChoiceRequest& request, Choices& choices) {
  const Capabilities& format = writer.capabilities;
  std::vector<std::string_view> names(kSchemes.begin(), kSchemes.end());
  if (planning.neural_engine || !format.can_store(parse_scheme("int3")))
    names.insert(names.end(), kScaledPalettes.begin(), kScaledPalettes.end());
  std::optional<Plan> base;
  Version minimum_os;
  std::vector<WeightId> open;  // the weights that get a choice
  std::vector<std::vector<Candidate>> candidates(model.constants.size());
  for (const std::string_view name : names) {
    PlanRequest uniform = planning;
    const Scheme scheme = *(uniform.rules.scheme = parse_scheme(name));
    if (request.widths == Widths::FromEightBits && scheme.information_bits() < 8) continue;
    if (!format.can_store(scheme) || (planning.neural_engine && scheme.grouping == Grouping::Block))
      continue;
    if (base && !format.target_os && format.form_of(scheme).least_os > minimum_os) continue;
    Plan plan = make_plan(model, writer, uniform, statistics);
    const Draft draft = writer.lay_out(sizes_only(model, plan));
    if (!base) {
      base = plan;
      minimum_os = draft.minimum_os;
      for (WeightId id = 0; id < plan.decisions.size(); ++id)
        if (plan.decisions[id].compresses && !plan.decisions[id].is_fixed) open.push_back(id);
    }
    // What is not a constant's data is shared among the weights. The part of it that every scheme
    // has changes no choice.
    const int64_t overhead =
        draft.size_bytes() - std::reduce(draft.constant_bytes.begin(), draft.constant_bytes.end());
    for (const WeightId id : open) {
      Decision& decision = plan.decisions[id];
      if (decision.action == Action::Encode)
        decision.note.clear();  // a fallback is just another candidate
      candidates[id].push_back(
          {std::move(decision), draft.constant_bytes[id] + overhead / std::ssize(open), 0});
    }
  }
  expect(base.has_value(), "a format that stores some scheme");
  std::vector<int64_t> sizes;
  for (const WeightId id : open) sizes.push_back(model.constants[id].values.count());
  for_each_tensor(sizes, [&](size_t i) {
    const Constant& weight = model.constants[open[i]];
    std::vector<Candidate>& own = candidates[open[i]];
    // A checkpoint's writer may see the weight along other axes than the graph does.
    const Decision& first = own.front().decision;
    const Layout layout =
        first.action == Action::Encode ? first.encoding.layout : weight.weight_layout();
    const bool has_importance = request.importance && layout == weight.weight_layout();
    if (!request.smallest_download) keep_compressed_forms(weight, format, own);
    keep_useful(weight, layout, has_importance ? request.importance(open[i]) : std::vector<float>(),
                own);
  });
  for (const WeightId id : open) choices.push_back({request.model, id, std::move(candidates[id])});
  return *base;
}

}  // namespace snugfit
