#pragma once

#include <filesystem>
#include <new>

#include "api/sources.h"
#include "base/error.h"
#include "base/parallel.h"
#include "snugfit/snugfit.h"

namespace snugfit {

/// Runs a command on its threads, and gives failures of the system the type of our own.
template <typename Work>
auto run_command(const Options& options, const Monitor& monitor, const Work& work) {
  const WorkScope scope(options.threads, monitor.interrupted);
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", error.path1().string(), error.code().message());
  } catch (const std::bad_alloc&) {
    fail("out of memory");
  }
}

/// `compress` or `convert`, for models that are open already.
WriteResult write_models(Sources sources, const fs::path& output, bool compress,
                         const Options& options, const Monitor& monitor);

}  // namespace snugfit
