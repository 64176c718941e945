#include "optimize/plan.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "codec/scheme_names.h"
#include "codec/trits.h"
#include "model/foreign_weights.h"
#include "optimize/keep_codes.h"
#include "optimize/narrowing.h"

namespace snugfit {
namespace {

/// The scheme that was asked for one constant.
struct Request {
  Scheme scheme = kFloat32;
  const Rule* rule = nullptr;
  std::string note;

  bool overrides_protection() const { return rule != nullptr && !rule->is_catch_all(); }
};

/// A saved recipe has a rule for each tensor, too many to try on each of them.
class RuleIndex {
 public:
  explicit RuleIndex(const std::vector<Rule>& rules) {
    for (size_t i = 0; i < rules.size(); ++i) {
      const std::string_view pattern = rules[i].pattern;
      if (pattern.find_first_of("*?[\\") != std::string_view::npos) {
        globs_.push_back(i);
        continue;
      }
      by_name_.emplace(pattern, i);
      if (const size_t slash = pattern.find('/'); slash != std::string_view::npos)
        by_name_.emplace(pattern.substr(slash + 1), i);
    }
  }

  /// The rules that may match the tensor, in order.
  std::vector<size_t> candidates(std::string_view tensor) const {
    std::vector<size_t> found = globs_;
    for (auto [at, end] = by_name_.equal_range(tensor); at != end; ++at)
      found.push_back(at->second);
    std::ranges::sort(found);
    return found;
  }

 private:
  std::vector<size_t> globs_;
  std::unordered_multimap<std::string_view, size_t> by_name_;
};

class Planner {
 public:
  Planner(const Model& model, const Writer& writer, const PlanRequest& request,
          StatisticsCache& statistics)
      : model_(model),
        writer_(writer),
        format_(writer.capabilities),
        request_(request),
        statistics_(statistics),
        rule_index_(request.rules.rules),
        matched_(request.rules.rules.size()) {
    const std::optional<Scheme> native = format_.native_scheme;
    scheme_ = request.rules.scheme.value_or(native.value_or(request.compress ? kInt8 : kFloat32));
    must_be_lossless_ = native && !request.rules.scheme;
    require_storable(scheme_);
    bool encodes = !scheme_.is_float();
    for (const Rule& rule : request.rules.rules) {
      in_context(rule.origin, [&] { require_storable(rule.scheme); });
      encodes = encodes || !rule.scheme.is_float();
    }
    if (encodes) plain_type_ = format_.float_beside_codes;
    if (format_.only_float) plain_type_ = format_.only_float;
    if (request.precision && format_.is_checkpoint) plain_type_ = request.precision;
  }

  Plan run() {
    Plan plan{std::vector<Decision>(model_.constants.size())};
    std::vector<int64_t> sizes;
    for (const Constant& constant : model_.constants) sizes.push_back(constant.values.count());
    for_each_tensor(sizes, [&](size_t i) {
      in_context(fmt::format("tensor \"{}\"", model_.constants[i].name),
                 [&] { plan.decisions[i] = decide(i); });
    });
    plan.rule_matched.assign(matched_.begin(), matched_.end());
    return plan;
  }

 private:
  void require_storable(const Scheme& scheme) const {
    if (const std::string refusal = format_.refusal(scheme); !refusal.empty()) fail("{}", refusal);
  }

  bool can_apply(const Scheme& scheme, const Constant& constant, bool by_name) const {
    if (constant.is_weight() || (by_name && constant.layout)) return true;
    return scheme.is_float() && is_float(constant.values.dtype()) &&
           (format_.is_checkpoint || scheme == kFloat32);
  }

  /// A constant may have several names. It gets the widest scheme that was asked for any of them.
  Request request_for(const Constant& constant) {
    std::vector<Request> requests;
    const auto add = [&](const std::string& name) {
      Request asked{can_apply(scheme_, constant, false) ? scheme_ : kFloat32};
      for (const size_t i : rule_index_.candidates(name)) {
        const Rule& rule = request_.rules.rules[i];
        if (!rule.matches(name, request_.model_names) ||
            !can_apply(rule.scheme, constant, rule.names(name)))
          continue;
        matched_[i] = true;
        asked = {rule.scheme, &rule};
      }
      requests.push_back(asked);
    };
    add(constant.name);
    std::ranges::for_each(constant.aliases, add);
    Request widest = std::ranges::max(
        requests, {}, [](const Request& asked) { return asked.scheme.information_bits(); });
    if (std::ranges::count(requests, widest.scheme, &Request::scheme) != std::ssize(requests))
      widest.note =
          fmt::format("its names were given different schemes; {} is the widest", widest.scheme);
    return widest;
  }

  Decision decide(WeightId id) {
    const Constant& constant = model_.constants[id];
    const bool stays = is_foreign(model_, constant);
    if (!is_float(constant.values.dtype()) && !stays) return {};
    const Request asked = request_for(constant);
    if (stays) return as_stored(constant);
    Decision decision = decide(id, asked);
    decision.is_fixed = asked.rule != nullptr;
    if (decision.note.empty()) decision.note = asked.note;
    if (decision.note.empty() && request_.compress && !decision.compresses)
      decision.note = constant.why_not_weight;
    return decision;
  }

  Decision decide(WeightId id, const Request& asked) {
    const Constant& constant = model_.constants[id];
    const std::optional<WeightCodes> stored = codes_to_keep(constant, asked);
    if (!stored) return asked.scheme.is_float() ? as_floats(id, asked, {}) : encoded(id, asked);
    if (Scheme{stored->method}.is_float()) return as_floats(id, {kFloat16}, {});
    return keep_codes(constant, *stored, writer_);
  }

  /// A weight that came compressed into a graph stays so, unless fewer bits or float32 are asked
  /// for. The writer keeps those that have a `compression` as they are.
  std::optional<WeightCodes> codes_to_keep(const Constant& constant, const Request& asked) const {
    const bool asks_for_floats =
        asked.rule != nullptr ? asked.scheme == kFloat32 : request_.rules.scheme == kFloat32;
    if (format_.is_checkpoint || constant.compression || !constant.layout || asks_for_floats)
      return std::nullopt;
    std::optional<WeightCodes> stored = codes_of(constant.values);
    if (stored && stored->information_bits() > asked.scheme.information_bits()) stored.reset();
    return stored;
  }

  /// Only a format that lacks the type changes it, and then to a wider one.
  Decision as_stored(const Constant& constant) const {
    const DType own = constant.values.dtype();
    const DType dtype = is_float(own) ? format_.storable_float(own) : own;
    return {.action = dtype == own ? Action::Keep : Action::Cast,
            .dtype = dtype,
            .note = constant.why_not_weight};
  }

  /// Whether float16 scales will do depends on the blocks, and a format may choose other blocks.
  Encoding encoding_for(WeightId id, const Scheme& scheme, const Statistics& values) {
    const Constant& constant = model_.constants[id];
    const Scheme fitted = writer_.encoding_for(constant, scheme, values.magnitudes).scheme;
    return writer_.encoding_for(constant, scheme, statistics_.of(id, fitted).magnitudes);
  }

  Decision encoded(WeightId id, const Request& asked) {
    const Constant& constant = model_.constants[id];
    if (constant.compression && writer_.can_keep(constant) &&
        constant.information_bits() <= asked.scheme.information_bits()) {
      if (constant.stored_bytes == constant.values.size_bytes())
        return {.note = "the graph rounds it already, so its codes are stored", .compresses = true};
      return {.note = "compressed already, and no wider than was asked for"};
    }
    if (std::string obstacle = writer_.obstacle(constant, asked.scheme); !obstacle.empty())
      return as_floats(id, {}, std::move(obstacle));
    const Statistics& values =
        statistics_.of(id, fit_groups(asked.scheme, constant.weight_layout()));
    if (!values.finite || (!values.exact_kind.empty() && !asked.overrides_protection()))
      return as_floats(id, {}, exactness(values));

    Decision decision{Action::Encode, encoding_for(id, asked.scheme, values)};
    decision.compresses = true;
    const Encoding& encoding = decision.encoding;
    if (must_be_lossless_ && asked.rule == nullptr &&
        !ternary_magnitude(Matrix(constant.values, encoding.layout)))
      fail(
          "is not ternary, and ternarizing ruins a model that was not trained for it; "
          "pass --scheme ternary to do so all the same");
    if (!values.exact_kind.empty())
      decision.warning = fmt::format("\"{}\" looks like {}, and is compressed only because of {}",
                                     constant.name, values.exact_kind, asked.rule->origin);
    if (encoding.scheme != asked.scheme && asked.scheme.has_group_size()) {
      const bool blocks = asked.scheme.grouping != Grouping::Channels;
      decision.note = fmt::format("{} does not fit its {} {}", asked.scheme,
                                  blocks ? encoding.layout.inputs() : encoding.layout.rows(),
                                  blocks ? "inputs" : "channels");
      if (asked.rule != nullptr && asked.rule->exact_groups)
        fail("{}, which {} asks for; try {}", decision.note, asked.rule->origin, encoding.scheme);
    }
    return decision;
  }

  static std::string exactness(const Statistics& values) {
    if (!values.finite) return "holds NaN or infinity, so it stays exact";
    return values.exact_kind.empty() ? "" : fmt::format("{}, so it stays exact", values.exact_kind);
  }

  /// What narrowing would do beyond rounding, or nothing. In a weight, one tiny value among larger
  /// ones counts for nothing, so only whole channels are looked at.
  std::string harm_of_narrowing_to(DType dtype, WeightId id) {
    const Constant& constant = model_.constants[id];
    const Tensor& values = constant.values;
    if (!constant.is_weight() || std::ranges::max(values.shape()) == values.count())
      return harm_of_narrowing(values, dtype);
    const Magnitudes& magnitudes = statistics_.of(id, kFloat16).magnitudes;
    if (magnitudes.peak > largest_finite(dtype))
      return fmt::format("holds values beyond {}'s range", dtype);
    constexpr float kEightSteps = 0x1p-21F;  // of the smallest float16 values
    return dtype == DType::Float16 && magnitudes.least_group_peak < kEightSteps
               ? "has a channel that is too small for float16"
               : "";
  }

  std::string reason_to_stay_wide(WeightId id, const Request& asked, DType dtype) {
    if (bits_of(dtype) == 16) {
      const Statistics& values = statistics_.of(id, kFloat16);
      if (!values.finite || (!values.exact_kind.empty() && !asked.overrides_protection()))
        return exactness(values);
    }
    const std::string harm = harm_of_narrowing_to(dtype, id);
    return harm.empty()
               ? ""
               : fmt::format("{}, so it stays {}", harm, model_.constants[id].values.dtype());
  }

  /// Says what narrowing does in a format that has no wider type. Throws if even the largest value
  /// would be lost.
  std::optional<std::string> note_on_forced_narrowing(WeightId id, const Request& asked,
                                                      DType dtype) {
    const Statistics& values = statistics_.of(id, kFloat16);
    if (!values.finite) return "holds NaN or infinity, so it is not compressed";
    if (!values.exact_kind.empty() && !asked.overrides_protection())
      return fmt::format("{}, so it is not compressed", values.exact_kind);
    const std::string harm = harm_of_narrowing_to(dtype, id);
    if (harm.empty()) return std::nullopt;
    const std::string note = fmt::format("{}, and this format has no wider type", harm);
    const float peak = values.magnitudes.peak;
    if (!(std::abs(rounded_to(dtype, peak) - peak) <= peak / 100))
      fail("{}; write .safetensors, or leave it out with --drop", note);
    return note;
  }

  /// Stores plain values, which are narrowed if that is asked for and safe.
  Decision as_floats(WeightId id, const Request& asked, std::string note) {
    const Constant& constant = model_.constants[id];
    const DType own = constant.values.dtype();
    const bool pinned = asked.rule != nullptr && asked.scheme == kFloat32 && !format_.only_float;
    const bool halves = asked.scheme.bits == 16;
    DType dtype = pinned ? own : plain_type_.value_or(own);
    if (halves) dtype = asked.scheme == kBFloat16 ? DType::BFloat16 : DType::Float16;
    const bool decodes = format_.is_checkpoint && !request_.compress;
    if (constant.compression && !decodes && writer_.can_keep(constant) &&
        constant.information_bits() <= bits_of(dtype))
      return {.note = halves ? "compressed already" : std::move(note)};

    if (own != dtype && bits_of(dtype) <= bits_of(own)) {
      if (format_.only_float) {
        note = note_on_forced_narrowing(id, asked, dtype).value_or(note);
      } else if (std::string reason = reason_to_stay_wide(id, asked, dtype); !reason.empty()) {
        dtype = own;
        note = std::move(reason);
      }
    }
    dtype = format_.storable_float(dtype);
    if (dtype == own && !constant.compression) return {.note = std::move(note)};
    return {.action = Action::Cast,
            .dtype = dtype,
            .note = std::move(note),
            .compresses = halves && bits_of(dtype) < constant.information_bits()};
  }

  const Model& model_;
  const Writer& writer_;
  const Capabilities& format_;
  const PlanRequest& request_;
  StatisticsCache& statistics_;
  const RuleIndex rule_index_;
  std::vector<std::atomic<bool>> matched_;
  Scheme scheme_;
  bool must_be_lossless_;
  std::optional<DType> plain_type_;
};

}  // namespace

Plan make_plan(const Model& model, const Writer& writer, const PlanRequest& request,
               StatisticsCache& statistics) {
  return Planner(model, writer, request, statistics).run();
}

}  // namespace snugfit
