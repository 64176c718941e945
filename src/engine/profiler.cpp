#include "engine/profiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <exception>

#include "base/error.h"
#include "base/parallel.h"
#include "engine/apple_runner.h"
#include "engine/child_process.h"
#include "engine/mnn_runner.h"
#include "engine/session.h"
#include "formats/coreml/functions.h"
#include "formats/formats.h"

namespace snugfit {
namespace {

/// The child's end of the socket. It throws `Closed` when the parent has no more to ask.
class StandardInput final : public Channel {
 public:
  struct Closed : std::exception {};

 private:
  void send(ByteSpan bytes) override {
    while (!bytes.empty())
      bytes = bytes.subspan(checked(write(STDIN_FILENO, bytes.data(), bytes.size())));
  }
  Bytes receive(size_t size) override {
    const Buffer buffer(size);
    for (size_t done = 0; done < size;)
      done += checked(read(STDIN_FILENO, buffer.data() + done, size - done));
    return buffer.share();
  }
  static size_t checked(ssize_t size) {
    if (size == 0 || (size < 0 && errno != EINTR)) throw Closed();
    return std::max<ssize_t>(size, 0);
  }
};

template <typename Work>
int64_t nanoseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

/// The program lies beside this library in a wheel, and in ../bin anywhere else.
fs::path own_program() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&serve_as_profile_child), &library);
  const fs::path folder = fs::absolute(library.dli_fname).parent_path();
  return fs::is_regular_file(folder / "snugfit") ? folder / "snugfit" : folder / "../bin/snugfit";
}

ChildProcess::Program onnx_child(const Model& model, const std::vector<std::string>& inputs) {
  std::vector<std::string> words{own_program(), std::string(kProfileChildFlag),
                                 fs::absolute(model.path), fmt::to_string(thread_count()),
                                 fmt::to_string(inputs.size())};
  words.insert(words.end(), inputs.begin(), inputs.end());
  for (const Port& port : model.outputs) words.push_back(port.name);
  return {std::move(words), "ONNX Runtime", "a process with ONNX Runtime",
          "the snugfit program must be installed with its library"};
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

ModelProfile measure(ChildProcess::Program program, const std::vector<std::string>& inputs,
                     const std::vector<Sample>& samples) {
  // A slow model runs each sample once after the first run. A fast one is timed more often.
  constexpr size_t kSteadyRounds = 5;
  constexpr double kLeastSeconds = 0.05;
  constexpr double kMostSeconds = 3;
  const std::string runtime = program.runtime;
  ChildProcess child(std::move(program));
  ModelProfile profile{.runtime = std::string(text_of(child.receive_array().bytes().span()))};
  const auto seconds_of_reply = [&] {
    const int64_t nanoseconds = child.receive_integer();
    if (nanoseconds < 0) fail("{} cannot run it on these inputs{}", runtime, child.take_log());
    return static_cast<double>(nanoseconds) / 1e9;
  };
  const auto seconds_of_run = [&](const Sample& sample) {
    child.send_integer(std::ssize(inputs));
    for (const std::string& input : inputs) child.send_array(sample.at(input));
    return seconds_of_reply();
  };
  const int64_t idle_bytes = child.peak_bytes();
  child.send_integer(0);
  profile.load_seconds = seconds_of_reply();
  profile.first_run_seconds = seconds_of_run(samples.front());
  std::vector<double> rounds;
  for (double total = 0;
       total < kMostSeconds && (rounds.size() < kSteadyRounds || total < kLeastSeconds);) {
    const int64_t elapsed = nanoseconds_of([&] {
      double& round = rounds.emplace_back();
      for (const Sample& sample : samples) round += seconds_of_run(sample);
    });
    total += static_cast<double>(elapsed) / 1e9;
  }
  profile.run_seconds = median_of(std::move(rounds)) / static_cast<double>(samples.size());
  profile.peak_bytes = child.peak_bytes() - idle_bytes;
  return profile;
}

void serve(std::span<char*> arguments, StandardInput& parent) {
  if (arguments.size() < 3 || std::stoul(arguments[2]) > arguments.size() - 3)
    fail("{} is for snugfit's own use; try \"snugfit profile\"", kProfileChildFlag);
  const WorkScope scope(std::stoi(arguments[1]), {});
  const auto first_output = arguments.begin() + 3 + std::stoi(arguments[2]);
  const std::vector<std::string> inputs(arguments.begin() + 3, first_output);
  const std::string runtime = Session::runtime_name();
  parent.send_array({DType::UInt8, {std::ssize(runtime)}, Bytes::owning(runtime)});
  parent.receive_integer();
  std::optional<Session> session;
  parent.send_integer(nanoseconds_of([&] {
    session.emplace(arguments[0], inputs, std::vector<std::string>(first_output, arguments.end()));
  }));
  while (session) {
    parent.receive_integer();
    Sample sample;
    for (const std::string& input : inputs) sample.emplace(input, parent.receive_array());
    parent.send_integer(nanoseconds_of([&] { session->run_for_time(sample); }));
  }
}

}  // namespace

std::string why_not_profiled(const Model& model) {
  const Format* format = format_of(model);
  if (format == nullptr || !format->has_graph)
    return "a checkpoint has no runtime of its own; convert it to .onnx or .mnn first";
  if (format->emulated_runtime.empty() || coreml::runs_in_core_ml(model)) return {};
  return fmt::format(
      "snugfit only emulates {}, which says nothing of its time or memory; on a Mac, give "
      "--runtime apple",
      format->emulated_runtime);
}

std::vector<ModelProfile> profile_file(const Model& model, const std::vector<std::string>& inputs,
                                       const std::vector<Sample>& samples) {
  if (coreml::runs_in_core_ml(model)) {
    ModelProfile profile = measure(apple_driver(model, DriverTask::Time), inputs, samples);
    profile.runtime = "Core ML " + profile.runtime;
    return {profile};
  }
  const auto* file = dynamic_cast<const mnn::File*>(&model);
  if (file == nullptr) return {measure(onnx_child(model, inputs), inputs, samples)};
  std::vector<ModelProfile> profiles;
  for (const MnnMemory memory : {MnnMemory::Normal, MnnMemory::Low}) {
    ModelProfile& profile = profiles.emplace_back(
        measure(mnn_driver(*file, memory, DriverTask::Time), inputs, samples));
    profile.runtime =
        fmt::format("MNN {}{}", profile.runtime, memory == MnnMemory::Low ? ", low memory" : "");
  }
  return profiles;
}

int serve_as_profile_child(std::span<char*> arguments) {
  StandardInput parent;
  try {
    serve(arguments, parent);
  } catch (const StandardInput::Closed&) {
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
  return 1;
}

}  // namespace snugfit
