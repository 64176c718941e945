#include "nn/sequence.h"

namespace snugfit::nn {

Value valid_places(const Size& count, const Value& lengths, int64_t step, int64_t offset) {
  Value places = unsqueeze(count_up(*lengths.net, count), {0});
  if (step != 1) places = places * step;
  if (offset != 0) places = places + offset;
  return less(places, unsqueeze(lengths, {1}));
}

Value count_valid(const Value& valid) {
  return squeeze(reduce("ReduceSum", cast(valid, DType::Int32), {1}), 1);
}

}  // namespace snugfit::nn
