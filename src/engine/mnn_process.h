#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/bytes.h"

namespace snugfit {

/// mnn_driver.py in a Python of its own, so that a crash of MNN is not ours. That Python is
/// $SNUGFIT_PYTHON, or else python3.
class MnnProcess {
 public:
  explicit MnnProcess(const std::vector<std::string>& arguments);
  MnnProcess(const MnnProcess&) = delete;
  MnnProcess& operator=(const MnnProcess&) = delete;
  ~MnnProcess();

  /// Both throw if the process ends: `Error` if MNN is not installed, and else `CheckFailed`.
  void send(ByteSpan bytes);
  Bytes receive(size_t size);
  /// The end of what it has printed since the last call.
  std::string take_log();

 private:
  /// Collects what it prints meanwhile.
  void wait_for(short event);
  bool read_log();
  [[noreturn]] void explain_end();

  std::string python_;
  pid_t id_ = -1;
  int channel_ = -1;
  int printed_ = -1;
  std::string log_;
};

}  // namespace snugfit
