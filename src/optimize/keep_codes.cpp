#include "optimize/keep_codes.h"

#include <cmath>

#include "base/error.h"
#include "base/floats.h"
#include "codec/scheme_names.h"
#include "codec/transcode.h"
#include "optimize/statistics.h"

namespace snugfit {
namespace {

/// With smaller blocks, the scales would take more room than int8 codes do.
constexpr int64_t kSmallestBlock = 4;

/// The schemes that might take these codes, from the smallest to the largest.
std::vector<Scheme> schemes_to_try(Scheme own) {
  std::vector<Scheme> schemes{own};
  if (own.is_ternary()) own.method = kInt8.method;
  for (; own.bits <= 8; ++own.bits) {
    schemes.push_back(own);
    if (!own.is_integer()) continue;
    schemes.push_back(own);
    schemes.back().asymmetric = true;
  }
  return schemes;
}

/// These magnitudes make a writer choose fp16 for the tables only if that changes none of their
/// entries.
Magnitudes magnitudes_for(const WeightCodes& stored) {
  const std::vector<float> scales = to_floats(stored.scales);
  std::vector<float> halves = scales;
  round_to(DType::Float16, halves);
  return halves == scales ? Magnitudes{1, 1} : Magnitudes{HUGE_VALF, 0};
}

}  // namespace

Decision keep_codes(const Constant& weight, const WeightCodes& stored, const Writer& writer) {
  const std::optional<Scheme> own = scheme_of(stored, weight.weight_layout());
  const bool has_tiny_blocks = own && own->grouping == Grouping::Block &&
                               own->group_size * weight.weight_layout().taps() < kSmallestBlock;
  if (own && !has_tiny_blocks) {
    const Magnitudes magnitudes = magnitudes_for(stored);
    for (const Scheme& scheme : schemes_to_try(*own)) {
      if (!writer.capabilities.can_store(scheme)) continue;
      const Encoding encoding = writer.encoding_for(weight, scheme, magnitudes);
      if (can_transcode(stored, encoding))
        return {.action = Action::Encode,
                .encoding = encoding,
                .note = encoding.table_form == TableForm::BytePalette
                            ? "keeps its codes, with its palette rounded to int8"
                            : "compressed already, so it keeps its codes",
                .compresses = true};
    }
  }
  const Statistics values = statistics_of(weight);
  if (!values.finite)
    return {.warning = fmt::format("\"{}\" holds NaN or infinity, so it is no longer compressed",
                                   weight.name)};
  return {
      .action = Action::Encode,
      .encoding = writer.encoding_for(weight, kInt8, values.magnitudes),
      .warning =
          stored.is_rotated()
              ? "some int8 weights are stored in a rotated basis, which cannot be kept, so "
                "they are rounded again; for the least error, compress the float model"
              : fmt::format("this format cannot hold {} of \"{}\", so it is rounded to int8",
                            own ? fmt::format("the {} codes", *own) : "the scales", weight.name),
      .compresses = true};
}

}  // namespace snugfit
