#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "api/option_table.h"
#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "snugfit/snugfit.h"

namespace snugfit::cli {
namespace {

constexpr const char* kSchemes = R"(Schemes:
  int8 (default)   integers with a scale for each output channel
  int4, int2..7    with a scale for each block of 32 inputs
                   suffixes: -b64, -channel, -tensor, -asym
  lut4, lut1..8    a k-means palette; suffixes: -g16, -scaled
  ternary          -1, 0 or 1 times a scale; suffixes: -channel, -b64
  float16          narrowed; also fp16, and bfloat16 or bf16 for checkpoints
  float32          left as it is; also fp32
)";

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "snugfit " + version());
    app_.require_subcommand(1);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.footer(R"(Examples:
  snugfit inspect encoder.mlpackage
  snugfit compress encoder.mlpackage -o encoder_int4.mlpackage --scheme int4
  snugfit sweep parakeet/ -o variants/
  snugfit verify model.onnx small.onnx --inputs samples/

Exit status: 0 done, 1 a check failed, 2 bad usage, bad input or inputs that show nothing,
3 a fault in snugfit itself.)");
    add_inspect();
    add_compress();
    add_convert();
    add_sweep();
    add_run();
    add_verify();
    add_profile();
  }

  std::optional<Arguments> parse(int count, char** words) {
    try {
      app_.parse(count, words);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> chosen = app_.get_subcommands();
      fail("{}\nRun \"snugfit {}--help\" for usage.", explain(error),
           chosen.empty() ? "" : chosen.front()->get_name() + " ");
    }
    require_values(*app_.get_subcommands().front());
    arguments_.command = app_.get_subcommands().front()->get_name();
    return arguments_;
  }

 private:
  std::string explain(const CLI::ParseError& error) const {
    const std::vector<std::string> unknown = app_.remaining(true);
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    if (chosen.empty()) return explain_command(unknown);
    const CLI::App& command = *chosen.front();
    if (unknown.empty()) return explain_value(error);
    const auto option =
        std::ranges::find_if(unknown, [](auto& word) { return word.starts_with('-'); });
    if (option != unknown.end())
      return explain_option(option->substr(0, option->find('=')), command);
    const CLI::Option* output = command.get_option_no_throw("--output");
    std::string_view advice = "it has its models already, and an option takes one value each time";
    if (output != nullptr && output->empty()) advice = "an output is named with -o";
    if (command.get_name() == "run")
      advice = "inputs are named with --inputs, and the output with -o";
    return fmt::format("{} does not expect \"{}\"; {}", command.get_name(), unknown.front(),
                       advice);
  }

  static std::string explain_value(const CLI::ParseError& error) {
    if (error.get_name() != "ConversionError") return error.what();
    return fmt::format("{}; it takes a plain number, with no unit or percent sign", error.what());
  }

  /// An empty value is most often a shell variable that was not set.
  static void require_values(const CLI::App& command) {
    for (const CLI::Option* option : command.get_options())
      if (std::ranges::count(option->results(), "") > 0 && option->get_expected_min() > 0)
        fail("{} was given an empty value", option->get_name());
  }

  std::string explain_command(const std::vector<std::string>& unknown) const {
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
    if (unknown.empty()) return fmt::format("a command is required: {}", fmt::join(names, ", "));
    const std::string& word = unknown.front();
    const std::string list = fmt::to_string(fmt::join(names, ", "));
    names.insert(names.end(), {"--help", "--version"});
    // Other tools have these names for our commands.
    const std::map<std::string, std::string> synonyms{
        {"quantize", "compress"}, {"quantise", "compress"}, {"palettize", "compress"},
        {"export", "convert"},    {"info", "inspect"},      {"compare", "verify"},
        {"bench", "profile"},     {"benchmark", "profile"}};
    const auto synonym = synonyms.find(word);
    return fmt::format(
        "unknown command \"{}\"{}; the commands are {}", word,
        synonym != synonyms.end() ? suggesting(synonym->second) : did_you_mean(word, names), list);
  }

  std::string explain_option(const std::string& name, const CLI::App& command) const {
    std::vector<std::string> takers;
    for (const CLI::App* other : app_.get_subcommands({}))
      if (other->get_option_no_throw(name) != nullptr) takers.push_back(other->get_name());
    if (std::ranges::count(takers, command.get_name()) > 0)
      return fmt::format("{} must come after \"{}\"", name, command.get_name());
    if (!takers.empty())
      return fmt::format("{} does not take {}, which is an option of {}", command.get_name(), name,
                         fmt::join(takers, ", "));
    std::vector<std::string> known;
    for (const CLI::Option* option : command.get_options())
      for (const std::string& word : option->get_lnames()) known.push_back("--" + word);
    const bool asks_for_width = matches_glob("*[bB]its", name) || matches_glob("--quant*", name) ||
                                matches_glob("--int[0-9]", name) || name == "--fp16" ||
                                name == "--dtype";
    const bool has_schemes = std::ranges::count(known, "--scheme") > 0;
    return fmt::format(
        "unknown option {}{}", name,
        asks_for_width && has_schemes ? suggesting("--scheme") : did_you_mean(name, known));
  }

  CLI::App& command(Command which, const std::string& summary, const std::string& footer) {
    CLI::App& command =
        *app_.add_subcommand(std::string(kCommandNames.at(static_cast<size_t>(which))), summary)
             ->footer(footer);
    const char* group = "General";
    for (const OptionRow& row : option_table())
      if (row.commands.contains(which)) add_option(command, row);
    command.add_flag("--json", arguments_.json, "Print one JSON object")->group(group);
    command.add_flag("-q,--quiet", arguments_.quiet, "Print only errors and warnings")
        ->group(group);
    return command;
  }

  void add_models(CLI::App& command, const std::string& description, int least, int most) {
    command.add_option("MODEL", arguments_.models, description)
        ->required()
        ->expected(least, most)
        ->allow_extra_args(most != least)
        ->type_name("");
  }

  void add_output(CLI::App& command, const std::string& description) {
    command.add_option("-o,--output", arguments_.output, description)->required()->type_name("OUT");
  }

  void add_option(CLI::App& command, const OptionRow& row) {
    std::string flag = fmt::format("--{}", row.name);
    std::ranges::replace(flag, '_', '-');
    const std::string help(row.help);
    const std::string purpose(row.purpose);
    std::visit(
        [&]<typename Value>(Value Options::* member) {
          if constexpr (std::is_same_v<Value, bool>)
            command.add_flag(flag, options_.*member, help)->group(purpose);
          else
            command.add_option(flag, options_.*member, help)
                ->group(purpose)
                ->type_name(std::string(row.value_name))
                ->allow_extra_args(false);
        },
        row.member);
  }

  void add_inspect() {
    CLI::App& inspect =
        command(Command::Inspect, "Show a model's size, encodings, inputs and outputs",
                R"(Examples:
  snugfit inspect encoder.mlpackage
  snugfit inspect model.onnx --tensors
  snugfit inspect gpt2/ --json)");
    add_models(inspect, "A model, or a folder of shards", 1, 1);
    inspect.add_flag("--tensors", arguments_.lists_tensors, "Also list every tensor");
  }

  void add_compress() {
    CLI::App& compress = command(Command::Compress, "Write a model with compressed weights",
                                 std::string(kSchemes) + R"(
Examples:
  snugfit compress encoder.mlpackage -o small.mlpackage --scheme lut6
  snugfit compress gpt2/ -o gpt2.safetensors --scheme int4 --set 'wte.*=int8'
  snugfit compress model.onnx -o small.onnx --budget 60MB --calibrate speech/ --report small.html
  snugfit compress model.pt -o model.boopit --scheme ternary)");
    add_models(compress, "A model, or a folder of them", 1, 1);
    add_output(compress, "A file, whose extension gives the format, or a folder");
  }

  void add_convert() {
    CLI::App& convert = command(
        Command::Convert, "Write a model in another format, or decode a compressed checkpoint",
        R"(Examples:
  snugfit convert small.safetensors -o decoded.safetensors
  snugfit convert checkpoint.pt -o weights.npz --precision float32)");
    add_models(convert, "A model, or a folder of them", 1, 1);
    add_output(convert, "A file, whose extension gives the format, or a folder");
  }

  void add_sweep() {
    CLI::App& sweep = command(Command::Sweep, "Write several compressed variants, and compare them",
                              std::string(kSchemes) + R"(
Without --scheme, the variants are int8_linear (int8-asym), int4_linear (int4-b32),
6bit_palettize (lut6) and 4bit_palettize (lut4).

Examples:
  snugfit sweep parakeet/ -o variants/
  snugfit sweep a.mlpackage b.mlpackage -o variants/ --scheme int8 --scheme lut4-g16)");
    add_models(sweep, "Models, or a folder of them", 1, -1);
    add_output(sweep, "A folder, which gets one folder for each variant");
  }

  void add_run() {
    CLI::App& run = command(Command::Run, "Run a model and save its outputs, or transcribe speech",
                            R"(With several samples, an array is named SAMPLE/OUTPUT.

Examples:
  snugfit run recognizer/ --inputs clip.wav
  snugfit run model.onnx --inputs sample.npz -o outputs.npz
  snugfit run decoder.onnx --inputs steps/ --carry out_state_=state_ -o outputs.npz)");
    add_models(run, "A model", 1, 1);
    run.add_option("-o,--output", arguments_.output,
                   "An .npz; for transcripts, also a .txt or a .json")
        ->type_name("OUT");
  }

  void add_verify() {
    CLI::App& verify = command(
        Command::Verify, "Compare a model with a reference, or with a truth table",
        R"(Two checkpoints are compared weight by weight. Folders are paired by their files' stems.
The verdict is passed (exit 0), failed (1), or nothing shown (2) if the inputs leave nothing to
compare. Each output is judged as its app would read it: by words, by the share of equal integers,
by KL divergence and top choices, by aligned spectra, or else by relative L2. The limits follow
the width of the candidate's weights. With --max-error, relative L2 decides instead.

Examples:
  snugfit verify model.onnx small.onnx --inputs samples/ --max-error 0.02
  snugfit verify unit.pt unit_int8.pt --mlp relu --exhaustive
  snugfit verify units/ --truth tables/ --mlp relu)");
    add_models(verify, "The reference and the candidate; or, with --truth, the candidate", 1, 2);
  }

  void add_profile() {
    add_models(
        command(
            Command::Profile, "Measure load time, latency and peak memory",
            R"(Each model runs in its own runtime, in a fresh process: ONNX in ONNX Runtime, and MNN in both
of its memory modes. The figures are this machine's. Core ML gets them only on a Mac, with
--runtime apple.

Examples:
  snugfit profile model.onnx small.onnx --inputs samples/
  snugfit profile small.mnn --threads 1)"),
        "Models, or folders of them", 1, -1);
  }

  CLI::App app_{"Makes a trained model small enough for a device, in the device's format.",
                "snugfit"};
  Arguments arguments_;
  Options& options_ = arguments_.options;
};

}  // namespace

std::optional<Arguments> parse_arguments(int count, char** words) {
  return Parser().parse(count, words);
}

}  // namespace snugfit::cli
