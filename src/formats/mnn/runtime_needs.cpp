#include "formats/mnn/runtime_needs.h"

#include <algorithm>
#include <span>

#include "formats/mnn/schema.h"

namespace snugfit::mnn {
namespace {

bool is_any(int32_t type, std::initializer_list<OpKind> kinds) {
  return std::ranges::count(kinds, type, &OpKind::type) > 0;
}

/// The inputs whose values MNN reads when it works out an op's sizes.
std::span<const int64_t> sizing_inputs(int32_t type, std::span<const int64_t> inputs) {
  using namespace op;
  const auto part = [&](size_t first, size_t count) {
    const auto rest = inputs.subspan(std::min(first, inputs.size()));
    return rest.first(std::min(count, rest.size()));
  };
  if (is_any(type, {kNonZero, kRandomNormal, kRandomUniform, kRange})) return inputs;
  if (is_any(type, {kFill})) return part(0, 1);
  if (is_any(type, {kGather, kScatterNd})) return part(2, 1);
  if (is_any(type, {kBroadcastTo, kCumSum, kInterp, kPadding, kReduction, kReshape, kSqueeze,
                    kStridedSlice, kTile, kTopK, kUnsqueeze}))
    return part(1, inputs.size());
  return {};
}

}  // namespace

void RuntimeNeeds::add_op(int32_t type, const Shape& inputs, const Shape& outputs) {
  const auto is_known = [&](int64_t tensor) { return known_before_running_.contains(tensor); };
  if (!std::ranges::all_of(sizing_inputs(type, inputs), is_known)) has_sizes_from_values_ = true;
  if (is_any(type, {op::kShape, op::kSize}) ||
      (type != op::kInput.type && std::ranges::all_of(inputs, is_known)))
    known_before_running_.insert(outputs.begin(), outputs.end());
}

Version RuntimeNeeds::version() const {
  const int minor = has_half_scales ? 6 : has_subgraphs ? 4 : 2;
  const char* api = has_subgraphs || has_sizes_from_values_ ? ", Module API" : "";
  return {minor, "MNN 3." + std::to_string(minor) + api};
}

}  // namespace snugfit::mnn
