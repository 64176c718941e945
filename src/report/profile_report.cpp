#include "report/profile_report.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "report/table.h"
#include "snugfit/snugfit.h"

namespace snugfit {
namespace {

using Rows = std::vector<std::vector<Cell>>;

Cell time_cell(std::optional<double> seconds) {
  if (!seconds) return {"-"};
  return {
      *seconds >= 1 ? fmt::format("{:.2f} s", *seconds) : fmt::format("{:.3g} ms", 1e3 * *seconds),
      seconds};
}

Cell size_cell(std::optional<int64_t> bytes) {
  return bytes ? Cell{size_text(*bytes), static_cast<double>(*bytes)} : Cell{"-"};
}

std::vector<std::string> header_for(const std::string& label) {
  return {label, "runtime", "size", "load", "first run", "latency", "peak memory"};
}

std::vector<Cell> row_for(const std::string& label, const ModelProfile& profile) {
  return {{label},
          {profile.runtime.empty() ? "-" : profile.runtime},
          size_cell(profile.bytes),
          time_cell(profile.load_seconds),
          time_cell(profile.first_run_seconds),
          time_cell(profile.run_seconds),
          size_cell(profile.peak_bytes)};
}

std::string table_text(const std::string& label, const Rows& rows) {
  Table table("llrrrrr", header_for(label));
  for (const std::vector<Cell>& row : rows) {
    std::vector<std::string> texts;
    for (const Cell& cell : row) texts.push_back(cell.text);
    table.add(std::move(texts));
  }
  return table.text();
}

std::string machine_note(const std::string& machine) {
  return fmt::format(
      "These are this machine's figures ({}), each from a fresh process. A device's will differ.",
      machine);
}

/// The source's and then the variants', without those that have no figures.
Rows sweep_rows(const SweepResult& result) {
  Rows rows;
  const auto add = [&](const std::string& name, const std::vector<ModelProfile>& profiles) {
    for (const ModelProfile& profile : profiles) {
      const std::string stem = std::filesystem::path(profile.model).stem();
      if (profile.run_seconds)
        rows.push_back(row_for(result.components.size() > 1 ? name + "/" + stem : name, profile));
    }
  };
  add("source", result.source_profiles);
  for (const Variant& variant : result.variants) add(variant.name, variant.profiles);
  return rows;
}

std::vector<std::string> sweep_notes(const SweepResult& result, bool has_figures) {
  std::vector<std::string> notes;
  if (has_figures) notes.push_back(machine_note(result.machine));
  std::vector<std::string> suited;
  std::vector<std::string> unsuited;
  for (const Variant& variant : result.variants) {
    for (const ModelProfile& profile : variant.profiles) {
      const std::string note = fmt::format("Not timed: {}.", profile.note);
      if (!profile.note.empty() && std::ranges::count(notes, note) == 0) notes.push_back(note);
    }
    if (variant.suits_neural_engine)
      (*variant.suits_neural_engine ? suited : unsuited).push_back(variant.name);
  }
  if (!suited.empty())
    notes.push_back(
        fmt::format("Of a kind that suits the Neural Engine: {}.", fmt::join(suited, ", ")));
  if (!unsuited.empty())
    notes.push_back(
        fmt::format("With scales for blocks, which suit the GPU and not the Neural Engine: {}.",
                    fmt::join(unsuited, ", ")));
  return notes;
}

}  // namespace

std::string to_text(const ProfileResult& result) {
  Rows rows;
  std::string notes;
  std::vector<std::string> origins;
  for (const ModelProfile& profile : result.profiles) {
    rows.push_back(row_for(profile.model, profile));
    if (!profile.note.empty()) notes += fmt::format("{}: {}.\n", profile.model, profile.note);
    const std::string origin =
        fmt::format("{} from {}", count_text(profile.samples, "sample"), profile.inputs);
    if (profile.run_seconds && std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  }
  if (!origins.empty())
    notes += fmt::format("Latency is the mean over {}.\n{}\n", fmt::join(origins, "; "),
                         machine_note(result.machine));
  return printable(table_text("model", rows) + "\n" + notes);
}

std::string shipping_text(const SweepResult& result) {
  const Rows rows = sweep_rows(result);
  std::string text = rows.empty() ? "" : table_text("variant", rows) + "\n";
  for (const std::string& note : sweep_notes(result, !rows.empty())) text += note + "\n";
  return result.recommendation.empty() ? text : text + result.recommendation + "\n";
}

void add_shipping_advice(const SweepResult& result, HtmlPage& page) {
  if (!result.recommendation.empty())
    page.paragraph(result.recommendation, result.recommended.empty() ? "failed" : "passed");
  const Rows rows = sweep_rows(result);
  std::vector<std::string> header = header_for("variant");
  for (std::string& name : header) name[0] = static_cast<char>(name[0] - 'a' + 'A');
  page.table(header, rows);
  for (const std::string& note : sweep_notes(result, !rows.empty())) page.paragraph(note, "note");
}

}  // namespace snugfit
