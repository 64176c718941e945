#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "snugfit/monitor.h"

namespace indicators {
class ProgressBar;
}

namespace snugfit::cli {

/// Draws progress on standard error, if that is a terminal, and turns Ctrl-C into a clean stop.
class Terminal {
 public:
  explicit Terminal(bool quiet);
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  const Monitor& monitor() const { return monitor_; }
  /// The signal that stopped the command.
  static int stop_signal();

 private:
  std::string time_left(std::string_view stage, int64_t done, int64_t total);
  void show(std::string_view stage, int64_t done, int64_t total);

  Monitor monitor_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::string shown_;
  std::string stage_;
  std::chrono::steady_clock::time_point stage_start_;
  int64_t done_at_start_ = 0;
};

}  // namespace snugfit::cli
