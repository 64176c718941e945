#include <algorithm>
#include <cstdio>
#include <set>
#include <span>

#include "base/json.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/terminal.h"
#include "engine/profiler.h"
#include "snugfit/snugfit.h"

namespace snugfit::cli {
namespace {

constexpr int kCheckFailed = 1;
constexpr int kBadInput = 2;
constexpr int kOurFault = 3;

void print(std::FILE* stream, const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stream);
}

template <typename Result>
void collect_warnings(const Result& result, std::set<std::string>& warnings) {
  if constexpr (requires { result.warnings; })
    warnings.insert(result.warnings.begin(), result.warnings.end());
  if constexpr (requires { result.models; })
    for (const auto& model : result.models) collect_warnings(model, warnings);
  if constexpr (requires { result.comparison; })
    if (result.comparison) collect_warnings(*result.comparison, warnings);
  if constexpr (requires { result.units; })
    for (const auto& unit : result.units) collect_warnings(unit, warnings);
  if constexpr (requires { result.variants; })
    for (const auto& variant : result.variants) collect_warnings(variant, warnings);
}

int exit_status(const VerifyResult& result) {
  return result.passed ? 0 : result.verdict == Verdict::Failed ? kCheckFailed : kBadInput;
}
int exit_status(const auto& /*result*/) { return 0; }

std::string text_for(const ModelInfo& info, const Arguments& arguments) {
  return to_text(info) + (arguments.lists_tensors ? "\ntensors\n" + to_text(info.tensors) : "");
}
std::string text_for(const auto& result, const Arguments& /*arguments*/) { return to_text(result); }

template <typename Command>
int report(const Arguments& arguments, const Command& command) {
  const auto result = command(Terminal(arguments.quiet).monitor());
  std::set<std::string> warnings;
  collect_warnings(result, warnings);
  for (const std::string& warning : warnings)
    print(stderr, printable("warning: " + warning) + "\n");
  if (arguments.json)
    print(stdout, to_json(result) + "\n");
  else if (!arguments.quiet || exit_status(result) != 0)
    print(stdout, text_for(result, arguments));
  if constexpr (requires { result.verdict; })
    if (result.verdict == Verdict::NothingShown)
      print(
          stderr,
          "error: the inputs show nothing, so there is no verdict; pass real ones with --inputs\n");
  return exit_status(result);
}

int dispatch(const Arguments& a) {
  if (a.command == "inspect")
    return report(a, [&](const Monitor&) { return inspect(a.models[0], a.options); });
  if (a.command == "sweep")
    return report(a, [&](const Monitor& m) { return sweep(a.models, a.output, a.options, m); });
  if (a.command == "run")
    return report(a, [&](const Monitor& m) { return run(a.models[0], a.output, a.options, m); });
  if (a.command == "verify")
    return report(a, [&](const Monitor& m) { return verify(a.models, a.options, m); });
  if (a.command == "profile")
    return report(a, [&](const Monitor& m) { return profile(a.models, a.options, m); });
  const auto write = a.command == "compress" ? compress : convert;
  return report(a, [&](const Monitor& m) { return write(a.models[0], a.output, a.options, m); });
}

int fail_with(int status, const std::exception& error, std::span<char*> words) {
  print(stderr, printable(fmt::format("error: {}", error.what())) + "\n");
  if (std::ranges::count(words, std::string_view("--json")) > 0)
    print(stdout, json_text({{"error", error.what()}}) + "\n");
  return status;
}

}  // namespace
}  // namespace snugfit::cli

int main(int count, char** words) {
  namespace cli = snugfit::cli;
  const std::span all_words(words, count);
  if (count > 1 && words[1] == snugfit::kProfileChildFlag)
    return snugfit::serve_as_profile_child(all_words.subspan(2));
  try {
    const auto arguments = cli::parse_arguments(count, words);
    return arguments ? cli::dispatch(*arguments) : 0;
  } catch (const snugfit::Interrupted& error) {
    return cli::fail_with(128 + cli::Terminal::stop_signal(), error, all_words);
  } catch (const snugfit::CheckFailed& error) {
    return cli::fail_with(cli::kCheckFailed, error, all_words);
  } catch (const snugfit::Error& error) {
    return cli::fail_with(cli::kBadInput, error, all_words);
  } catch (const std::exception& error) {
    const std::logic_error fault(fmt::format(
        "{} (this is a fault in snugfit, not in your files; please report it)", error.what()));
    return cli::fail_with(cli::kOurFault, fault, all_words);
  }
}
