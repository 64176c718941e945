#include <algorithm>

#include "architectures/speech_model.h"
#include "model/bundle.h"
#include "nn/ops.h"

namespace snugfit {
namespace {

/// Builds the graph of one part, and notes how its ports are wired.
class PartBuilder {
 public:
  PartBuilder(const SpeechModel& model, const PartLayout& layout, nn::Weights& weights)
      : model_(model), part_{layout.stem}, net_(part_.graph, &weights), wiring_{layout.role} {
    for (const PortLayout& port : layout.inputs) add_input(port);
    for (const Stage stage : layout.stages) model.stages.at(stage)(signals_);
    for (const PortLayout& port : layout.outputs) add_output(port);
    net_.finish();
    if (layout.has_states) declare_states();
  }

  ModelPart take_part() { return std::move(part_); }
  const BundlePart& wiring() const { return wiring_; }
  /// The bounds of its inputs' open sizes.
  const std::vector<ShapeOption>& shapes() const { return shapes_; }

 private:
  static Wire wire_of(const PortLayout& port) {
    const bool has_time = port.signal == signals::kFeatures || port.signal == signals::kEncoded;
    return {port.name, port.signal, has_time ? std::optional(2) : std::nullopt};
  }

  static Wire wire_of(const PortLayout& port, int64_t layer) {
    return {fmt::format("{}_{}", port.name, layer), fmt::format("{}.{}", port.signal, layer)};
  }

  nn::Value input(const Wire& wire, DType dtype, const std::vector<Axis>& axes) {
    std::vector<Dim> dims;
    ShapeOption bounds{wire.port};
    for (const Axis& axis : axes) {
      const int64_t size = axis.choice.fixed_size();
      dims.push_back({size, size == nn::kOpen ? axis.symbol : ""});
      bounds.axes.push_back(axis.choice);
    }
    if (!std::ranges::all_of(dims, &Dim::is_known)) shapes_.push_back(std::move(bounds));
    wiring_.inputs.push_back(wire);
    net_.prefix = wire.port;
    return nn::cast(net_.input(wire.port, dtype, dims), is_float(dtype) ? dtype : DType::Int32);
  }

  void add_input(const PortLayout& port) {
    std::vector<Axis> axes = model_.axes.at(port.signal);
    if (port.layers == Layers::None) {
      signals_[port.signal] = input(wire_of(port), port.dtype, axes);
      return;
    }
    std::optional<nn::Value> stack;
    if (port.layers == Layers::Stacked) {
      axes.emplace(axes.begin(), model_.decoder_layers);
      stack = input(wire_of(port), port.dtype, axes);
    }
    for (int64_t layer = 0; layer < model_.decoder_layers; ++layer)
      signals_.by_layer[port.signal].push_back(
          stack ? nn::gather(*stack, 0, net_.number(static_cast<double>(layer), DType::Int64))
                : input(wire_of(port, layer), port.dtype, axes));
  }

  void output(const Wire& wire, DType dtype, const nn::Value& value) {
    net_.output(wire.port, nn::cast(value, dtype));
    wiring_.outputs.push_back(wire);
  }

  void add_output(const PortLayout& port) {
    net_.prefix = port.name;
    if (port.layers == Layers::None)
      return output(wire_of(port), port.dtype, signals_.single.at(port.signal));
    std::vector<nn::Value> stack;
    int64_t layer = 0;
    for (const nn::Value& value : signals_.by_layer.at(port.signal)) {
      if (port.layers == Layers::Apart)
        output(wire_of(port, layer++), port.dtype, value);
      else
        stack.push_back(nn::unsqueeze(value, {0}));
    }
    if (!stack.empty()) output(wire_of(port), port.dtype, nn::concat(stack, 0));
  }

  /// A state needs a fixed shape, so the caches of an open batch stay plain ports.
  void declare_states() {
    for (const Wire& taken : wiring_.inputs)
      if (const Wire* given = wiring_.output(taken.signal);
          given != nullptr && part_.graph.type_of(taken.port).static_shape())
        part_.graph.states.push_back({taken.port, given->port});
  }

  const SpeechModel& model_;
  ModelPart part_;
  nn::Network net_;
  Signals signals_;
  BundlePart wiring_;
  std::vector<ShapeOption> shapes_;
};

Recognizer recognizer_for(const SpeechModel& model, const FolderLayout& layout) {
  Recognizer recognizer = model.recognizer;
  if (takes_audio(layout)) recognizer.front_end.reset();
  if (model.vocabulary) recognizer.vocabulary_file = layout.vocabulary_file;
  recognizer.vocabulary_form = layout.vocabulary_form;
  const SizeChoice& time = model.axes.at(layout.parts.front().inputs.front().signal).back().choice;
  if (time.is_range)
    recognizer.min_length = time.sizes.front();
  else if (time.sizes.size() > 1)
    recognizer.padded_lengths = time.sizes;
  return recognizer;
}

Json all_facts(const SpeechModel& model) {
  const Recognizer& recognizer = model.recognizer;
  const FrontEnd& front_end = *recognizer.front_end;
  Json facts{{"sample_rate", recognizer.sample_rate},
             {"max_audio_samples", recognizer.max_samples},
             {"mels", front_end.mels},
             {"fft_size", front_end.fft_size},
             {"window_size", front_end.window_size},
             {"hop", front_end.hop},
             {"preemphasis", front_end.preemphasis},
             {"decoder_layers", model.decoder_layers},
             {"blank_id", recognizer.blank},
             {"durations", recognizer.durations},
             {"max_tokens_per_frame", recognizer.max_tokens_per_frame},
             {"prompt", recognizer.prompt},
             {"languages", recognizer.languages},
             {"end_token", recognizer.end_token},
             {"max_tokens", recognizer.max_tokens},
             {"suppressed", recognizer.suppressed},
             {"suppressed_at_first", recognizer.suppressed_at_first}};
  facts.update(model.facts);
  return facts;
}

/// Returns the warnings.
std::vector<std::string> check_assumptions(const FolderLayout& layout, const Json& facts) {
  std::vector<std::string> warnings;
  std::vector<std::string> refusals;
  for (const auto& [fact, value, only_warns] : layout.assumptions)
    if (facts.at(fact) != value)
      (only_warns ? warnings : refusals)
          .push_back(fmt::format("{} takes {} to be {}, but for this model it is {}",
                                 layout.client.empty() ? "a client" : layout.client, fact,
                                 json_text(value), json_text(facts.at(fact))));
  if (!refusals.empty()) fail("{}", fmt::join(refusals, "\n"));
  return warnings;
}

/// A list has commas between its items, and a bool is 0 or 1.
std::string metadata_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "1" : "0";
  if (!value.is_array()) return json_text(value);
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(metadata_text(item));
  return fmt::to_string(fmt::join(items, ","));
}

std::function<std::string()> vocabulary_for(const SpeechModel& model, const FolderLayout& layout) {
  if (!model.vocabulary) return {};
  return [read = model.vocabulary, blank = static_cast<size_t>(model.recognizer.blank),
          blank_token = layout.blank_token, form = layout.vocabulary_form] {
    Vocabulary vocabulary = read();
    if (!blank_token.empty()) {
      vocabulary.tokens.resize(std::max(vocabulary.tokens.size(), blank + 1));
      vocabulary.tokens[blank] = blank_token;
    }
    return vocabulary_text(vocabulary, form);
  };
}

std::vector<ModelPart> build_bundle(const SpeechModel& model, const FolderLayout& layout,
                                    const std::vector<PartLayout>& part_layouts,
                                    nn::Weights& weights) {
  Bundle bundle{.layout = layout.client, .recognizer = recognizer_for(model, layout)};
  std::vector<ModelPart> parts;
  for (const PartLayout& part_layout : part_layouts) {
    PartBuilder builder(model, part_layout, weights);
    bundle.parts.push_back(builder.wiring());
    parts.push_back(builder.take_part());
    if (parts.size() > 1) parts.back().own_shapes = builder.shapes();
  }
  if (part_layouts.front().role.empty()) return parts;
  if (bundle.recognizer->decoding == Decoding::Attention && bundle.recognizer->prompt.empty())
    bundle.recognizer.reset();
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i].graph.metadata[kBundleKey] = membership_text({bundle, i});
  parts.front().vocabulary = vocabulary_for(model, layout);
  return parts;
}

}  // namespace

BuiltModel lay_out(const SpeechModel& model, const FolderLayout& layout, nn::Weights& weights) {
  const Json facts = all_facts(model);
  BuiltModel built{.warnings = check_assumptions(layout, facts)};
  built.parts = build_bundle(model, layout, layout.parts, weights);
  if (layout.whole) built.whole = build_bundle(model, layout, {*layout.whole}, weights).front();
  weights.require_all_taken();
  if (layout.parts.front().role.empty()) return built;

  Json metadata = Json::object();
  for (const auto& [key, fact] : layout.metadata)
    metadata[key] = facts.at(fact.empty() ? key : fact);
  std::vector<TextFile> files;
  if (layout.metadata_file.empty())
    for (const auto& [key, value] : metadata.items())
      built.parts.front().graph.metadata[key] = metadata_text(value);
  else
    files.push_back({layout.metadata_file, json_text(metadata, 2) + "\n"});

  if (!model.vocabulary) {
    const std::string lack =
        fmt::format("there is no tokenizer.json beside the checkpoint, so no {} is written",
                    layout.vocabulary_file);
    if (!layout.client.empty()) fail("{}, and {} needs one", lack, layout.client);
    built.warnings.push_back(lack);
  }
  built.side_files = [files, name = layout.vocabulary_file, text = built.parts.front().vocabulary] {
    std::vector<TextFile> all = files;
    if (text) all.push_back({name, text()});
    return all;
  };
  return built;
}

}  // namespace snugfit
