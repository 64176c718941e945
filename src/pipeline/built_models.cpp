#include "pipeline/built_models.h"

#include <algorithm>

#include "architectures/architecture.h"
#include "base/error.h"
#include "model/bundle_members.h"
#include "model/graph_model.h"
#include "model/metadata.h"

namespace snugfit {
namespace {

/// A model that has its graph already cannot be cut anew.
void require_layout(const Model& model, const std::string& layout) {
  if (layout.empty()) return;
  const std::optional<Membership> member = membership_of(model);
  if (!member || member->bundle.layout != layout)
    fail("{}: --layout {} needs a recognizer's checkpoint, or a folder that has this layout",
         model.path.string(), layout);
}

std::optional<BuiltModel> build(const Source& source, const ReadRequest& request,
                                BuildRequest form = {}) {
  form.shapes = request.settings.shapes;
  form.layout = request.layout;
  return in_context(source.model->path.native(), [&]() -> std::optional<BuiltModel> {
    if (source.model->has_graph() || request.mlp) return std::nullopt;
    std::optional<BuiltModel> built = build_architecture(*source.model, form);
    if (!built) refuse_without_graph(*source.model);
    return built;
  });
}

ModelPart whole_of(BuiltModel built, const Model& checkpoint) {
  if (!built.whole)
    fail("{}: is built as {} models, which cannot go into one file; name a folder and a --format",
         checkpoint.path.string(), built.parts.size());
  return std::move(*built.whole);
}

Source source_of(ModelPart part, const Model& checkpoint) {
  part.graph.metadata.merge(portable_metadata(checkpoint));
  Source source{std::make_shared<GraphModel>(std::move(part.graph)), part.stem};
  source.vocabulary = std::move(part.vocabulary);
  source.model->format = checkpoint.format;
  source.model->path = checkpoint.path;
  source.model->warnings = checkpoint.warnings;
  source.own_shapes = std::move(part.own_shapes);
  // A later part reads the same files, which count once toward the size before.
  if (!source.own_shapes) source.model->files = checkpoint.files;
  return source;
}

/// As --shape would give them, for the inputs whose sizes are all numbers, lists or ranges.
std::vector<ShapeOption> input_shapes(const Sources& sources) {
  const auto is_bounded = [](const SizeChoice& axis) {
    return !axis.sizes.empty() && axis.sizes.back() >= 0;
  };
  std::vector<ShapeOption> shapes;
  for (const Source& source : sources.models)
    for (const ModelPort& port : source.model->inputs)
      if (!port.sizes.empty() && std::ranges::all_of(port.sizes, is_bounded))
        shapes.push_back({port.name, port.sizes});
  return shapes;
}

bool has_ports_of(const Model& model, const Graph& graph) {
  return std::ranges::is_permutation(model.inputs, graph.main.inputs, {}, &Port::name) &&
         std::ranges::is_permutation(model.outputs, graph.main.outputs, {}, &Port::name);
}

Sources in_parts(Sources sources, const ReadRequest& request, const BuildRequest& form) {
  for (const Source& source : std::exchange(sources.models, {})) {
    std::optional<BuiltModel> built = build(source, request, form);
    if (!built) {
      sources.models.push_back(source);
      continue;
    }
    for (ModelPart& part : built->parts)
      sources.models.push_back(source_of(std::move(part), *source.model));
    sources.warnings.insert(sources.warnings.end(), built->warnings.begin(), built->warnings.end());
    // What lies beside the checkpoint describes it. It is not copied, and must not be replaced.
    std::vector<fs::path>& read =
        sources.models[sources.models.size() - built->parts.size()].model->files;
    read.insert(read.end(), sources.side_files.begin(), sources.side_files.end());
    sources.side_files.clear();
    if (!built->side_files) continue;
    for (auto& [name, text] : in_context(source.model->path.native(), built->side_files))
      sources.made_files[name] = std::move(text);
  }
  return sources;
}

}  // namespace

Sources built_whole(Sources sources, const ReadRequest& request) {
  for (Source& source : sources.models)
    if (std::optional<BuiltModel> built = build(source, request, {.is_for_one_file = true}))
      source = source_of(whole_of(std::move(*built), *source.model), *source.model);
  return sources;
}

Sources built_in_parts(Sources sources, const ReadRequest& request) {
  for (const Source& source : sources.models)
    if (source.model->has_graph() || request.mlp) require_layout(*source.model, request.layout);
  return in_parts(std::move(sources), request, {});
}

Sources built_to_run(const Sources& sources, const ReadRequest& request) {
  return sources.models.size() > 1 ? sources : in_parts(sources, request, {.open_lengths = true});
}

Sources built_like(Sources sources, const Sources& exported, const ReadRequest& request) {
  ReadRequest sized = request;
  for (const Source& source : exported.models)
    if (const std::optional<Membership> member = membership_of(*source.model))
      sized.layout = member->bundle.layout;
  // A client's layout has its own sizes.
  if (request.settings.shapes.empty() && sized.layout.empty())
    sized.settings.shapes = input_shapes(exported);
  if (exported.models.size() > 1) return in_parts(std::move(sources), sized, {});
  for (Source& source : sources.models) {
    std::optional<BuiltModel> built = build(source, sized);
    if (!built) continue;
    const auto part = std::ranges::find_if(built->parts, [&](const ModelPart& each) {
      return has_ports_of(*exported.models[0].model, each.graph);
    });
    ModelPart chosen =
        part != built->parts.end() ? std::move(*part) : whole_of(std::move(*built), *source.model);
    chosen.own_shapes.reset();  // the user's shapes are about this one
    source = source_of(std::move(chosen), *source.model);
  }
  return sources;
}

}  // namespace snugfit
