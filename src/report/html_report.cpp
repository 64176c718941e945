#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "report/html_page.h"
#include "report/profile_report.h"
#include "report/verdict_text.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

using Rows = std::vector<std::vector<Cell>>;

Cell percent(std::optional<double> value) {
  return value && !std::isnan(*value) ? Cell{fmt::format("{:.3g}%", 100 * *value), value}
                                      : Cell{"-"};
}
Cell real(std::optional<double> value) {
  return value && !std::isnan(*value) ? Cell{fmt::format("{:.4g}", *value), value} : Cell{"-"};
}
Cell count(int64_t value) { return {fmt::to_string(value), static_cast<double>(value)}; }
Cell size(int64_t bytes) { return {size_text(bytes), static_cast<double>(bytes)}; }

void add_comparison(const VerifyResult& result, HtmlPage& page) {
  for (const std::string& failure : result.failures) page.paragraph(failure, "failed");
  for (const std::string& doubt : result.doubts) page.paragraph(doubt, "note");
  if (!result.first_layer.empty()) page.paragraph("They first part at " + result.first_layer);
  if (!result.runtime.empty())
    page.paragraph(
        fmt::format("{} from {}, run by {}.", count_text(result.cases, "case"),
                    result.inputs.empty() ? "every possible input" : result.inputs, result.runtime),
        "note");
  Rows outputs;
  Rows samples;
  for (const Comparison& output : result.outputs) {
    const std::string name =
        output.runtime.empty() ? output.name : fmt::format("{} ({})", output.name, output.runtime);
    outputs.push_back({{name},
                       percent(output.error),
                       real(output.max_difference),
                       real(output.snr_db),
                       real(output.cosine),
                       {fmt::format("{} of {}", output.changed_decisions, output.decisions),
                        static_cast<double>(output.changed_decisions)},
                       count(output.new_non_finite),
                       {fmt::format("{}: {}", output.kind, measures_text(output.measures))}});
    for (const SampleError& sample : output.worst_samples)
      samples.push_back({{sample.sample}, {name}, percent(sample.error)});
  }
  page.table({result.kind == "weights" ? "Tensor" : "Output", "Relative L2", "Largest difference",
              "SNR, dB", "Cosine", "Changed decisions", "New NaNs", "Judged as"},
             outputs);
  page.table({"Worst samples", "Output", "Relative L2"}, samples);
  if (const auto& words = result.transcripts) {
    page.paragraph(words_text(*words) + ".");
    Rows changes;
    for (const WordChange& change : words->changes)
      changes.push_back({{change.sample}, {change.reference}, {change.candidate}});
    page.table({"Sample", "The source said", "Now it says"}, changes);
  }
  if (result.smallest_logit)
    page.paragraph(fmt::format("{} of {} cases are wrong. The smallest |logit| is {:.3g}.",
                               result.wrong_cases, result.cases, *result.smallest_logit));
  Rows wrong;
  for (const Counterexample& example : result.counterexamples)
    wrong.push_back({count(example.index), {example.inputs}, {example.expected}, {example.actual}});
  page.table({"Case", "Inputs", "Expected", "Got"}, wrong);
}

std::vector<const WriteResult*> models_of(const WriteResult& result) {
  std::vector<const WriteResult*> models;
  for (const WriteResult& model : result.models) models.push_back(&model);
  return models.empty() ? std::vector{&result} : models;
}

/// Tensors whose names differ only in their numbers are one kind: the same layer of each block.
void add_byte_shares(const WriteResult& result, HtmlPage& page) {
  constexpr size_t kShown = 10;
  std::map<std::string, int64_t> kinds;
  int64_t rest = result.bytes_after;
  for (const WriteResult* model : models_of(result)) {
    for (const TensorResult& tensor : model->tensors) {
      std::string kind;
      for (const char c : tensor.name)
        if (c < '0' || c > '9' || !kind.ends_with('*')) kind += c >= '0' && c <= '9' ? '*' : c;
      kinds[fmt::format("{} ({})", kind, tensor.encoding)] += tensor.bytes;
    }
  }
  std::vector<std::pair<std::string, int64_t>> sizes(kinds.begin(), kinds.end());
  std::ranges::stable_sort(sizes, std::greater(), [](const auto& entry) { return entry.second; });
  sizes.resize(std::min(kShown, sizes.size()));
  for (const auto& [kind, bytes] : sizes) rest -= bytes;
  sizes.emplace_back("everything else", std::max<int64_t>(rest, 0));
  page.bars(sizes);
}

void add_details(const WriteResult& result, HtmlPage& page) {
  page.heading("Where the bytes go");
  add_byte_shares(result, page);
  Rows tensors;
  Rows left;
  for (const WriteResult* model : models_of(result)) {
    const std::string prefix =
        result.models.size() > 1 ? std::filesystem::path(model->output).stem().string() + "/" : "";
    for (const TensorResult& tensor : model->tensors) {
      const Cell shape{shape_text(tensor.shape), static_cast<double>(element_count(tensor.shape))};
      if (tensor.is_weight || tensor.changed)
        tensors.push_back({{prefix + tensor.name},
                           shape,
                           {tensor.encoding},
                           size(tensor.bytes),
                           real(tensor.bits_per_weight),
                           percent(tensor.error)});
      if (!tensor.changed && !tensor.note.empty())
        left.push_back({{prefix + tensor.name}, shape, size(tensor.bytes), {tensor.note}});
    }
    if (const auto& fit = model->calibration) page.paragraph(to_text(*fit));
    if (!model->comparison || model == &result) continue;
    page.heading("Outputs of " + model->output);
    add_comparison(*model->comparison, page);
  }
  if (result.comparison) {
    page.heading("Outputs");
    add_comparison(*result.comparison, page);
  }
  page.heading("Left uncompressed");
  if (left.empty()) page.paragraph("Only biases, norms and other small constants.", "note");
  page.table({"Tensor", "Shape", "Size", "Why"}, left);
  page.heading("Tensors");
  page.table({"Tensor", "Shape", "Encoding", "Size", "Bits", "Weight error"}, tensors);
}

std::optional<double> output_error(const WriteResult& result) {
  std::optional<double> error;
  for (const VerifyResult* comparison : comparisons_of(result)) {
    if (std::isnan(comparison->error)) return std::nullopt;
    error = std::max(error.value_or(0), comparison->error);
  }
  return error;
}

const Transcripts* transcripts_of(const WriteResult& result) {
  for (const VerifyResult* comparison : comparisons_of(result))
    if (comparison->transcripts) return &*comparison->transcripts;
  return nullptr;
}

/// A recognizer's variants: word errors against size, with the source among them.
void add_word_errors(const std::vector<Variant>& variants, HtmlPage& page) {
  const std::optional<WordErrorRates>& source = transcripts_of(variants.front())->rates;
  std::vector<Point> points;
  Rows rows;
  if (source)
    points.push_back(
        {"source", static_cast<double>(variants.front().bytes_before), source->reference});
  for (const Variant& variant : variants) {
    const Transcripts& words = *transcripts_of(variant);
    points.push_back({variant.name, static_cast<double>(variant.bytes_after),
                      words.rates ? words.rates->candidate : words.word_error_rate});
    rows.push_back({{variant.name}, size(variant.bytes_after), percent(words.word_error_rate)});
    if (const auto& rates = words.rates)
      rows.back().insert(
          rows.back().end(),
          {percent(rates->candidate),
           {fmt::format("{:+.2f}", 100 * rates->added), rates->added},
           {fmt::format("{:+.2f} to {:+.2f}", 100 * rates->added_low, 100 * rates->added_high),
            rates->added_high},
           percent(static_cast<double>(rates->worse_clips) / static_cast<double>(rates->clips))});
  }
  page.scatter(points, source ? "Word error rate, by size" : "Changed words, by size",
               HtmlPage::Scale::Linear);
  std::vector<std::string> header{"Variant", "Size", "Changed words"};
  if (source)
    header.insert(header.end(),
                  {"Word error rate", "Points added", "95% interval", "Clips that got worse"});
  page.table(header, rows);
}

std::string variants_page(const std::string& title, const SweepResult& sweep) {
  const std::vector<Variant>& variants = sweep.variants;
  HtmlPage page(title);
  add_shipping_advice(sweep, page);
  const bool compared = verdict_of(variants.front()).has_value();
  page.paragraph(fmt::format("The source takes {}.{}", size_text(variants.front().bytes_before),
                             compared ? "" : " Outputs were not compared with the source's."),
                 "note");
  if (std::ranges::all_of(variants, transcripts_of)) add_word_errors(variants, page);
  std::vector<Point> points;
  Rows rows;
  std::vector<std::string> header{"Variant",      "Size",         "Smaller by", "Bits",
                                  "Weight error", "Output error", "Needs"};
  if (compared) header.emplace_back("Verdict");
  for (const Variant& variant : variants) {
    if (const auto error = compared ? output_error(variant) : variant.weight_error)
      points.push_back({variant.name, static_cast<double>(variant.bytes_after), *error});
    const double ratio = static_cast<double>(variant.bytes_before) /
                         static_cast<double>(std::max<int64_t>(1, variant.bytes_after));
    rows.push_back({{variant.name},
                    size(variant.bytes_after),
                    {fmt::format("{:.2f}x", ratio), ratio},
                    real(variant.bits_per_weight),
                    percent(variant.weight_error),
                    percent(output_error(variant)),
                    {variant.minimum_os}});
    if (compared) rows.back().push_back({std::string(verdict_text(*verdict_of(variant)))});
  }
  page.scatter(points, compared ? "Output error (relative L2), by size"
                                : "Weight error (relative L2), by size");
  page.table(header, rows);
  for (const Variant& variant : variants) {
    page.open_fold(variant.name, &variant == &variants.front());
    add_details(variant, page);
    page.close_fold();
  }
  return page.finish();
}

}  // namespace

std::string to_html(const WriteResult& result) {
  return variants_page(
      fmt::format("{}, compressed", result.input),
      {.variants = {{result, std::filesystem::path(result.output).filename(), ""}}});
}

std::string to_html(const SweepResult& result) {
  return variants_page(fmt::format("Variants of {}", result.variants.front().input), result);
}

std::string to_html(const VerifyResult& result) {
  HtmlPage page(fmt::format("{} against {}", result.candidate, result.reference));
  page.paragraph(fmt::format("{}. The candidate takes {}.",
                             result.passed                       ? "Passed"
                             : result.verdict == Verdict::Failed ? "Failed"
                                                                 : "Nothing shown",
                             size_text(result.bytes)),
                 result.passed ? "passed" : "failed");
  add_comparison(result, page);
  for (const VerifyResult& unit : result.units) {
    page.open_fold(fmt::format("{}: {}", unit.candidate, verdict_text(unit.verdict)), !unit.passed);
    add_comparison(unit, page);
    page.close_fold();
  }
  return page.finish();
}

}  // namespace snugfit
