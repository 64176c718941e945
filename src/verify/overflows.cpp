#include "verify/overflows.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "engine/walker.h"

namespace snugfit {

std::set<std::string> find_overflows(const Graph& graph, std::vector<Sample> samples) {
  constexpr float kSafePeak = 32752;  // half of fp16's range, for inputs that we have not seen
  constexpr float kMaskLike = -1e8F;
  std::set<std::string> found;
  Walker(graph, std::move(samples))
      .advance(
          graph.main.nodes.size(),
          [&](const std::string& name) { return graph.type_of(name).dtype == DType::Float32; },
          [&](size_t, const std::string& name, const Tensor& value) {
            const auto is_large = [](float x) {
              return std::isfinite(x) && x > kMaskLike && std::abs(x) > kSafePeak;
            };
            if (std::ranges::any_of(to_floats(value), is_large)) found.insert(name);
          });
  return found;
}

}  // namespace snugfit
