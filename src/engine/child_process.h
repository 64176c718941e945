#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// One end of a socket that carries integers and arrays. An array is int64 for its type's code in
/// ONNX, its rank and each size, and then its bytes.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  void send_integer(int64_t value);
  void send_array(const Tensor& tensor);
  int64_t receive_integer();
  Tensor receive_array();

 protected:
  virtual void send(ByteSpan bytes) = 0;
  virtual Bytes receive(size_t size) = 0;
};

/// A runtime in a process of its own, so that neither its crashes nor its memory are ours. The
/// child's standard input is the socket. If the child ends, the channel's methods throw: `Error` if
/// the runtime is not installed, and else `CheckFailed`.
class ChildProcess final : public Channel {
 public:
  struct Program {
    std::vector<std::string> words;
    std::string runtime;      ///< its name, for messages
    std::string requirement;  ///< what running it takes
    std::string remedy;       ///< how to get that
  };
  /// The exit status of a child that lacks its runtime.
  static constexpr int kLacksRuntime = 3;

  explicit ChildProcess(Program program);
  ~ChildProcess() override;

  /// The end of what it has printed since the last call.
  std::string take_log();
  /// The most physical memory that it has had so far.
  int64_t peak_bytes() const;

 private:
  void send(ByteSpan bytes) override;
  Bytes receive(size_t size) override;
  /// Collects what it prints meanwhile.
  void wait_for(short event);
  bool read_log();
  [[noreturn]] void explain_end();

  Program program_;
  pid_t id_ = -1;
  int channel_ = -1;
  int printed_ = -1;
  std::string log_;
};

}  // namespace snugfit
