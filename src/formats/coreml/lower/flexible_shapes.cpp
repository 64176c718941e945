#include "formats/coreml/lower/flexible_shapes.h"

#include <algorithm>

#include "base/error.h"
#include "formats/coreml/lower/open_sizes.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

constexpr size_t kMostEnumerated = 128;

class ShapeChooser {
 public:
  ShapeChooser(const Graph& graph, const OpenSizes& open, const GraphTools& tools)
      : open_(open),
        trial_(
            graph, tools,
            open.are_all_in_one_input() ? SizeTrial::Depth::Inference : SizeTrial::Depth::Folding) {
    for (const auto& [name, choice] : open.variables()) {
      preferred_.push_back(choice.is_range ? choice.sizes.back() : choice.sizes.front());
      lowest_.push_back(std::ranges::min(choice.sizes));
      highest_.push_back(std::ranges::max(choice.sizes));
    }
  }

  /// None if Core ML cannot take these sizes as lists.
  std::optional<std::vector<InputShapes>> as_lists(int version,
                                                   std::vector<std::string>& warnings) const {
    const std::vector<Shape> lowest = open_.shapes_at(lowest_);
    const std::vector<Shape> highest = open_.shapes_at(highest_);
    std::vector<size_t> flexible;
    for (size_t i = 0; i < lowest.size(); ++i)
      if (lowest[i] != highest[i]) flexible.push_back(i);
    if (flexible.size() > 1 && version < kIos18) return std::nullopt;

    std::vector<InputShapes> inputs(lowest.size());
    std::vector<Shape> kept;
    for (const Shape& values : combinations()) {
      if (conflict_at(values)) continue;
      kept.push_back(values);
      const std::vector<Shape> shapes = open_.shapes_at(values);
      for (const size_t i : flexible) {
        // The lists of several inputs are paired in order, so a shape can have only one partner.
        if (std::ranges::count(inputs[i].enumerated, shapes[i]) > 0) return std::nullopt;
        inputs[i].enumerated.push_back(shapes[i]);
      }
    }
    if (kept.empty()) return std::nullopt;
    warn_of_unused_sizes(kept, warnings);
    if (kept.size() == 1) return ranges_between(kept[0], kept[0], kept[0]);
    const std::vector<Shape> usual = open_.shapes_at(kept[0]);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].usual = usual[i];
    return inputs;
  }

  std::vector<StaticShapes> as_functions(std::vector<std::string>& warnings) const {
    std::vector<Shape> kept = combinations();
    if (kept.size() < 2)
      fail(
          "--static-functions needs --shape with a list of sizes, such as 'input=1x128|256', no "
          "range, and at most {} combinations",
          kMostEnumerated);
    std::erase_if(kept, [&](const Shape& values) { return conflict_at(values).has_value(); });
    if (kept.empty()) fail("the model runs at none of the sizes that --shape lists");
    warn_of_unused_sizes(kept, warnings);
    std::vector<StaticShapes> functions;
    for (const Shape& values : kept)
      functions.push_back(
          {fmt::format("size_{}", fmt::join(values, "_")), open_.shapes_at(values)});
    return functions;
  }

  std::vector<InputShapes> as_ranges() const {
    return ranges_between(lowest_, highest_, agreeing_values());
  }

 private:
  std::optional<SizeConflict> conflict_at(const Shape& values) const {
    const std::optional<SizeConflict> in_sums = open_.conflict_in_sums(values);
    return in_sums ? in_sums : trial_.conflict_at(open_.shapes_at(values));
  }

  /// Of the listed sizes; none if there is a range, or if there are too many.
  std::vector<Shape> combinations() const {
    std::vector<Shape> all(1);
    for (const auto& [name, choice] : open_.variables()) {
      if (choice.is_range || all.size() * choice.sizes.size() > kMostEnumerated) return {};
      std::vector<Shape> longer;
      for (const Shape& values : all)
        for (const int64_t size : choice.sizes) longer.emplace_back(values).push_back(size);
      all = std::move(longer);
    }
    return all;
  }

  void warn_of_unused_sizes(const std::vector<Shape>& kept,
                            std::vector<std::string>& warnings) const {
    for (size_t i = 0; i < open_.variables().size(); ++i) {
      const auto& [name, choice] = open_.variables()[i];
      for (const int64_t size : choice.sizes)
        if (std::ranges::none_of(kept, [&](const Shape& values) { return values[i] == size; }))
          warnings.push_back(fmt::format(
              "the size {} of {} is not listed, since the model cannot run with it", size, name));
    }
  }

  /// The preferred values if they agree. Otherwise one at a time moves by the difference that a
  /// conflict shows, and the last resort is the lowest values.
  Shape agreeing_values() const {
    constexpr size_t kMostTrials = 24;
    std::vector<Shape> candidates{preferred_};
    std::optional<SizeConflict> first;
    for (size_t next = 0; next < std::min(candidates.size(), kMostTrials); ++next) {
      const Shape values = candidates[next];
      const std::optional<SizeConflict> conflict = conflict_at(values);
      if (!conflict) return values;
      if (!first) first = conflict;
      const int64_t difference = std::abs(conflict->first - conflict->second);
      for (size_t i = 0; i < values.size(); ++i) {
        for (const int64_t change : {-difference, difference}) {
          Shape moved = values;
          moved[i] = std::clamp(values[i] + change, lowest_[i], highest_[i]);
          if (std::ranges::count(candidates, moved) == 0) candidates.push_back(moved);
        }
      }
    }
    if (!conflict_at(lowest_)) return lowest_;
    fail(
        "found no sizes within --shape at which the model runs: at {}, {} has the sizes {} and {}, "
        "which must be equal. Core ML loads a model at its default shape, so give ranges whose "
        "upper ends agree, or lists whose first sizes do",
        open_.text(preferred_), first->where, first->first, first->second);
  }

  std::vector<InputShapes> ranges_between(const Shape& low, const Shape& high,
                                          const Shape& usual) const {
    const std::vector<Shape> lowest = open_.shapes_at(low);
    const std::vector<Shape> highest = open_.shapes_at(high);
    std::vector<InputShapes> inputs;
    for (const Shape& shape : open_.shapes_at(usual))
      inputs.push_back({shape, {}, lowest[inputs.size()], highest[inputs.size()]});
    return inputs;
  }

  const OpenSizes& open_;
  SizeTrial trial_;
  Shape preferred_;
  Shape lowest_;
  Shape highest_;
};

}  // namespace

std::vector<InputShapes> input_shapes(const Graph& graph, const std::vector<ShapeOption>& options,
                                      int version, const GraphTools& tools,
                                      std::vector<std::string>& warnings) {
  const OpenSizes open(graph, options);
  if (open.variables().empty()) {
    std::vector<InputShapes> fixed;
    for (const Shape& shape : open.shapes_at({})) fixed.push_back({shape});
    return fixed;
  }
  const ShapeChooser chooser(graph, open, tools);
  const bool has_lists = std::ranges::any_of(open.variables(), [](const auto& variable) {
    return !variable.choice.is_range && variable.choice.sizes.size() > 1;
  });
  if (!has_lists) return chooser.as_ranges();
  if (auto lists = chooser.as_lists(version, warnings)) return *std::move(lists);
  warnings.emplace_back(
      "the listed sizes became ranges that cover them: Core ML takes at most 128 listed shapes "
      "and no range beside them, for one input or, with --target ios18, for several whose shapes "
      "pair up one to one");
  return chooser.as_ranges();
}

std::vector<StaticShapes> static_shapes(const Graph& graph, const std::vector<ShapeOption>& options,
                                        const GraphTools& tools,
                                        std::vector<std::string>& warnings) {
  const OpenSizes open(graph, options);
  return ShapeChooser(graph, open, tools).as_functions(warnings);
}

}  // namespace snugfit::coreml
