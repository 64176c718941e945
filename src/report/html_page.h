#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The pieces of a self-contained page. Every piece of text is escaped here, where it goes in.
namespace snugfit {

struct Cell {
  std::string text;
  std::optional<double> number;  ///< sorts the column, and aligns it to the right
};

struct Point {
  std::string label;
  double bytes;
  double error;
};

class HtmlPage {
 public:
  enum class Scale : uint8_t { Linear, Logarithmic };

  explicit HtmlPage(std::string_view title);

  void heading(std::string_view text);
  void paragraph(std::string_view text, std::string_view style = "");
  /// A click on a column's name sorts by it. Nothing is added if there are no rows.
  void table(const std::vector<std::string>& header, const std::vector<std::vector<Cell>>& rows);
  /// Size against error. The scale is that of the error.
  void scatter(const std::vector<Point>& points, std::string_view error_label,
               Scale scale = Scale::Logarithmic);
  /// One bar for each label, in proportion to its bytes.
  void bars(const std::vector<std::pair<std::string, int64_t>>& sizes);
  /// What is added until `close_fold` is shown on request.
  void open_fold(std::string_view summary, bool is_open);
  void close_fold();

  std::string finish() const;

 private:
  std::string html_;
};

}  // namespace snugfit
