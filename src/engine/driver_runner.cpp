#include "engine/driver_runner.h"

#include <cstdlib>

#include "base/error.h"

namespace snugfit {

std::vector<std::string> driver_command(const char* script, DriverTask task, const fs::path& model,
                                        const std::vector<std::string>& settings,
                                        const std::vector<std::vector<std::string>>& lists) {
  const char* python = std::getenv("SNUGFIT_PYTHON");
  std::vector<std::string> words{python != nullptr && *python != '\0' ? python : "python3",
                                 "-u",
                                 "-c",
                                 script,
                                 task == DriverTask::Run ? "run" : "time",
                                 fs::absolute(model)};
  words.insert(words.end(), settings.begin(), settings.end());
  for (const std::vector<std::string>& list : lists) {
    words.push_back(fmt::to_string(list.size()));
    words.insert(words.end(), list.begin(), list.end());
  }
  return words;
}

std::string DriverRunner::start() {
  process_.emplace(program_);
  for (const Tensor& array : preamble_) process_->send_array(array);
  std::string version(text_of(process_->receive_array().bytes().span()));
  process_->take_log();
  return version;
}

Sample DriverRunner::run(const Sample& sample) {
  if (!process_) start();
  process_->send_integer(std::ssize(inputs));
  for (const TypedName& input : inputs) process_->send_array(sample.at(input.name));
  if (process_->receive_integer() != std::ssize(outputs)) {
    const std::string log = process_->take_log();
    process_.reset();
    fail("{} cannot run it on these inputs{}", program_.runtime, log);
  }
  Sample results;
  for (const std::string& name : outputs) results.insert_or_assign(name, process_->receive_array());
  return results;
}

}  // namespace snugfit
