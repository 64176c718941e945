#include "api/option_checks.h"

#include <algorithm>

#include "architectures/architecture.h"
#include "base/error.h"

namespace snugfit {
namespace {

bool has_samples(const Options& options) {
  return !options.inputs.empty() || !options.calibrate.empty();
}

bool checks_exactly(const Options& options) { return options.exhaustive || !options.truth.empty(); }

void refuse_options_for_samples(const Options& options, std::string_view reason) {
  if (!options.carry.empty()) fail("--carry does nothing {}", reason);
  if (!options.judge.empty()) fail("--judge does nothing {}", reason);
}

bool is_checkpoint(const Source& source) { return !source.model->has_graph(); }

bool is_mnn(const Source& source) { return source.model->format == "mnn"; }

bool is_pickled(const Source& source) {
  return source.model->format == "pt" || source.model->format == "nemo";
}

void require_options_suit_checkpoint(const Model& source, const Format& target,
                                     const Options& options) {
  if (!options.target.empty()) fail("--target does not apply to {}", target.name);
  if (options.no_simplify)
    fail("--no-simplify does not apply to {}, which holds no graph", target.name);
  const bool runs = has_samples(options) || checks_exactly(options);
  if (!runs && !options.mlp.empty())
    fail(
        "--mlp does nothing here: a .{} holds no graph, and without --inputs or another check "
        "nothing is run",
        target.name);
  if (!runs || !options.mlp.empty()) return;
  if (!source.has_graph()) refuse_without_graph(source);
  if (options.calibrate.empty())
    fail("a .{} holds no graph, so its outputs cannot be checked; write .onnx, .mlpackage or .mnn",
         target.name);
}

}  // namespace

void require_options_suit_sources(const std::vector<Source>& sources, const Options& options) {
  const Model& first = *sources.front().model;
  in_context(first.path.native(), [&] {
    if (!options.key.empty() && std::ranges::none_of(sources, is_pickled))
      fail("--key picks a dictionary in a PyTorch file, but this is {}", first.format);
    if (!options.mlp.empty() && std::ranges::none_of(sources, is_checkpoint))
      fail("--mlp gives a checkpoint a graph, but this model has its own");
    if (!options.shape.empty() && std::ranges::all_of(sources, is_mnn))
      fail("--shape cannot change an .mnn, which takes its sizes from the arrays of --inputs");
  });
}

void require_options_suit_format(const Model& source, const Format& target, bool compress,
                                 const Options& options) {
  if (!has_samples(options))
    refuse_options_for_samples(options, compress ? "without --inputs or --calibrate to run on"
                                                 : "without --inputs to run on");
  if (target.name != "mnn" && !options.biz_code.empty()) fail("--biz-code is for .mnn outputs");
  if (target.name != "onnx" && options.standard_ops) fail("--standard-ops is for .onnx outputs");
  if (target.name != "boopit" && !(options.config.empty() && options.extra.empty()))
    fail("--config and --extra are for .boopit outputs");
  if (!target.has_graph) return require_options_suit_checkpoint(source, target, options);

  if (!options.drop.empty()) fail("--drop is for checkpoints; a graph needs all its tensors");
  const bool keeps_graph = source.format == target.name && options.shape.empty() &&
                           options.precision.empty() && (compress || target.name != "onnx");
  if (options.no_simplify && keeps_graph)
    fail("--no-simplify does nothing here, since the graph stays as it is");
}

void require_options_suit_verify(const Sources& references, const Sources& candidates,
                                 const Options& options) {
  std::vector<Source> sources = references.models;
  sources.insert(sources.end(), candidates.models.begin(), candidates.models.end());
  require_options_suit_sources(sources, options);
  if (checks_exactly(options))
    return refuse_options_for_samples(options, "with --exhaustive or --truth");
  if (has_samples(options) || !options.mlp.empty() || !std::ranges::all_of(sources, is_checkpoint))
    return;
  constexpr std::string_view kReason =
      "here: without --inputs, two checkpoints are compared by weight";
  refuse_options_for_samples(options, kReason);
  if (!options.shape.empty()) fail("--shape does nothing {}", kReason);
}

}  // namespace snugfit
