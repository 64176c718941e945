#include "engine/mnn_runner.h"

#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "base/noise.h"
#include "base/parallel.h"
#include "model/state_record.h"

namespace snugfit {
namespace {

constexpr const char* kDriver =
#include "engine/mnn_driver.inc"
    ;

class MnnRunner final : public Runner {
 public:
  MnnRunner(const mnn::File& file, MnnMemory memory, const RunnerRequest& request)
      : draws_(request.noise_as_inputs ? file.draws : std::vector<mnn::Draw>()),
        program_(mnn_driver(file, memory, MnnTask::Run, draws_)) {
    std::vector<std::string> input_names;
    for (size_t i = 0; i < file.inputs.size(); ++i) {
      inputs.push_back({file.inputs[i].name, file.input_types[i]});
      input_names.push_back(file.inputs[i].name);
    }
    for (const Port& port : file.outputs) outputs.push_back(port.name);
    states = states_among(recorded_states(file.metadata), input_names, outputs);
  }

  /// Returns MNN's version.
  std::string start() {
    process_.emplace(program_);
    uint64_t seed = 0;  // as in fix_random_ops
    for (const mnn::Draw& draw : draws_)
      process_->send_array(
          Tensor::of(DType::Float32, {Noise::kPoolSize},
                     Noise(++seed).pool(draw.is_normal, draw.offset, draw.spread)));
    std::string version(text_of(process_->receive_array().bytes().span()));
    process_->take_log();
    return version;
  }

  Sample run(const Sample& sample) override {
    if (!process_) start();
    process_->send_integer(std::ssize(inputs));
    for (const TypedName& input : inputs) process_->send_array(sample.at(input.name));
    if (process_->receive_integer() != std::ssize(outputs)) {
      const std::string log = process_->take_log();
      process_.reset();
      fail("MNN cannot run it on these inputs{}", log);
    }
    Sample results;
    for (const std::string& name : outputs)
      results.insert_or_assign(name, process_->receive_array());
    return results;
  }

 private:
  std::vector<mnn::Draw> draws_;
  ChildProcess::Program program_;
  std::optional<ChildProcess> process_;
};

}  // namespace

ChildProcess::Program mnn_driver(const mnn::File& file, MnnMemory memory, MnnTask task,
                                 const std::vector<mnn::Draw>& draws) {
  const char* python = std::getenv("SNUGFIT_PYTHON");
  std::vector<std::string> words{python != nullptr && *python != '\0' ? python : "python3", "-u",
                                 "-c", kDriver};
  words.insert(words.end(),
               {task == MnnTask::Run ? "run" : "time", fs::absolute(file.path),
                fmt::to_string(static_cast<int>(memory)), fmt::to_string(thread_count())});
  for (const auto* ports : {&file.inputs, &file.outputs}) {
    words.push_back(fmt::to_string(ports->size()));
    for (const Port& port : *ports) words.push_back(port.name);
  }
  words.push_back(fmt::to_string(2 * draws.size()));
  for (const mnn::Draw& draw : draws) words.insert(words.end(), {draw.shape, draw.result});
  return {std::move(words), "MNN", "the Python package MNN",
          "install it with \"pip install 'snugfit[mnn]'\", or set SNUGFIT_PYTHON to a Python that "
          "has it"};
}

std::vector<std::unique_ptr<Runner>> mnn_runners(const mnn::File& file,
                                                 const RunnerRequest& request) {
  auto usual = std::make_unique<MnnRunner>(file, MnnMemory::Normal, request);
  auto frugal = std::make_unique<MnnRunner>(file, MnnMemory::Low, request);
  usual->runtime = "MNN " + usual->start();
  frugal->runtime = usual->runtime + ", low memory";
  std::vector<std::unique_ptr<Runner>> runners;
  runners.push_back(std::move(usual));
  runners.push_back(std::move(frugal));
  return runners;
}

}  // namespace snugfit
