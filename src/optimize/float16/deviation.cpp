#include "optimize/float16/deviation.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/cast.h"
#include "graph/output_kinds.h"

namespace snugfit {
namespace {

/// Over the places where the reference has an ordinary number.
double rms_difference(const Tensor& reference, const Tensor& candidate) {
  constexpr float kFiller = -1e8F;
  // A decision within a loop or a branch has changed a size, which is no matter of precision.
  if (reference.count() != candidate.count() || reference.count() == 0) return 0;
  const std::vector<float> expected = to_floats(reference);
  const std::vector<float> actual = to_floats(candidate);
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i)
    if (std::isfinite(expected[i]) && expected[i] > kFiller)
      squares += std::pow(double{actual[i]} - expected[i], 2);
  return std::isfinite(squares) ? std::sqrt(squares / static_cast<double>(expected.size()))
                                : HUGE_VAL;
}

/// The least size against which a value's error is measured. An error in what is all but silent
/// beside the value's usual size does not matter, and a few numbers may be near zero by chance.
double least_scale(const std::string& value, std::span<const Trace> traces, bool first_is_typical) {
  constexpr int64_t kFew = 8;
  const Fingerprint* first = traces.front().find(value);
  if (first == nullptr) return 0;
  std::vector<double> sizes;
  for (const Trace& trace : traces) sizes.push_back(trace.values.at(value).rms());
  std::ranges::sort(sizes);
  const double usual = std::max(first_is_typical ? first->rms() : 0, sizes[sizes.size() / 2]);
  return usual * (first->count() < kFew ? 0.25 : 0.01);
}

}  // namespace

std::vector<Deviation> deviations(const Graph& graph, const Tracer& tracer,
                                  const std::vector<Trace>& candidate, bool first_is_typical) {
  const std::vector<Trace>& reference = tracer.reference();
  std::vector<Deviation> found(reference.size());
  const auto note = [&](size_t sample, const std::string& value, double difference, double least) {
    const double scale = std::max(reference[sample].values.at(value).rms(), least);
    const double error = scale > 0 ? difference / scale : difference;
    if (error > found[sample].error) found[sample] = {error, value};
  };
  const OutputKinds kinds(&graph);
  for (const std::string& output : graph.main.outputs) {
    if (tracer.decisions().contains(output) || !candidate.front().tensors.contains(output))
      continue;
    // A sigmoid's scale is 1, however near zero all its values are.
    const bool is_bounded = kinds.of(output, reference.front().tensors.at(output)).is_bounded;
    const double least =
        std::max(least_scale(output, reference, first_is_typical), is_bounded ? 0.02 : 0);
    for (size_t i = 0; i < found.size(); ++i)
      note(i, output,
           rms_difference(reference[i].tensors.at(output), candidate[i].tensors.at(output)), least);
  }
  for (const auto& [decision, node] : tracer.decisions()) {
    for (size_t i = 0; i < found.size(); ++i) {
      if (reference[i].error_in(candidate[i], decision) == 0) continue;
      for (const std::string& operand : node->inputs) {
        const double error = reference[i].error_in(candidate[i], operand);
        if (error == 0) continue;
        const double size = reference[i].values.at(operand).rms();
        note(i, operand, std::isinf(error) ? error : error * size,
             least_scale(operand, reference, first_is_typical));
      }
    }
  }
  return found;
}

}  // namespace snugfit
