#include "api/option_table.h"

#include <algorithm>

#include "architectures/layouts/layout.h"
#include "base/error.h"
#include "base/text.h"
#include "codec/scheme_names.h"
#include "formats/formats.h"
#include "pipeline/request.h"

namespace snugfit {
namespace {

using enum Command;
constexpr Commands kAll{Inspect, Compress, Convert, Sweep, Run, Verify, Profile};
constexpr Commands kReading{Inspect, Compress, Convert, Sweep, Run, Verify};
constexpr Commands kWithSamples{Compress, Convert, Sweep, Run, Verify, Profile};
constexpr Commands kRunning{Compress, Convert, Sweep, Run, Verify};
constexpr Commands kChecking{Compress, Convert, Sweep, Verify};
constexpr Commands kWriting{Compress, Convert, Sweep};
constexpr Commands kCompressing{Compress, Sweep};
constexpr Commands kWithOutput{Compress, Convert, Sweep, Run};
constexpr Commands kExact{Compress, Verify};
constexpr Commands kOnlyRunning{Run, Verify, Profile};
constexpr Commands kCompress{Compress};
constexpr Commands kSweep{Sweep};

template <auto From, auto To>
void copy(const Options& options, WriteRequest& request) {
  request.*To = options.*From;
}

template <auto From, auto To>
void copy_setting(const Options& options, WriteRequest& request) {
  request.settings.*To = options.*From;
}

void parse_profile(const Options& options, WriteRequest& request) {
  if (lowercase(options.profile) != "neural-engine")
    fail("--profile {}: the only profile is neural-engine", options.profile);
  request.for_neural_engine = true;
}

void parse_recipe(const Options& options, WriteRequest& request) {
  request.recipe = options.recipe;
  request.rules = read_recipe(request.recipe, request.for_neural_engine);
}

void parse_set(const Options& options, WriteRequest& request) {
  for (const std::string_view text : options.set) {
    const size_t equals = text.rfind('=');
    if (equals == std::string_view::npos)
      fail("--set {}: write it as GLOB=SCHEME, such as 'decoder.*=int8'", text);
    request.rules.rules.push_back(make_rule(trimmed(text.substr(0, equals)),
                                            text.substr(equals + 1), fmt::format("--set {}", text),
                                            request.for_neural_engine));
  }
}

void add_variants(const std::vector<std::string>& lists, WriteRequest& request) {
  for (const std::string& list : lists) {
    for (const std::string_view given : split(list, ',')) {
      const std::string name = lowercase(trimmed(given));
      const Scheme scheme = scheme_for(name, request.for_neural_engine);
      if (std::ranges::count(request.variants, name, &VariantRequest::name) == 0)
        request.variants.push_back(
            {name, is_scheme_alias(name) ? format_as(scheme) : name, scheme});
    }
  }
}

void parse_precision(const Options& options, WriteRequest& request) {
  const std::string name = lowercase(options.precision);
  if (name != "float16" && name != "fp16" && name != "float32" && name != "fp32")
    fail("--precision {}: use float16 or float32; other types are chosen with compress --scheme",
         options.precision);
  request.settings.precision = name.ends_with("16") ? DType::Float16 : DType::Float32;
}

void parse_layout(const Options& options, WriteRequest& request) {
  const Client& client = client_named(options.layout);
  request.layout = client.name;
  if (request.format == nullptr) request.format = &writable_format(client.format);
  if (!request.format->has_graph)
    fail("--layout does not apply to {}, which holds no graph", request.format->name);
}

void parse_carry(const Options& options, WriteRequest& request) {
  for (const std::string& rule : options.carry) {
    const size_t equals = rule.find('=');
    if (equals == std::string::npos)
      fail("--carry {}: write it as OUTPUT_PREFIX=INPUT_PREFIX, such as out_state_=state_", rule);
    request.carry.push_back({rule.substr(0, equals), rule.substr(equals + 1)});
  }
}

void parse_judge(const Options& options, WriteRequest& request) {
  for (const std::string_view rule : options.judge) {
    const size_t equals = rule.rfind('=');
    in_context(fmt::format("--judge {}", rule), [&] {
      request.kinds.push_back(
          {equals == std::string_view::npos ? "" : std::string(trimmed(rule.substr(0, equals))),
           output_kind_named(rule.substr(equals + 1))});
    });
  }
}

void parse_max_error(const Options& options, WriteRequest& request) {
  if (!(*options.max_error >= 0))
    fail("--max-error must be a relative error of 0 or more, such as 0.01");
  request.max_error = options.max_error;
}

void parse_max_wer(const Options& options, WriteRequest& request) {
  if (!(*options.max_wer >= 0))
    fail("--max-wer must be 0 or more points of word error rate, such as 0.5");
  request.max_wer = {*options.max_wer / 100};
}

void parse_report(const Options& options, WriteRequest& request) {
  // No input has this extension, so none can be replaced.
  if (extension_of(options.report) != ".html" && extension_of(options.report) != ".htm")
    fail("--report {}: its name must end in .html", options.report);
  request.report = options.report;
}

void parse_runtime(const Options& options, WriteRequest& request) {
  if (lowercase(options.runtime) != "apple")
    fail("--runtime {}: the only choice is apple; without it, each format has its usual runtime",
         options.runtime);
  request.settings.uses_apple_runtime = true;
}

const auto kStoringOptions = std::to_array<OptionRow>({
    // The profile changes what schemes mean, and later rules override earlier ones.
    {"profile", &Options::profile, kCompressing, "TEXT",
     "neural-engine: only palettes, and scales per channel", parse_profile},
    {"recipe", &Options::recipe, kCompressing, "FILE", "A TOML file of schemes for tensors",
     parse_recipe},
    {"scheme", &Options::scheme, kCompress, "SCHEME", "See below; default: int8",
     [](auto& options, auto& request) {
       request.rules.scheme = scheme_for(options.scheme, request.for_neural_engine);
     }},
    {"scheme", &Options::schemes, kSweep, "SCHEME", "One for each variant",
     [](auto& options, auto& request) { add_variants(options.schemes, request); }},
    {"set", &Options::set, kCompressing, "GLOB=SCHEME",
     "A scheme for some tensors; the last match wins", parse_set},
    {"budget", &Options::budget, kCompress, "SIZE",
     "Choose the schemes of least error within this size",
     [](auto& options, auto& request) { request.budget_bytes = parse_size(options.budget); }},
    {"smallest_download", &Options::smallest_download, kCompress, "",
     "Let a search choose forms that become floats in memory",
     [](auto& /*options*/, auto& request) { request.smallest_download = true; }},
    {"calibrate", &Options::calibrate, kCompressing, "DATA",
     "Fit the weights to these inputs: an .npz or audio file, or a folder of them",
     copy<&Options::calibrate, &WriteRequest::calibrate>},
    {"precision", &Options::precision, kWriting, "TEXT",
     "float16 or float32, for floats that are not compressed", parse_precision},
    {"drop", &Options::drop, kWriting, "GLOB", "Leave these tensors out of a checkpoint",
     copy<&Options::drop, &WriteRequest::drop>},
});

const auto kOutputOptions = std::to_array<OptionRow>({
    {"format", &Options::format, kWriting, "TEXT",
     "mlpackage, onnx, mnn, safetensors, pt, npz or boopit",
     [](auto& options, auto& request) { request.format = &writable_format(options.format); }},
    {"layout", &Options::layout, kWriting, "CLIENT",
     "Write a recognizer as the files that sherpa-onnx or fluidaudio loads", parse_layout},
    {"max_size", &Options::max_size, kWriting, "SIZE",
     "Fail, before writing, above this size: 60MB, 7MiB",
     [](auto& options, auto& request) { request.max_bytes = parse_size(options.max_size); }},
    {"name", &Options::name, kWriting, "TEXT", "Names in an output folder, from {stem} and {bits}",
     copy<&Options::name, &WriteRequest::name_pattern>},
    {"dry_run", &Options::dry_run, kWriting, "", "Give exact sizes and write nothing",
     copy<&Options::dry_run, &WriteRequest::dry_run>},
    {"in_place", &Options::in_place, kWithOutput, "",
     "Allow the output to replace an input, or models in the output folder",
     copy<&Options::in_place, &WriteRequest::in_place>},
});

const auto kConvertingOptions = std::to_array<OptionRow>({
    {"no_simplify", &Options::no_simplify, kWriting, "",
     "Convert the graph without folding or fusing",
     [](auto& /*options*/, auto& request) { request.simplifies = false; }},
    {"no_check", &Options::no_check, kWriting, "", "Skip the trial run of a conversion to fp16",
     [](auto& /*options*/, auto& request) { request.tries_float16 = false; }},
    {"float16_io", &Options::float16_io, kWriting, "", "Make float inputs and outputs fp16 too",
     [](auto& /*options*/, auto& request) { request.has_float16_ports = true; }},
    {"shape", &Options::shape, kWithSamples, "NAME=SHAPE",
     "Fix an input's size: features=1x128x3001",
     [](auto& options, auto& request) {
       request.settings.shapes = parse_shape_options(options.shape);
     }},
});

const auto kFormatOptions = std::to_array<OptionRow>({
    {"target", &Options::target, kWriting, "TEXT",
     "Pin an .mlpackage's minimum OS: ios16, ios17, ios18",
     copy_setting<&Options::target, &FormatSettings::target>},
    {"config", &Options::config, kWriting, "JSON", "A .boopit's config: a JSON object or file",
     copy_setting<&Options::config, &FormatSettings::config>},
    {"extra", &Options::extra, kWriting, "JSON", "A .boopit's extra: a JSON object or file",
     copy_setting<&Options::extra, &FormatSettings::extra>},
    {"biz_code", &Options::biz_code, kWriting, "TEXT", "An .mnn's bizCode",
     copy_setting<&Options::biz_code, &FormatSettings::biz_code>},
    {"standard_ops", &Options::standard_ops, kWriting, "", "Keep an .onnx to the standard domain",
     copy_setting<&Options::standard_ops, &FormatSettings::standard_ops>},
    {"static_functions", &Options::static_functions, kWriting, "",
     "Give an .mlpackage one function for each size that --shape lists (iOS 18)",
     copy_setting<&Options::static_functions, &FormatSettings::static_functions>},
    {"weight_only", &Options::weight_only, kWriting, "",
     "Round no activations in an .onnx; most weights are then floats in memory",
     copy_setting<&Options::weight_only, &FormatSettings::weight_only>},
    {"round_rows", &Options::round_rows, kWriting, "",
     "Let an .onnx round activations without rotating them first: faster, but often less exact",
     copy_setting<&Options::round_rows, &FormatSettings::round_rows>},
});

const auto kRunningOptions = std::to_array<OptionRow>({
    {"inputs", &Options::inputs, kWriting, "DATA",
     "Compare the outputs with the source's on these inputs: an .npz or audio file, or a folder of "
     "them",
     copy<&Options::inputs, &WriteRequest::inputs>},
    {"inputs", &Options::inputs, kOnlyRunning, "DATA",
     "An .npz or audio file, or a folder of them; default: seeded synthetic inputs",
     copy<&Options::inputs, &WriteRequest::inputs>},
    {"carry", &Options::carry, kWithSamples, "OUT=IN",
     "Feed outputs to the next sample: out_state_=state_", parse_carry},
    {"judge", &Options::judge, kChecking, "[GLOB=]KIND",
     "What outputs hold, if not what snugfit takes them for: floats, integers, scores, "
     "probabilities or audio",
     parse_judge},
    {"max_error", &Options::max_error, kChecking, "E",
     "Fail above this relative L2 error of the outputs. Given no scheme, compress finds the "
     "smallest model within it",
     parse_max_error},
    {"max_wer", &Options::max_wer, kChecking, "POINTS",
     "Fail if a recognizer's word error rate rises by more. Given no scheme, compress finds the "
     "smallest model within it",
     parse_max_wer},
    {"language", &Options::language, kRunning, "CODE",
     "The language that a recognizer hears, such as de; default: Whisper detects it",
     copy<&Options::language, &WriteRequest::language>},
    {"exhaustive", &Options::exhaustive, kExact, "",
     "Check all 2^n inputs of n bits. Given no scheme, compress finds the smallest model that "
     "stays exact",
     copy<&Options::exhaustive, &WriteRequest::exhaustive>},
    {"truth", &Options::truth, kExact, "FILE",
     "Likewise for an .npz of inputs and outputs, or a folder of them",
     copy<&Options::truth, &WriteRequest::truth>},
    {"report", &Options::report, kChecking, "FILE", "Write a self-contained .html page",
     parse_report},
    {"runtime", &Options::runtime, kOnlyRunning, "NAME",
     "apple: run packages in Core ML itself, on a Mac, and not in an emulation", parse_runtime},
});

const auto kGeneralOptions = std::to_array<OptionRow>({
    {"key", &Options::key, kReading, "TEXT", "Which dictionary of a .pt holds the weights",
     copy_setting<&Options::key, &FormatSettings::key>},
    {"mlp", &Options::mlp, kReading, "ACTIVATION",
     "Take a checkpoint of linear layers as a model: relu, gelu, silu or tanh",
     [](auto& options, auto& request) { request.mlp = activation_named(options.mlp); }},
    // Threads are started before a request is parsed.
    {"threads", &Options::threads, kAll, "N", "Default: every core",
     [](auto& /*options*/, auto& /*request*/) {}},
});

bool is_given(const OptionRow& row, const Options& options) {
  static const Options defaults;
  return std::visit([&](auto member) { return options.*member != defaults.*member; }, row.member);
}

void require_compatible(const WriteRequest& request, Command command) {
  if ((!request.inputs.empty() || request.max_error) && request.checks_exactly())
    fail("--inputs and --max-error cannot go with --exhaustive or --truth");
  if (kWriting.contains(command) && request.max_error && !request.has_data())
    fail("--max-error needs --inputs or --calibrate to measure it on");
  if (request.max_wer && !request.has_data())
    fail("--max-wer needs --inputs or --calibrate, with speech to measure it on");
  if (!request.language.empty() && !request.has_data())
    fail("--language does nothing without speech to run on");
  if (request.max_wer && request.checks_exactly())
    fail("--max-wer cannot go with --exhaustive or --truth");
  if (request.smallest_download &&
      (request.rules.scheme || !(request.budget_bytes || request.has_data())))
    fail("--smallest-download steers a search, so it needs --budget or data, and no --scheme");
  if (request.budget_bytes && request.rules.scheme)
    fail(
        "--budget chooses the schemes, so it cannot go with --scheme, or with a recipe that has "
        "one");
}

}  // namespace

std::span<const OptionRow> option_table() {
  static const std::vector<OptionRow> table = [] {
    std::vector<OptionRow> rows;
    const auto add = [&](std::string_view purpose, std::span<const OptionRow> group) {
      for (const OptionRow& row : group) rows.emplace_back(row).purpose = purpose;
    };
    add("How weights are stored", kStoringOptions);
    add("The output", kOutputOptions);
    add("The graph", kConvertingOptions);
    add("For one format", kFormatOptions);
    add("Running and checking", kRunningOptions);
    add("General", kGeneralOptions);
    return rows;
  }();
  return table;
}

WriteRequest parse_options(const Options& options, Command command) {
  WriteRequest request;
  request.compresses = kCompressing.contains(command);
  for (const OptionRow& row : option_table()) {
    if (!row.commands.contains(command) || !is_given(row, options)) continue;
    row.parse(options, request);
    if (!formats_taking(row.name).empty()) request.format_options.push_back(row.name);
  }
  if (command == Sweep && request.variants.empty()) add_variants(variant_names(), request);
  require_compatible(request, command);
  return request;
}

}  // namespace snugfit
