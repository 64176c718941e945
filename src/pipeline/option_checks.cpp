#include "pipeline/option_checks.h"

#include <algorithm>

#include "architectures/architecture.h"
#include "base/error.h"
#include "formats/coreml/functions.h"
#include "formats/formats.h"
#include "pipeline/conversion.h"
#include "pipeline/precision.h"

namespace snugfit {
namespace {

void refuse_options_for_samples(const JudgeRequest& request, std::string_view reason) {
  if (!request.carry.empty()) fail("--carry does nothing {}", reason);
  if (!request.kinds.empty()) fail("--judge does nothing {}", reason);
}

bool is_checkpoint(const Source& source) { return !source.model->has_graph(); }

bool takes(const Format* format, std::string_view option) {
  return format != nullptr && std::ranges::count(format->options, option) > 0;
}

/// --key is for reading, and the other options that belong to a format are for writing it.
void require_own_options(const Format& target, const ReadRequest& request) {
  for (const std::string_view option : request.format_options) {
    if (option == "key" || takes(&target, option)) continue;
    std::string flag(option);
    std::ranges::replace(flag, '_', '-');
    fail("--{} does not apply to {}; it is for {} outputs", flag, target.name,
         formats_taking(option).front()->extensions.front());
  }
}

void require_options_suit_checkpoint(const Model& source, const Format& target,
                                     const WriteRequest& request) {
  if (!request.simplifies)
    fail("--no-simplify does not apply to {}, which holds no graph", target.name);
  const bool runs = request.has_data() || request.checks_exactly();
  if (!runs && request.mlp)
    fail(
        "--mlp does nothing here: a .{} holds no graph, and without --inputs or another check "
        "nothing is run",
        target.name);
  if (!runs || request.mlp) return;
  if (!source.has_graph()) refuse_without_graph(source);
  if (request.calibrate.empty())
    fail("a .{} holds no graph, so its outputs cannot be checked; write .onnx, .mlpackage or .mnn",
         target.name);
}

}  // namespace

void require_options_suit_sources(const std::vector<Source>& sources, const ReadRequest& request) {
  const Model& first = *sources.front().model;
  in_context(first.path.native(), [&] {
    if (!request.settings.key.empty() && std::ranges::none_of(sources, [](const Source& source) {
          return takes(format_of(*source.model), "key");
        }))
      fail("--key picks a dictionary in a PyTorch file, but this is {}", first.format);
    if (request.settings.uses_apple_runtime &&
        std::ranges::none_of(
            sources, [](const Source& source) { return coreml::runs_in_core_ml(*source.model); }))
      fail("--runtime apple runs an .mlpackage, but this is {}", first.format);
    if (request.mlp && std::ranges::none_of(sources, is_checkpoint))
      fail("--mlp gives a checkpoint a graph, but this model has its own");
    if (!request.settings.shapes.empty() && std::ranges::all_of(sources, [](const Source& source) {
          return has_final_form(*source.model);
        }))
      fail("--shape cannot change an .mnn, which takes its sizes from the arrays of --inputs");
  });
}

void require_options_suit_format(const Model& source, const Format& target,
                                 const WriteRequest& request) {
  const bool is_converted = target.has_graph && !keeps_graph(source, target, request);
  if (!request.has_data()) {
    JudgeRequest unused = request;
    // A conversion makes states of the pairs that --carry names.
    if (is_converted) unused.carry.clear();
    refuse_options_for_samples(unused, request.compresses
                                           ? "without --inputs or --calibrate to run on"
                                           : "without --inputs to run on");
  }
  const bool narrows = is_converted && !target.lowering.is_final &&
                       precision_for(target.lowering, request.settings) == DType::Float16;
  if (request.has_float16_ports && !narrows)
    fail(
        "--float16-io is for a conversion to fp16: to Core ML from another format, or with "
        "--precision float16 to Core ML or ONNX");
  require_own_options(target, request);
  if (!target.has_graph) return require_options_suit_checkpoint(source, target, request);

  if (!request.drop.empty()) fail("--drop is for checkpoints; a graph needs all its tensors");
  WriteRequest simplifying = request;
  simplifying.simplifies = true;
  if (!request.simplifies && keeps_graph(source, target, simplifying))
    fail("--no-simplify does nothing here, since the graph stays as it is");
}

void require_options_suit_verify(const Sources& references, const Sources& candidates,
                                 const VerifyRequest& request) {
  std::vector<Source> sources = references.models;
  sources.insert(sources.end(), candidates.models.begin(), candidates.models.end());
  require_options_suit_sources(sources, request);
  if (request.checks_exactly())
    return refuse_options_for_samples(request, "with --exhaustive or --truth");
  if (!request.inputs.empty() || request.mlp || !std::ranges::all_of(sources, is_checkpoint))
    return;
  constexpr std::string_view kReason =
      "here: without --inputs, two checkpoints are compared by weight";
  refuse_options_for_samples(request, kReason);
  if (!request.settings.shapes.empty()) fail("--shape does nothing {}", kReason);
}

}  // namespace snugfit
