#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

#include "snugfit/export.h"
#include "snugfit/options.h"

/// The one table of options. The command line and Python's keywords are made from it, and it parses
/// `Options` into a typed request.
namespace snugfit {

struct WriteRequest;

enum class Command : uint8_t { Inspect, Compress, Convert, Sweep, Run, Verify, Profile };
constexpr auto kCommandNames = std::to_array<std::string_view>(
    {"inspect", "compress", "convert", "sweep", "run", "verify", "profile"});

/// A set of commands.
class Commands {
 public:
  constexpr Commands(std::initializer_list<Command> commands) {
    for (const Command command : commands) bits_ |= 1U << static_cast<unsigned>(command);
  }
  constexpr bool contains(Command command) const {
    return (bits_ >> static_cast<unsigned>(command) & 1U) != 0;
  }

 private:
  unsigned bits_ = 0;
};

struct OptionRow {
  using Member = std::variant<std::string Options::*, std::vector<std::string> Options::*,
                              bool Options::*, int Options::*, std::optional<double> Options::*>;

  /// Python's keyword. The command line has dashes in place of its underscores.
  std::string_view name;
  Member member;
  Commands commands;
  /// What the help calls its value. It also tells Python what it may be given: a path for DATA or
  /// FILE, a number for SIZE, a dict for JSON or for anything with "=".
  std::string_view value_name;
  std::string_view help;
  /// Called if the option was given, in the order of the table.
  void (*parse)(const Options& options, WriteRequest& request);
  std::string_view purpose;  ///< the heading under which the help lists it
};

SNUGFIT_EXPORT std::span<const OptionRow> option_table();

/// Reads the options that the command takes. Throws on a bad value, or on options that exclude one
/// another.
SNUGFIT_EXPORT WriteRequest parse_options(const Options& options, Command command);

}  // namespace snugfit
