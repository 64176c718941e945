#include "codec/grid/search_schedule.h"

#include <array>

namespace snugfit {

SearchSchedule search_schedule(const Encoding& encoding, int64_t group_size) {
  // Few levels and long groups gain from clipping their largest values. In a short group the error
  // is jagged in the scale, so scales above the smallest that fits are worth trying too.
  struct Span {
    float least_short, least_long, most;
    int tries;
  };
  constexpr std::array<Span, 8> kByBits{{{0.30F, 0.10F, 1.0F, 8},  // ternary
                                         {0.35F, 0.12F, 1.0F, 10},
                                         {0.60F, 0.25F, 1.1F, 10},
                                         {0.80F, 0.45F, 1.12F, 10},
                                         {0.90F, 0.65F, 1.1F, 10},
                                         {0.95F, 0.80F, 1.06F, 8},
                                         {0.98F, 0.92F, 1.04F, 6},
                                         {0.99F, 0.98F, 1.02F, 3}}};
  const Scheme& scheme = encoding.scheme;
  Span span = kByBits.at(scheme.is_ternary() ? 0 : scheme.bits - 1);
  const bool is_long = group_size > 128;
  // Fitting an offset too does the work of most tries, and leaves no use for wider grids.
  if (encoding.table_form == TableForm::FreeOffsets)
    span = {(1 + span.least_short) / 2, span.least_long, 1.02F, span.tries / 2};
  const float least = is_long ? span.least_long : span.least_short;
  const float most = is_long ? 1.0F : span.most;
  const float spacing = (most - least) / static_cast<float>(span.tries);

  SearchSchedule schedule{.fractions = {1.0F}};
  for (int i = 0; i < span.tries; ++i)
    schedule.fractions.push_back(least + spacing * (static_cast<float>(i) + 0.5F));
  if (scheme.bits > 6) return schedule;
  if (scheme.asymmetric) schedule.refinements = {{1.0F, 1.0F}, {1.0F, -1.0F}};
  if (is_long) {
    schedule.refinements.emplace_back(1 + spacing / 2, 0.0F);
    schedule.refinements.emplace_back(1 - spacing / 2, 0.0F);
  }
  schedule.refinements.emplace_back(1.0F, 0.0F);
  return schedule;
}

}  // namespace snugfit
