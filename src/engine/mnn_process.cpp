#include "engine/mnn_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "base/platform.h"
#include "base/text.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS does not declare it

namespace snugfit {
namespace {

constexpr const char* kDriver =
#include "engine/mnn_driver.inc"
    ;
constexpr int kExitWithoutMnn = 3;
constexpr std::string_view kHowToInstall =
    "install it with \"pip install 'snugfit[mnn]'\", or set SNUGFIT_PYTHON to a Python that has it";

/// Ours, then the child's.
std::array<int, 2> connected_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    platform::fail_with_errno("MNN", "start");
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return ends;
}

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

MnnProcess::MnnProcess(const std::vector<std::string>& arguments) {
  const char* chosen = std::getenv("SNUGFIT_PYTHON");
  python_ = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  std::vector<std::string> words{python_, "-u", "-c", kDriver};
  words.insert(words.end(), arguments.begin(), arguments.end());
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
      posix_spawnp(&id_, python_.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(their_channel);
  close(their_output);
  channel_ = channel;
  printed_ = printed;
  if (error == 0) return;
  close(channel_);
  close(printed_);
  fail("running it takes the Python package MNN, but {} cannot be started ({}); {}", python_,
       std::strerror(error), kHowToInstall);
}

MnnProcess::~MnnProcess() {
  close(channel_);
  close(printed_);
  if (id_ < 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

bool MnnProcess::read_log() {
  constexpr size_t kKept = 2000;
  std::array<char, 4096> text{};
  const ssize_t size = read(printed_, text.data(), text.size());
  if (size <= 0) return false;
  log_.append(text.data(), size);
  if (log_.size() > kKept) log_.erase(0, log_.size() - kKept);
  return true;
}

std::string MnnProcess::take_log() {
  while (read_log()) throw_if_interrupted();
  const std::string log = std::exchange(log_, {});
  std::string lines;
  for (const std::string_view line : split(log, '\n'))
    if (!trimmed(line).empty()) lines += "\n  " + printable(line);
  return lines;
}

void MnnProcess::wait_for(short event) {
  constexpr int kPatienceMilliseconds = 100;
  std::array<pollfd, 2> ends{{{channel_, event, 0}, {printed_, POLLIN, 0}}};
  while (ends[0].revents == 0) {
    throw_if_interrupted();
    poll(ends.data(), ends.size(), kPatienceMilliseconds);
    if (ends[1].revents != 0 && !read_log()) ends[1].fd = -1;
  }
}

void MnnProcess::send(ByteSpan bytes) {
  while (!bytes.empty()) {
    wait_for(POLLOUT);
    const ssize_t sent = ::send(channel_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && !should_retry()) explain_end();
    if (sent > 0) bytes = bytes.subspan(sent);
  }
}

Bytes MnnProcess::receive(size_t size) {
  const Buffer buffer(size);
  for (size_t done = 0; done < size;) {
    wait_for(POLLIN);
    const ssize_t received = read(channel_, buffer.data() + done, size - done);
    if (received == 0 || (received < 0 && !should_retry())) explain_end();
    if (received > 0) done += received;
  }
  return buffer.share();
}

void MnnProcess::explain_end() {
  int status = 0;
  if (id_ >= 0) waitpid(std::exchange(id_, -1), &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kExitWithoutMnn)
    fail("running it takes the Python package MNN, which {} lacks; {}{}", python_, kHowToInstall,
         take_log());
  throw_if_interrupted();
  if (WIFSIGNALED(status))
    fail<CheckFailed>("MNN crashed ({}){}", strsignal(WTERMSIG(status)), take_log());
  fail<CheckFailed>("MNN failed{}", take_log());
}

}  // namespace snugfit
