#include "cli/terminal.h"

#include <unistd.h>

#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <cstdint>
#include <indicators/progress_bar.hpp>
#include <iostream>

#include "base/text.h"

namespace snugfit::cli {
namespace {

volatile std::sig_atomic_t received_signal = 0;

extern "C" void request_stop(int signal) {
  received_signal = signal;
  std::signal(signal, SIG_DFL);  // a second one stops us at once
}

}  // namespace

Terminal::Terminal(bool quiet) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, request_stop);
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size then reads as a failed write
  monitor_.interrupted = [] { return received_signal != 0; };
  if (!quiet && isatty(STDERR_FILENO) != 0)
    monitor_.progress = [this](std::string_view stage, int64_t done, int64_t total) {
      show(stage, done, total);
    };
}

Terminal::~Terminal() {
  if (bar_) std::cerr << "\r\033[K" << std::flush;
}

int Terminal::stop_signal() { return received_signal; }

/// Follows from the stage's pace so far, and is empty until that is known.
std::string Terminal::time_left(std::string_view stage, int64_t done, int64_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (stage != stage_ || done < done_at_start_) {
    stage_ = stage;
    stage_start_ = now;
    done_at_start_ = done;
  }
  const double seconds = std::chrono::duration<double>(now - stage_start_).count();
  if (seconds < 1 || done == done_at_start_ || done >= total) return {};
  const auto left = std::lround(seconds * static_cast<double>(total - done) /
                                static_cast<double>(done - done_at_start_));
  return fmt::format(", {}:{:02} left", left / 60, left % 60);
}

void Terminal::show(std::string_view stage, int64_t done, int64_t total) {
  namespace option = indicators::option;
  // The bar never completes, so that every stage reuses one line.
  const int64_t percent = total > 0 ? std::min<int64_t>(99, 100 * done / total) : 0;
  const std::string label = printable(stage.substr(0, 28)) + time_left(stage, done, total);
  if (shown_ == label + std::to_string(percent)) return;
  shown_ = label + std::to_string(percent);
  if (!bar_)
    bar_ = std::make_unique<indicators::ProgressBar>(
        option::BarWidth{28}, option::ShowPercentage{true}, option::Stream{std::cerr});
  bar_->set_option(option::PostfixText{label});
  bar_->set_progress(percent);
}

}  // namespace snugfit::cli
