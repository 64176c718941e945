#include "report/html_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace snugfit {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --line: #8884; --mark: #2f6fde; --soft: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.4em; overflow-wrap: anywhere; } h2 { font-size: 1.1em; margin-top: 1.6em; }
table { border-collapse: collapse; width: 100%; font-size: 14px; margin: .6em 0; }
th, td { padding: .25em .6em; border-bottom: 1px solid var(--line); text-align: left; overflow-wrap: anywhere; }
th { cursor: pointer; overflow-wrap: normal; } th:hover { color: var(--mark); }
th[aria-sort=ascending]::after { content: " \25B4"; } th[aria-sort=descending]::after { content: " \25BE"; }
.number { text-align: right; font-variant-numeric: tabular-nums; } td.number { white-space: nowrap; }
.bars { display: grid; grid-template-columns: fit-content(45%) 1fr auto; gap: .2em .8em; font-size: 14px; align-items: center; overflow-wrap: anywhere; }
.bars i { display: block; height: .9em; min-width: 1px; background: var(--mark); border-radius: 2px; }
svg { width: 100%; font-size: 13px; } svg text { fill: currentColor; } svg .tick { fill: var(--soft); }
svg line { stroke: var(--line); } svg circle { fill: var(--mark); }
summary { cursor: pointer; font-weight: 600; padding: .5em 0; } details { border-top: 1px solid var(--line); }
.failed { color: #d33; font-weight: 600; } .passed { color: #2a8a4a; font-weight: 600; } .note { color: var(--soft); }
)";

constexpr std::string_view kScript = R"(
for (const head of document.querySelectorAll("th")) head.onclick = () => {
  const sign = head.ariaSort === "descending" ? 1 : -1, body = head.closest("table").tBodies[0];
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
  const key = row => row.cells[head.cellIndex], value = row => Number(key(row).dataset.value ?? -1);
  body.append(...[...body.rows].sort((a, b) =>
    sign * (value(a) - value(b) || key(a).textContent.localeCompare(key(b).textContent, "en", {numeric: true}))));
};
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(text))
    html += std::string_view("&<>\"'").find(c) != std::string_view::npos
                ? fmt::format("&#{};", int{c})
                : std::string(1, c);
  return html;
}

/// The least of 0.001, 0.002, 0.005, 0.01 and so on that is no smaller.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(std::fmax(least, 1e-3))));
  for (const double factor : {1, 2, 5})
    if (factor * power >= least) return factor * power;
  return 10 * power;
}

}  // namespace

HtmlPage::HtmlPage(std::string_view title)
    : html_(fmt::format("<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta "
                        "name=\"viewport\" content=\"width=device-width\">\n"
                        "<title>{0}</title><style>{1}</style>\n<h1>{0}</h1>\n",
                        escaped(title), kStyle)) {}

void HtmlPage::heading(std::string_view text) {
  html_ += fmt::format("<h2>{}</h2>\n", escaped(text));
}

void HtmlPage::paragraph(std::string_view text, std::string_view style) {
  html_ += fmt::format("<p class=\"{}\">{}</p>\n", escaped(style), escaped(text));
}

void HtmlPage::table(const std::vector<std::string>& header,
                     const std::vector<std::vector<Cell>>& rows) {
  if (rows.empty()) return;
  std::vector<bool> is_number(header.size());
  html_ += "<table><thead><tr>";
  for (size_t i = 0; i < header.size(); ++i) {
    is_number[i] = std::ranges::any_of(
        rows, [&](const std::vector<Cell>& row) { return row[i].number.has_value(); });
    html_ +=
        fmt::format("<th{}>{}</th>", is_number[i] ? " class=\"number\"" : "", escaped(header[i]));
  }
  html_ += "</tr></thead><tbody>\n";
  for (const std::vector<Cell>& row : rows) {
    html_ += "<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      html_ += fmt::format("<td{}{}>{}</td>", is_number[i] ? " class=\"number\"" : "",
                           row[i].number ? fmt::format(" data-value=\"{}\"", *row[i].number) : "",
                           escaped(row[i].text));
    html_ += "</tr>\n";
  }
  html_ += "</tbody></table>\n";
}

void HtmlPage::scatter(const std::vector<Point>& points, std::string_view error_label,
                       Scale scale) {
  constexpr double kLeft = 70, kRight = 860, kTop = 30, kBottom = 270;
  if (points.empty()) return;
  // Heights count grid lines, which are a factor of ten or a round step apart.
  const bool is_linear = scale == Scale::Linear;
  const double spacing = round_step(std::ranges::max(points, {}, &Point::error).error / 6);
  const auto height = [&](const Point& point) {
    return is_linear ? point.error / spacing : std::log10(std::clamp(point.error, 1e-8, 1e8));
  };
  const auto error_at = [&](double line) {
    return is_linear ? line * spacing : std::pow(10, line);
  };
  const double low = is_linear ? 0 : std::floor(height(std::ranges::min(points, {}, height)));
  const double high = std::max(low + 1, std::ceil(height(std::ranges::max(points, {}, height))));
  const double widest = std::max(1.0, 1.1 * std::ranges::max(points, {}, &Point::bytes).bytes);
  const auto x = [&](double bytes) { return std::lerp(kLeft, kRight, bytes / widest); };
  const auto y = [&](double line) { return std::lerp(kBottom, kTop, (line - low) / (high - low)); };
  html_ += fmt::format(
      R"(<svg viewBox="0 0 980 320" role="img"><text class="tick" x="0" y="14">{}</text>)",
      escaped(error_label));
  for (int step = 0; step <= high - low; ++step)
    html_ += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text class="tick" x="{3}" y="{4:.1f}" text-anchor="end">{5:g}%</text>)",
        kLeft, kRight, y(low + step), kLeft - 8, y(low + step) + 4, 100 * error_at(low + step));
  const double unit = std::exp2(std::floor(std::log2(std::max(1.0, widest / 3))));
  for (int step = 0; step * unit <= widest; ++step)
    html_ += fmt::format(
        R"(<line x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/><text class="tick" x="{0:.1f}" y="{3}" text-anchor="middle">{4}</text>)",
        x(step * unit), kTop, kBottom, kBottom + 20, size_text(static_cast<int64_t>(step * unit)));
  std::vector<std::pair<double, double>> labels;
  for (const Point& point : points) {
    const double left = x(point.bytes);
    double top = y(height(point));
    while (std::ranges::any_of(labels, [&](const auto& other) {
      return std::abs(other.first - left) < 130 && std::abs(other.second - top) < 14;
    }))
      top += 2;
    labels.emplace_back(left, top);
    html_ += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="5"/><text x="{:.1f}" y="{:.1f}">{}</text>)", left,
        y(height(point)), left + 9, top + 4, escaped(point.label));
  }
  html_ += "</svg>\n";
}

void HtmlPage::bars(const std::vector<std::pair<std::string, int64_t>>& sizes) {
  int64_t largest = 1;
  for (const auto& [label, bytes] : sizes) largest = std::max(largest, bytes);
  html_ += "<div class=\"bars\">\n";
  for (const auto& [label, bytes] : sizes)
    html_ += fmt::format(
        "<span>{}</span><i style=\"width:{:.1f}%\"></i><span class=\"number\">{}</span>\n",
        escaped(label), 100 * static_cast<double>(bytes) / static_cast<double>(largest),
        size_text(bytes));
  html_ += "</div>\n";
}

void HtmlPage::open_fold(std::string_view summary, bool is_open) {
  html_ +=
      fmt::format("<details{}><summary>{}</summary>\n", is_open ? " open" : "", escaped(summary));
}

void HtmlPage::close_fold() { html_ += "</details>\n"; }

std::string HtmlPage::finish() const {
  return fmt::format("{}<script>{}</script></html>\n", html_, kScript);
}

}  // namespace snugfit
