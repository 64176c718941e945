#include "engine/mnn_runner.h"

#include "base/error.h"
#include "base/noise.h"
#include "base/parallel.h"
#include "model/port_names.h"
#include "model/state_record.h"

namespace snugfit {
namespace {

constexpr const char* kDriver =
#include "engine/mnn_driver.inc"
    ;

std::unique_ptr<DriverRunner> runner_for(const mnn::File& file, MnnMemory memory,
                                         const RunnerRequest& request) {
  const std::vector<mnn::Draw> draws =
      request.noise_as_inputs ? file.draws : std::vector<mnn::Draw>();
  std::vector<Tensor> pools;
  uint64_t seed = 0;  // as in fix_random_ops
  for (const mnn::Draw& draw : draws)
    pools.push_back(Tensor::of(DType::Float32, {Noise::kPoolSize},
                               Noise(++seed).pool(draw.is_normal, draw.offset, draw.spread)));
  auto runner = std::make_unique<DriverRunner>(mnn_driver(file, memory, DriverTask::Run, draws),
                                               std::move(pools));
  for (size_t i = 0; i < file.inputs.size(); ++i)
    runner->inputs.push_back({file.inputs[i].name, file.input_types[i]});
  runner->outputs = names_of(file.outputs);
  runner->states =
      states_among(recorded_states(file.metadata), names_of(file.inputs), runner->outputs);
  return runner;
}

}  // namespace

ChildProcess::Program mnn_driver(const mnn::File& file, MnnMemory memory, DriverTask task,
                                 const std::vector<mnn::Draw>& draws) {
  std::vector<std::string> drawn;
  for (const mnn::Draw& draw : draws) drawn.insert(drawn.end(), {draw.shape, draw.result});
  return {driver_command(kDriver, task, file.path,
                         {fmt::to_string(static_cast<int>(memory)), fmt::to_string(thread_count())},
                         {names_of(file.inputs), names_of(file.outputs), drawn}),
          "MNN", "the Python package MNN",
          "install it with \"pip install 'snugfit[mnn]'\", or set SNUGFIT_PYTHON to a Python that "
          "has it"};
}

std::vector<std::unique_ptr<Runner>> mnn_runners(const mnn::File& file,
                                                 const RunnerRequest& request) {
  auto usual = runner_for(file, MnnMemory::Normal, request);
  auto frugal = runner_for(file, MnnMemory::Low, request);
  usual->runtime = "MNN " + usual->start();
  frugal->runtime = usual->runtime + ", low memory";
  std::vector<std::unique_ptr<Runner>> runners;
  runners.push_back(std::move(usual));
  runners.push_back(std::move(frugal));
  return runners;
}

}  // namespace snugfit
