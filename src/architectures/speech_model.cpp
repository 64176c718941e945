#include "architectures/speech_model.h"

#include <algorithm>

#include "base/mapped_file.h"

namespace snugfit {

Axis Axis::mapped(const std::string& new_symbol, const std::function<int64_t(int64_t)>& map) const {
  Axis result(choice, new_symbol);
  Shape& sizes = result.choice.sizes;
  sizes.clear();
  for (const int64_t size : choice.sizes)
    if (std::ranges::count(sizes, map(size)) == 0) sizes.push_back(map(size));
  result.choice.is_range = choice.is_range && sizes.size() > 1;
  return result;
}

std::optional<int64_t> Axis::most() const {
  return choice.sizes.empty() ? std::nullopt : std::optional(std::ranges::max(choice.sizes));
}

bool takes_audio(const FolderLayout& layout) {
  return layout.parts.front().inputs.front().signal == signals::kAudio;
}

InputAxes input_axes(const FolderLayout& layout, const BuildRequest& request, int64_t usual_time) {
  const auto axis = [&](int64_t usual, const char* symbol) {
    return Axis(layout.sizing == Sizing::Open ? SizeChoice() : SizeChoice{{usual}}, symbol);
  };
  InputAxes axes{axis(1, "batch"), axis(usual_time, takes_audio(layout) ? "samples" : "frames"),
                 axis(1, "tokens")};
  if (request.open_lengths && layout.sizing == Sizing::Chosen) axes.time.choice = {};

  for (const ShapeOption& option : request.shapes) {
    const bool is_first_input = option.name == layout.parts.front().inputs.front().name;
    const auto choose = [&](Axis& chosen, const SizeChoice& given) {
      if (layout.sizing != Sizing::Chosen && given.sizes != chosen.choice.sizes)
        fail("--shape {}: {} decides the sizes itself", option.text(), layout.client);
      if (!given.sizes.empty() && std::ranges::min(given.sizes) < 1)
        fail("--shape {}: each size must be 1 or more", option.text());
      chosen.choice = given;
    };
    if (is_first_input || option.name == axes.batch.symbol) choose(axes.batch, option.axes.front());
    if (is_first_input || option.name == axes.time.symbol) choose(axes.time, option.axes.back());
  }
  return axes;
}

std::function<Vocabulary()> tokenizer_in(const fs::path& folder, int64_t count) {
  const fs::path path = folder / "tokenizer.json";
  if (!fs::exists(path)) return {};
  return [path, count] {
    const MappedFile file(path);
    return in_context(path.native(), [&] {
      Vocabulary vocabulary = read_tokenizer_json(text_of(file.span()));
      if (std::ssize(vocabulary.tokens) < count)
        fail("has no token {}, of the model's {}", vocabulary.tokens.size(), count);
      vocabulary.tokens.resize(count);
      return vocabulary;
    });
  };
}

}  // namespace snugfit
