#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace snugfit {

/// How a command reports while it runs. Any member may be empty.
struct Monitor {
  /// Called from any thread, but from one at a time.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
  /// Polled on the calling thread. Once it is true, the command throws `Interrupted`.
  std::function<bool()> interrupted;
};

}  // namespace snugfit
