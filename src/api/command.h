#pragma once

#include <filesystem>
#include <new>

#include "api/option_table.h"
#include "base/error.h"
#include "base/parallel.h"
#include "pipeline/commands.h"

namespace snugfit {

/// Parses the options, and calls `work` with the request, on the command's threads. Failures of the
/// system become an `Error`.
template <typename Work>
auto run_command(Command command, const Options& options, const Monitor& monitor,
                 const Work& work) {
  const WorkScope scope(options.threads, monitor.interrupted);
  try {
    return work(parse_options(options, command));
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", error.path1().string(), error.code().message());
  } catch (const std::bad_alloc&) {
    fail("out of memory");
  }
}

}  // namespace snugfit
