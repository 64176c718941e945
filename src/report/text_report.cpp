#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "report/profile_report.h"
#include "report/table.h"
#include "report/verdict_text.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

std::string error_text(std::optional<double> error) {
  return error && !std::isnan(*error) ? fmt::format("{:.3g}%", 100 * *error) : "-";
}

std::string ratio_text(const WriteResult& result) {
  return fmt::format("{:.2f}x", static_cast<double>(result.bytes_before) /
                                    static_cast<double>(std::max<int64_t>(1, result.bytes_after)));
}

/// The OS or opset, and the runtime.
std::string needs_text(const std::string& minimum_os, const std::string& minimum_runtime) {
  if (minimum_runtime.starts_with(minimum_os)) return minimum_runtime;
  return minimum_runtime.empty() ? minimum_os : minimum_os + ", " + minimum_runtime;
}

/// The summary of a model that did not pass ends with that fact, and with what to try.
std::string advice_text(const WriteResult& result) {
  const std::optional<Verdict> verdict = verdict_of(result);
  if (verdict == Verdict::NothingShown)
    return "It was written, but these inputs do not show whether it works; try real ones.\n";
  if (verdict != Verdict::Failed) return {};
  const WriteResult& first = result.models.empty() ? result : result.models.front();
  return fmt::format(
      "It was written as asked, but it would fail \"snugfit verify\". Try {}a wider scheme, or no "
      "scheme and no budget, which widens weights until it passes.\n",
      first.calibration ? "" : "--calibrate with real inputs, ");
}

std::string ports_text(std::string_view title, const std::vector<Port>& ports) {
  if (ports.empty()) return {};
  Table table("lll", {});
  for (const Port& port : ports)
    table.add({port.function.empty() ? port.name : port.function + ": " + port.name, port.dtype,
               fmt::format("[{}]", fmt::join(port.shape, ", "))});
  return fmt::format("\n{}\n{}", title, table.text());
}

template <typename Tensors>
std::string encodings_text(const Tensors& tensors) {
  struct Total {
    int64_t tensors = 0, values = 0, bytes = 0;
  };
  std::map<std::string, Total> totals;
  for (const TensorInfo& tensor : tensors) {
    Total& total = totals[tensor.encoding];
    total = {total.tensors + 1, total.values + element_count(tensor.shape),
             total.bytes + tensor.bytes};
  }
  std::vector<std::pair<std::string, Total>> rows(totals.begin(), totals.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.bytes; });
  Table table("lrrrr", {"encoding", "tensors", "values", "size", "bits"});
  for (const auto& [encoding, total] : rows)
    table.add({encoding, fmt::to_string(total.tensors), fmt::to_string(total.values),
               size_text(total.bytes),
               fmt::format("{:.2f}", 8.0 * static_cast<double>(total.bytes) /
                                         static_cast<double>(std::max<int64_t>(1, total.values)))});
  return table.text();
}

/// One line for each reason, with the tensors that it applies to.
std::string notes_text(const std::vector<TensorResult>& tensors) {
  std::map<std::string, std::vector<std::string>> names;
  for (const TensorResult& tensor : tensors)
    if (!tensor.note.empty())
      names[fmt::format("{} {} ({})", tensor.changed ? "stored as" : "left as", tensor.encoding,
                        tensor.note)]
          .push_back(tensor.name);
  std::string text;
  constexpr size_t kShown = 3;
  for (const auto& [reason, list] : names) {
    text += fmt::format("  {}: {}", reason,
                        fmt::join(std::span(list).first(std::min(kShown, list.size())), ", "));
    text += list.size() > kShown ? fmt::format(" and {} more\n", list.size() - kShown) : "\n";
  }
  return text;
}

/// One line for each group, with the first of its ops.
std::string groups_text(const std::vector<OpGroup>& groups) {
  Table table("rll", {});
  for (const OpGroup& group : groups)
    table.add({fmt::to_string(group.count), group.reason,
               group.names.front() + (group.count > 1 ? " and others" : "")});
  return table.text();
}

std::string ops_text(const ModelInfo& info) {
  if (info.ops.empty()) return {};
  Table table("rl", {});
  for (const OpCount& kind : info.ops) table.add({fmt::to_string(kind.count), kind.op});
  std::string text = "\nops\n" + table.text();
  if (!info.off_neural_engine.empty())
    text += "\nknown to leave the Neural Engine (read from Apple's documents, and not measured)\n" +
            groups_text(info.off_neural_engine);
  return text;
}

void add_float16_rows(const Float16Result& result, Table& table) {
  const std::string rescaled =
      result.rescaled_values > 0
          ? fmt::format("; {} scaled by powers of two", count_text(result.rescaled_values, "value"))
          : "";
  table.add({"fp16", fmt::format("{} of {}, with {:.3g}% of the multiply-adds{}",
                                 result.ops - result.float32_ops, count_text(result.ops, "op"),
                                 100 * (1 - result.float32_share), rescaled)});
  table.add({"fp16 trial", result.trial_inputs.empty() ? "not run"
                           : result.trial_error
                               ? fmt::format("at most {} off on {}, in emulation",
                                             error_text(result.trial_error), result.trial_inputs)
                               : "nothing to compare on " + result.trial_inputs});
}

/// Why a variant of a sweep got its verdict.
std::string findings_text(const VerifyResult& comparison, const std::string& prefix) {
  const auto& reasons = comparison.failures.empty() ? comparison.doubts : comparison.failures;
  return (reasons.empty() ? "" : fmt::format("  {}{}\n", prefix, reasons.front())) +
         (comparison.transcripts ? word_changes_text(*comparison.transcripts, prefix) : "");
}

std::string model_text(const WriteResult& result, bool is_compared) {
  std::string text = fmt::format("{} -> {}{}\n", result.input, result.output,
                                 result.dry_run ? " (dry run: nothing was written)" : "");
  Table table("ll", {});
  table.add(
      {"size", fmt::format("{} -> {} ({}; {} bytes)", size_text(result.bytes_before),
                           size_text(result.bytes_after), ratio_text(result), result.bytes_after)});
  table.add({"bits per weight", fmt::format("{:.2f}", result.bits_per_weight)});
  if (result.weight_error)
    table.add({"weight error", fmt::format("{}; worst {} in {}", error_text(result.weight_error),
                                           error_text(result.worst_error), result.worst_tensor)});
  const bool raised =
      !result.minimum_os_before.empty() && result.minimum_os_before != result.minimum_os;
  if (const std::string needs = needs_text(
          result.minimum_os + (raised ? ", raised from " + result.minimum_os_before : ""),
          result.minimum_runtime);
      !needs.empty())
    table.add({"needs", needs});
  if (result.float16) add_float16_rows(*result.float16, table);
  if (result.float_bytes_in_memory > 0)
    table.add({"in memory", fmt::format("the runtime decodes weights to {} of floats on loading",
                                        size_text(result.float_bytes_in_memory))});
  if (const auto& evening = result.evening)
    table.add({"activations", fmt::format("evened out for {}; left as floats for {}",
                                          count_text(evening->layers, "layer"),
                                          evening->float_activation_layers)});
  if (result.calibration) table.add({"calibration", to_text(*result.calibration)});
  if (!result.recipe.empty()) table.add({"recipe", result.recipe});
  if (!result.dry_run && !is_compared) table.add({"outputs", "not compared with the source's"});
  text += table.text();
  if (result.float16 && !result.float16->in_float32.empty())
    text += "\nops that stay in fp32\n" + groups_text(result.float16->in_float32);
  return text + "\n" + encodings_text(result.tensors) + notes_text(result.tensors) +
         (result.comparison ? "\n" + to_text(*result.comparison) : "");
}

}  // namespace

std::string to_text(const CalibrationResult& result) {
  return fmt::format("{} fitted to {}; error on {} more {:.3g} -> {:.3g}{}",
                     count_text(result.layers, "layer"), count_text(result.samples, "sample"),
                     result.held_out, result.error_before, result.error_after,
                     result.used ? "" : ", which is no better, so it was not used");
}

std::string to_text(const ModelInfo& info) {
  std::string text = fmt::format("{}: {}, {} ({} bytes), {} values", info.path, info.format,
                                 size_text(info.bytes), info.bytes, info.parameters);
  if (const std::string needs = needs_text(info.minimum_os, info.minimum_runtime); !needs.empty())
    text += ", needs " + needs;
  return printable(text + "\n\n" + encodings_text(info.tensors) +
                   ports_text("inputs", info.inputs) + ports_text("outputs", info.outputs) +
                   ports_text("states", info.states) + ops_text(info));
}

std::string to_text(const std::vector<TensorInfo>& tensors) {
  Table table("lllrr", {"name", "shape", "encoding", "size", "bits"});
  for (const TensorInfo& tensor : tensors) {
    table.add({tensor.name, shape_text(tensor.shape), tensor.encoding, size_text(tensor.bytes),
               fmt::format("{:.2f}", tensor.bits_per_weight)});
    for (const std::string& alias : tensor.aliases) table.add({"= " + alias});
  }
  return printable(table.text());
}

std::string to_text(const WriteResult& result) {
  if (result.models.empty())
    return printable(model_text(result, result.comparison.has_value()) + advice_text(result));
  std::string text;
  for (const WriteResult& model : result.models)
    text += model_text(model, model.comparison || result.comparison) + "\n";
  text += fmt::format(
      "{}: {}, {} -> {} ({})", result.output, count_text(std::ssize(result.models), "model"),
      size_text(result.bytes_before), size_text(result.bytes_after), ratio_text(result));
  if (!result.side_files.empty())
    text += fmt::format(", with {}", fmt::join(result.side_files, ", "));
  if (!result.recipe.empty()) text += "; the recipe is " + result.recipe;
  return printable(text + "\n" + (result.comparison ? to_text(*result.comparison) : "") +
                   advice_text(result));
}

std::string to_text(const SweepResult& result) {
  const bool compared = verdict_of(result.variants.front()).has_value();
  Table table("llrrrrrlrll",
              {"variant", "component", "size", "ratio", "bits", "weight error", "worst tensor",
               "needs", compared ? "output error" : "", compared ? "verdict" : ""});
  std::vector<TensorResult> noted;
  std::set<std::pair<std::string, std::string>> seen;
  std::string changes;
  for (size_t i = 0; i < result.components.size(); ++i) {
    const WriteResult& model = result.variants.front().models[i];
    table.add({i == 0 ? "source" : "", result.components[i], size_text(model.bytes_before), "", "",
               "", "", model.minimum_os_before});
  }
  for (const Variant& variant : result.variants) {
    for (size_t i = 0; i < variant.models.size(); ++i) {
      const WriteResult& model = variant.models[i];
      const auto& comparison = i == 0 && variant.comparison ? variant.comparison : model.comparison;
      if (comparison) changes += findings_text(*comparison, variant.name + ", ");
      const std::optional<Transcripts> words = comparison ? comparison->transcripts : std::nullopt;
      table.add({i == 0 ? variant.name : "", result.components[i], size_text(model.bytes_after),
                 ratio_text(model), fmt::format("{:.2f}", model.bits_per_weight),
                 error_text(model.weight_error), error_text(model.worst_error),
                 needs_text(model.minimum_os, model.minimum_runtime),
                 comparison ? error_text(comparison->error) : "",
                 comparison ? std::string(verdict_text(comparison->verdict)) : "",
                 words ? words_text(*words) : ""});
      for (const TensorResult& tensor : model.tensors)
        if (!tensor.note.empty() && seen.emplace(tensor.name, tensor.note).second)
          noted.push_back(tensor);
    }
  }
  const std::string notes = changes + notes_text(noted);
  return printable(
      table.text() + (notes.empty() ? "" : "\n" + notes) + "\n" + shipping_text(result) +
      (result.summary.empty()
           ? "Dry run: nothing was written.\n"
           : fmt::format("{}Summary: {}\n",
                         compared ? "" : "Outputs were not compared with the source's. ",
                         result.summary)));
}

}  // namespace snugfit
