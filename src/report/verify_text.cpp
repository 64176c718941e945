#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "report/table.h"
#include "report/word_changes.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

std::string number(std::optional<double> value) {
  return value ? fmt::format("{:.3g}", *value) : "-";
}

std::string comparisons_text(const VerifyResult& result) {
  constexpr size_t kShown = 12;
  const bool weights = result.kind == "weights";
  std::vector<Comparison> rows = result.outputs;
  if (rows.size() > kShown)
    std::ranges::stable_sort(rows, std::greater(), [](const Comparison& c) {
      return std::pair(c.new_non_finite > 0, c.error);
    });
  std::vector<std::string> header{
      weights ? "tensor" : "output", "relative L2", "largest", "SNR dB", "cosine", "new NaNs"};
  if (!weights) header.insert(header.end(), {"changed decisions", "worst sample"});
  Table table("lrrrrrrl", header);
  std::string changes;
  for (const Comparison& row : std::span(rows).first(std::min(kShown, rows.size()))) {
    std::vector<std::string> cells{
        row.runtime.empty() ? row.name : fmt::format("{} ({})", row.name, row.runtime),
        number(row.error),
        number(row.max_difference),
        number(row.snr_db),
        fmt::format("{:.6f}", row.cosine),
        fmt::to_string(row.new_non_finite)};
    if (!weights)
      cells.insert(cells.end(), {fmt::format("{} of {}", row.changed_decisions, row.decisions),
                                 fmt::format("{}: {}", row.worst_sample, number(row.worst_error))});
    table.add(cells);
    if (!weights && !row.changed_samples.empty() && !result.synthetic)
      changes += fmt::format("  decisions of {} changed for {}\n", row.name,
                             fmt::join(row.changed_samples, ", "));
  }
  const std::string more =
      rows.size() > kShown
          ? fmt::format("  and {} more, with smaller errors\n", rows.size() - kShown)
          : "";
  const std::string basis =
      weights ? count_text(result.cases, "tensor")
              : fmt::format("{} from {}, run by {}", count_text(result.cases, "sample"),
                            result.inputs, result.runtime);
  return fmt::format("{} against {}: {}\n{}{}{}", result.candidate, result.reference, basis,
                     table.text(), more, changes);
}

std::string cases_text(const VerifyResult& result) {
  std::string text = fmt::format(
      "{} against {}: {} of {} cases right ({}), smallest |logit| {}, run by {}\n",
      result.candidate, result.reference, result.cases - result.wrong_cases, result.cases,
      result.whole_domain ? "every possible input" : "not every possible input",
      number(result.smallest_logit), result.runtime);
  Table table("rlll", {"case", "inputs", "expected", "got"});
  for (const Counterexample& wrong : result.counterexamples)
    table.add({fmt::to_string(wrong.index), wrong.inputs, wrong.expected, wrong.actual});
  return result.counterexamples.empty() ? text : text + table.text();
}

std::string details(const VerifyResult& result) {
  if (result.kind == "outputs" || result.kind == "weights") return comparisons_text(result);
  if (result.kind != "folder") return cases_text(result);
  const bool bits = result.smallest_logit.has_value();
  Table table("llrrrr",
              {"model", "", "cases", "wrong", bits ? "smallest |logit|" : "relative L2", "bytes"});
  std::string failed;
  for (const VerifyResult& unit : result.units) {
    table.add({std::filesystem::path(unit.candidate).stem(),
               !unit.passed ? "FAILED"
               : bits       ? "exact"
                            : "passed",
               fmt::to_string(unit.cases), fmt::to_string(unit.wrong_cases),
               number(bits ? unit.smallest_logit : unit.error), fmt::to_string(unit.bytes)});
    if (!unit.passed) failed += "\n" + details(unit);
  }
  return fmt::format("{}{}/{} {}{}, {} bytes in all\n{}", table.text(), result.passed_units,
                     result.units.size(), bits ? "exact" : "passed",
                     result.whole_domain ? " over every possible input" : "", result.bytes, failed);
}

}  // namespace

std::string word_changes_text(const Transcripts& transcripts, const std::string& prefix) {
  constexpr size_t kShown = 10;
  const size_t count = transcripts.changes.size();
  std::string text;
  for (const WordChange& change : std::span(transcripts.changes).first(std::min(kShown, count)))
    text += fmt::format("  {}{}: \"{}\" -> \"{}\"\n", prefix, change.sample, change.reference,
                        change.candidate);
  return count > kShown
             ? fmt::format("{}  {}and more, which --json and --report list\n", text, prefix)
             : text;
}

std::string to_text(const VerifyResult& result) {
  constexpr size_t kShown = 15;
  std::string text = details(result);
  if (const auto& words = result.transcripts)
    text += fmt::format("word error rate against the reference: {:.3g}% ({} of {} words)\n{}",
                        100 * words->word_error_rate, words->word_errors, words->words,
                        word_changes_text(*words, ""));
  for (const std::string& failure :
       std::span(result.failures).first(std::min(kShown, result.failures.size())))
    text += fmt::format("FAILED: {}\n", failure);
  if (!result.first_layer.empty())
    text += fmt::format("They first part at {}\n", result.first_layer);
  if (result.passed)
    text +=
        result.max_error ? fmt::format("PASSED: within {:.3g}\n", *result.max_error) : "PASSED\n";
  return printable(text);
}

std::string to_text(const RunResult& result) {
  constexpr size_t kShown = 40;
  Table table("lll", {});
  for (const Port& array : std::span(result.arrays).first(std::min(kShown, result.arrays.size())))
    table.add({array.name, array.dtype, fmt::format("[{}]", fmt::join(array.shape, ", "))});
  return printable(fmt::format(
      "{}: {} from {}, run by {}\n{}{}", result.model, count_text(result.samples, "sample"),
      result.inputs, result.runtime, table.text(),
      result.output.empty()
          ? ""
          : fmt::format("{} written to {}\n", count_text(std::ssize(result.arrays), "array"),
                        result.output)));
}

}  // namespace snugfit
