#include "api/formats.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/boopit/boopit.h"
#include "formats/coreml/coreml.h"
#include "formats/mnn/mnn.h"
#include "formats/numpy/numpy.h"
#include "formats/onnx/onnx.h"
#include "formats/safetensors/safetensors.h"
#include "formats/torch/torch.h"

namespace snugfit {
namespace {

[[noreturn]] void explain_unknown(const fs::path& path, ByteSpan content) {
  const std::string_view text = text_of(content);
  if (text.empty()) fail("is empty");
  if (text.starts_with("version https://git-lfs"))
    fail("is a Git LFS pointer, not the model itself; fetch that with \"git lfs pull\"");
  if (extension_of(path) == ".mlmodel")
    fail(
        "is a single .mlmodel file; supply the .mlpackage folder that it belongs to or, for an "
        "older "
        "neural network, convert the source model again with convert_to=\"mlprogram\"");
  if (const Format* named = format_by_extension(path))
    fail("does not hold what a {} file starts with; it may be damaged or not fully downloaded",
         named->name);
  std::vector<std::string_view> names;
  for (const Format& format : all_formats()) names.push_back(format.name);
  fail("is not a model in a format that snugfit reads ({})", fmt::join(names, ", "));
}

}  // namespace

const std::vector<Format>& all_formats() {
  // A format comes before those whose test it would also pass.
  static const std::vector<Format> formats{
      coreml::format(),    boopit::format(),     safetensors::format(),
      torch::format(),     torch::nemo_format(), numpy::npz_format(),
      numpy::npy_format(), mnn::format(),        onnx_format::format(),
  };
  return formats;
}

const Format* format_by_extension(const fs::path& path) {
  for (const Format& format : all_formats())
    if (std::ranges::count(format.extensions, extension_of(path)) > 0) return &format;
  return nullptr;
}

const Format& writable_format(std::string_view name) {
  std::string wanted = lowercase(name.starts_with('.') ? name.substr(1) : name);
  if (wanted == "coreml") wanted = "mlpackage";
  std::vector<std::string_view> names;
  for (const Format& format : all_formats()) {
    if (format.writer == nullptr) continue;
    if (format.name == wanted || std::ranges::count(format.extensions, "." + wanted) > 0)
      return format;
    names.push_back(format.name);
  }
  fail("\"{}\" is not a format that snugfit writes; use one of {}", name, fmt::join(names, ", "));
}

bool is_package(const fs::path& path) {
  return fs::is_directory(path) && fs::exists(path / "Manifest.json");
}

const Format& format_of(const fs::path& path) {
  if (is_package(path)) return writable_format("mlpackage");
  if (fs::is_directory(path)) {
    if (extension_of(path) == ".mlmodelc" || fs::exists(path / "coremldata.bin"))
      fail(
          "is a compiled Core ML model, which cannot be edited; supply the .mlpackage that it was "
          "compiled from");
    fail("has no Manifest.json, so it is not a Core ML package");
  }
  const MappedFile file(path);
  if (extension_of(path) == ".mlmodel") explain_unknown(path, file.span());
  for (const Format& format : all_formats())
    if (format.recognizes != nullptr && format.recognizes(file.span())) return format;
  explain_unknown(path, file.span());
}

}  // namespace snugfit
