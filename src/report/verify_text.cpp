#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "report/table.h"
#include "report/verdict_text.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

std::string number(std::optional<double> value) {
  return value && !std::isnan(*value) ? fmt::format("{:.3g}", *value) : "-";
}

/// Each of the first sentences on a line of its own, after `lead`.
std::string lines(std::string_view lead, const std::vector<std::string>& sentences) {
  constexpr size_t kShown = 15;
  std::string text;
  for (const std::string& sentence : std::span(sentences).first(std::min(kShown, sentences.size())))
    text += fmt::format("{}{}\n", lead, sentence);
  return sentences.size() > kShown
             ? fmt::format("{}{}and {} more\n", text, lead, sentences.size() - kShown)
             : text;
}

/// How much data a verdict rests on.
std::string basis_text(const VerifyResult& result) {
  if (result.kind == "weights")
    return fmt::format("{} within {:.3g}; no outputs were compared",
                       count_text(result.cases, "tensor"), *result.max_error);
  if (result.kind == "folder") return count_text(std::ssize(result.units), "model");
  if (result.kind != "outputs") return count_text(result.cases, "case");
  if (result.transcripts && result.transcripts->words > 0)
    return fmt::format("on {} with {}", count_text(result.cases, "sample"),
                       count_text(result.transcripts->words, "word"));
  return result.synthetic ? fmt::format("on {}, which can show a broken conversion but not quality",
                                        count_text(result.cases, "synthetic sample"))
                          : "on " + count_text(result.cases, "sample");
}

std::string comparisons_text(const VerifyResult& result) {
  constexpr size_t kShown = 12;
  const bool weights = result.kind == "weights";
  std::vector<Comparison> rows = result.outputs;
  if (rows.size() > kShown)
    std::ranges::stable_sort(rows, std::greater(), [](const Comparison& c) {
      return std::tuple(c.verdict == Verdict::Failed, c.new_non_finite > 0,
                        std::fmax(c.error, 0.0));
    });
  std::vector<std::string> header{
      weights ? "tensor" : "output", "relative L2", "largest", "SNR dB", "cosine", "new NaNs"};
  if (!weights) header.insert(header.end(), {"changed decisions", "worst sample"});
  Table table("lrrrrrrl", header);
  std::string judged;
  std::string changes;
  for (const Comparison& row : std::span(rows).first(std::min(kShown, rows.size()))) {
    const std::string name =
        row.runtime.empty() ? row.name : fmt::format("{} ({})", row.name, row.runtime);
    const bool is_measured = !std::isnan(row.error);
    std::vector<std::string> cells{name,
                                   number(row.error),
                                   number(row.max_difference),
                                   number(row.snr_db),
                                   is_measured ? fmt::format("{:.6f}", row.cosine) : "-",
                                   fmt::to_string(row.new_non_finite)};
    if (!weights && is_measured)
      cells.insert(cells.end(), {fmt::format("{} of {}", row.changed_decisions, row.decisions),
                                 fmt::format("{}: {}", row.worst_sample, number(row.worst_error))});
    table.add(cells);
    if (!weights && !row.measures.empty())
      judged += fmt::format("  {}, as {}: {}\n", name, row.kind, measures_text(row.measures));
    if (!weights && row.kind != "audio" && !row.changed_samples.empty() && !result.synthetic)
      changes += fmt::format("  decisions of {} changed for {}\n", name,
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
  return fmt::format("{} against {}: {}\n{}{}{}{}", result.candidate, result.reference, basis,
                     table.text(), more, judged, changes);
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
               unit.verdict == Verdict::Failed ? "FAILED"
               : bits                          ? "exact"
                                               : std::string(verdict_text(unit.verdict)),
               fmt::to_string(unit.cases), fmt::to_string(unit.wrong_cases),
               number(bits ? unit.smallest_logit : unit.error), fmt::to_string(unit.bytes)});
    if (!unit.passed) failed += "\n" + details(unit);
  }
  return fmt::format("{}{}/{} {}{}, {} bytes in all\n{}", table.text(), result.passed_units,
                     result.units.size(), bits ? "exact" : "passed",
                     result.whole_domain ? " over every possible input" : "", result.bytes, failed);
}

}  // namespace

std::string to_text(const VerifyResult& result) {
  std::string text = details(result);
  if (const auto& words = result.transcripts)
    text += fmt::format("  {}{}{}\n{}", words_text(*words), words->measures.empty() ? "" : "\n  ",
                        measures_text(words->measures), word_changes_text(*words, ""));
  if (result.verdict == Verdict::NothingShown)
    return printable(text + lines("NOTHING SHOWN: ", result.doubts));
  text += lines("Note: ", result.doubts) + lines("FAILED: ", result.failures);
  if (!result.first_layer.empty())
    text += fmt::format("They first part at {}\n", result.first_layer);
  if (result.passed) text += fmt::format("PASSED: {}\n", basis_text(result));
  return printable(text);
}

std::string to_text(const RunResult& result) {
  constexpr size_t kShown = 40;
  // Transcripts are printed alone, so that they can be piped.
  if (!result.transcripts.empty()) return printable(transcripts_text(result.transcripts));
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
