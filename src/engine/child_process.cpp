#include "engine/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/peak_memory.h"
#include "base/platform.h"
#include "base/text.h"
#include "graph/editing.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS does not declare it

namespace snugfit {
namespace {

/// Ours, then the child's.
std::array<int, 2> connected_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    platform::fail_with_errno("a socket", "open");
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return ends;
}

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void Channel::send_integer(int64_t value) { send(bytes_of(Shape{value})); }

void Channel::send_array(const Tensor& tensor) {
  Shape head{onnx_type_code(tensor.dtype()), tensor.rank()};
  head.insert(head.end(), tensor.shape().begin(), tensor.shape().end());
  const Bytes bytes = tensor.bytes();
  send(bytes_of(head));
  send(bytes.span());
}

int64_t Channel::receive_integer() { return to_integers({DType::Int64, {1}, receive(8)}).front(); }

Tensor Channel::receive_array() {
  const std::optional<DType> dtype = onnx_type(receive_integer());
  const int64_t rank = receive_integer();
  if (!dtype || rank < 0 || std::cmp_greater(rank, limits::kRank))
    fail<std::logic_error>("internal error: the other process sent no array");
  const Shape shape = to_integers({DType::Int64, {rank}, receive(8 * rank)});
  return {*dtype, shape, receive(bytes_for(*dtype, element_count(shape)))};
}

ChildProcess::ChildProcess(Program program) : program_(std::move(program)) {
  std::vector<std::string>& words = program_.words;
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  const auto [channel, their_channel] = connected_pair();
  const auto [printed, their_output] = connected_pair();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, their_channel, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, their_output, STDERR_FILENO);
  const int error =
      posix_spawnp(&id_, words[0].c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(their_channel);
  close(their_output);
  channel_ = channel;
  printed_ = printed;
  if (error == 0) return;
  close(channel_);
  close(printed_);
  fail("running it takes {}, but {} cannot be started ({}); {}", program_.requirement, words[0],
       std::strerror(error), program_.remedy);
}

ChildProcess::~ChildProcess() {
  close(channel_);
  close(printed_);
  if (id_ < 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

bool ChildProcess::read_log() {
  constexpr size_t kKept = 2000;
  std::array<char, 4096> text{};
  const ssize_t size = read(printed_, text.data(), text.size());
  if (size <= 0) return false;
  log_.append(text.data(), size);
  if (log_.size() > kKept) log_.erase(0, log_.size() - kKept);
  return true;
}

std::string ChildProcess::take_log() {
  while (read_log()) throw_if_interrupted();
  const std::string log = std::exchange(log_, {});
  std::string lines;
  for (const std::string_view line : split(log, '\n'))
    if (!trimmed(line).empty()) lines += "\n  " + printable(line);
  return lines;
}

int64_t ChildProcess::peak_bytes() const { return platform::peak_memory_bytes(id_); }

void ChildProcess::wait_for(short event) {
  constexpr int kPatienceMilliseconds = 100;
  std::array<pollfd, 2> ends{{{channel_, event, 0}, {printed_, POLLIN, 0}}};
  while (ends[0].revents == 0) {
    throw_if_interrupted();
    poll(ends.data(), ends.size(), kPatienceMilliseconds);
    if (ends[1].revents != 0 && !read_log()) ends[1].fd = -1;
  }
}

void ChildProcess::send(ByteSpan bytes) {
  while (!bytes.empty()) {
    wait_for(POLLOUT);
    const ssize_t sent = ::send(channel_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && !should_retry()) explain_end();
    if (sent > 0) bytes = bytes.subspan(sent);
  }
}

Bytes ChildProcess::receive(size_t size) {
  const Buffer buffer(size);
  for (size_t done = 0; done < size;) {
    wait_for(POLLIN);
    const ssize_t received = read(channel_, buffer.data() + done, size - done);
    if (received == 0 || (received < 0 && !should_retry())) explain_end();
    if (received > 0) done += received;
  }
  return buffer.share();
}

void ChildProcess::explain_end() {
  int status = 0;
  if (id_ >= 0) waitpid(std::exchange(id_, -1), &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kLacksRuntime)
    fail("running it takes {}, which {} lacks; {}{}", program_.requirement, program_.words[0],
         program_.remedy, take_log());
  throw_if_interrupted();
  if (WIFSIGNALED(status))
    fail<CheckFailed>("{} crashed ({}){}", program_.runtime, strsignal(WTERMSIG(status)),
                      take_log());
  fail<CheckFailed>("{} failed{}", program_.runtime, take_log());
}

}  // namespace snugfit
