#include "formats/formats.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/suggestions.h"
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

std::string readable_formats() {
  std::vector<std::string_view> names;
  for (const Format& format : all_formats()) names.push_back(format.name);
  return fmt::to_string(fmt::join(names, ", "));
}

[[noreturn]] void explain_unknown(const fs::path& path, ByteSpan content) {
  const std::string_view text = text_of(content);
  if (text.empty()) fail("is empty");
  if (const std::optional<FileKind> kind = recognize_file_kind(content))
    fail("is {}, not a model that snugfit reads; {}", kind->name,
         kind->model_advice.empty() ? "it reads " + readable_formats() : kind->model_advice);
  if (extension_of(path) == ".mlmodel")
    fail(
        "is a single .mlmodel file; supply the .mlpackage folder that it belongs to or, for an "
        "older "
        "neural network, convert the source model again with convert_to=\"mlprogram\"");
  // A .bin may be anything.
  if (const Format* named = format_by_extension(path); named && extension_of(path) != ".bin")
    fail("does not hold what a {} file starts with; it may be damaged or not fully downloaded",
         named->name);
  fail("is not a model in a format that snugfit reads ({})", readable_formats());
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

const Format* format_of(const Model& model) {
  const auto found = std::ranges::find(all_formats(), model.format, &Format::name);
  return found != all_formats().end() ? &*found : nullptr;
}

std::vector<const Format*> formats_taking(std::string_view option) {
  std::vector<const Format*> takers;
  for (const Format& format : all_formats())
    if (std::ranges::count(format.options, option) > 0) takers.push_back(&format);
  return takers;
}

const Format* format_by_extension(const fs::path& path) {
  for (const Format& format : all_formats())
    if (std::ranges::count(format.extensions, extension_of(path)) > 0) return &format;
  return nullptr;
}

const Format& writable_format(std::string_view name) {
  std::string wanted = lowercase(name.starts_with('.') ? name.substr(1) : name);
  if (wanted == "coreml") wanted = "mlpackage";
  for (const Format& format : all_formats()) {
    if (format.writer == nullptr) continue;
    if (format.name == wanted || std::ranges::count(format.extensions, "." + wanted) > 0)
      return format;
  }
  const std::vector<std::string> names = writable_format_names();
  fail("\"{}\" is not a format that snugfit writes{}; use one of {}", name,
       did_you_mean(wanted, names), fmt::join(names, ", "));
}

std::vector<std::string> writable_format_names() {
  std::vector<std::string> names;
  for (const Format& format : all_formats())
    if (format.writer != nullptr) names.emplace_back(format.name);
  return names;
}

void refuse_output_extension(const fs::path& output) {
  std::vector<std::string> extensions;
  for (const std::string& name : writable_format_names()) extensions.push_back("." + name);
  const std::string given = extension_of(output);
  fail("{}: its extension names no format{}; use one of {}, or --format{}", output.string(),
       given.starts_with(".mlmodel") ? " that snugfit writes" : did_you_mean(given, extensions),
       fmt::join(extensions, ", "), given.empty() ? ", or end a folder's name with a slash" : "");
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
