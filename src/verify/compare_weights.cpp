#include "verify/compare_weights.h"

#include <algorithm>
#include <map>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "verify/foreign_tensors.h"
#include "verify/output_check.h"
#include "verify/verdict.h"

namespace snugfit {
namespace {

std::map<std::string, Tensor> tensors_by_name(const Model& model) {
  std::map<std::string, Tensor> tensors;
  for (const Constant& constant : model.constants) {
    tensors.emplace(constant.name, constant.values);
    for (const std::string& alias : constant.aliases) tensors.emplace(alias, constant.values);
  }
  return tensors;
}

Finding compare_tensors(const std::string& name, const Tensor& expected, const Tensor& actual,
                        double max_error) {
  const auto comparable = [](const Tensor& t) {
    return is_numeric(t.dtype()) ? t : t.viewed_as(DType::UInt8, {t.size_bytes()});
  };
  Difference difference(name);
  difference.add(comparable(expected), comparable(actual), "");
  Finding finding{difference.result()};
  Comparison& comparison = finding.comparison;
  comparison.kind = name_of(is_float(expected.dtype()) ? OutputKind::Floats : OutputKind::Integers);
  measure_relative_error(is_float(expected.dtype()) ? max_error : 0, finding);
  add_broken_values(comparison, /*shapes_may_differ=*/false, finding.failures);
  comparison.verdict = finding.failures.empty() ? Verdict::Passed : Verdict::Failed;
  return finding;
}

}  // namespace

VerifyResult compare_weights(const ModelPtr& reference, const ModelPtr& candidate,
                             std::optional<double> max_error) {
  if (are_quantized_differently(*reference, *candidate))
    return compare_weights(with_foreign_decoded(*reference), with_foreign_decoded(*candidate),
                           max_error);
  const double limit = limits_for({reference}, {candidate}, false, max_error).relative_error;
  VerifyResult result{.reference = reference->path,
                      .candidate = candidate->path,
                      .kind = "weights",
                      .max_error = limit};
  const std::map<std::string, Tensor> expected = tensors_by_name(*reference);
  const std::map<std::string, Tensor> actual = tensors_by_name(*candidate);
  std::vector<std::string> names;
  std::vector<int64_t> sizes;
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name)) {
      result.failures.push_back(fmt::format("the candidate lacks the tensor \"{}\"", name));
      continue;
    }
    names.push_back(name);
    sizes.push_back(tensor.count());
  }
  for (const auto& [name, tensor] : actual)
    if (!expected.contains(name))
      result.warnings.push_back(fmt::format("only the candidate has the tensor \"{}\"", name));
  std::vector<Finding> findings(names.size());
  for_each_tensor(sizes, [&](size_t i) {
    findings[i] = compare_tensors(names[i], expected.at(names[i]), actual.at(names[i]), limit);
  });
  for (const std::string& name : changed_foreign_tensors(*reference, *candidate)) {
    Finding& finding = findings[std::ranges::lower_bound(names, name) - names.begin()];
    finding.failures = {"has changed, although another tool's codes and scales must stay exact"};
    finding.comparison.verdict = Verdict::Failed;
  }
  for (const Finding& finding : findings) {
    const Comparison& tensor = result.outputs.emplace_back(finding.comparison);
    for (const std::string& failure : finding.failures)
      result.failures.push_back(fmt::format("tensor \"{}\" {}", tensor.name, failure));
    if (result.first_layer.empty() && !finding.failures.empty()) result.first_layer = tensor.name;
  }
  result.cases = std::ssize(names);
  result.error = largest_error(result.outputs);
  const bool has_values = std::ranges::any_of(result.outputs, is_measured);
  if (!has_values) result.doubts.emplace_back("the reference has no finite values");
  conclude(result, has_values);
  return result;
}

}  // namespace snugfit
