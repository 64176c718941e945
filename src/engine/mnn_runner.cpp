#include "engine/mnn_runner.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/noise.h"
#include "base/parallel.h"
#include "engine/mnn_process.h"
#include "model/state_record.h"

namespace snugfit {
namespace {

/// As in mnn_driver.py.
constexpr std::array kTypes{DType::Float32, DType::Int32, DType::UInt8, DType::Int8};
constexpr int kNormalMemory = 0;
constexpr int kLowMemory = 2;

class MnnRunner final : public Runner {
 public:
  MnnRunner(const mnn::File& file, int memory_mode, const RunnerRequest& request)
      : arguments_{fs::absolute(file.path), fmt::to_string(memory_mode),
                   fmt::to_string(thread_count())} {
    std::vector<std::string> input_names;
    for (size_t i = 0; i < file.inputs.size(); ++i) {
      inputs.push_back({file.inputs[i].name, file.input_types[i]});
      input_names.push_back(file.inputs[i].name);
    }
    for (const Port& port : file.outputs) outputs.push_back(port.name);
    states = states_among(recorded_states(file.metadata), input_names, outputs);
    if (request.noise_as_inputs) draws_ = file.draws;
    std::vector<std::string> draw_names;
    for (const mnn::Draw& draw : draws_)
      draw_names.insert(draw_names.end(), {draw.shape, draw.result});
    for (const auto* names : {&input_names, &outputs, &draw_names}) {
      arguments_.push_back(fmt::to_string(names->size()));
      arguments_.insert(arguments_.end(), names->begin(), names->end());
    }
  }

  /// Returns MNN's version.
  std::string start() {
    process_.emplace(arguments_);
    uint64_t seed = 0;  // as in fix_random_ops
    for (const mnn::Draw& draw : draws_)
      send(Tensor::of(DType::Float32, {Noise::kPoolSize},
                      Noise(++seed).pool(draw.is_normal, draw.offset, draw.spread)));
    std::string version(text_of(receive().bytes().span()));
    process_->take_log();
    return version;
  }

  Sample run(const Sample& sample) override {
    if (!process_) start();
    process_->send(bytes_of(Shape{std::ssize(inputs)}));
    for (const TypedName& input : inputs) send(sample.at(input.name));
    if (receive_integers(1).front() != std::ssize(outputs)) {
      const std::string log = process_->take_log();
      process_.reset();
      fail("MNN cannot run it on these inputs{}", log);
    }
    Sample results;
    for (const std::string& name : outputs) results.insert_or_assign(name, receive());
    return results;
  }

 private:
  void send(const Tensor& tensor) {
    const auto* type = std::ranges::find(kTypes, tensor.dtype());
    expect(type != kTypes.end(), "an input of its declared type");
    Shape head{type - kTypes.begin(), tensor.rank()};
    head.insert(head.end(), tensor.shape().begin(), tensor.shape().end());
    const Bytes bytes = tensor.bytes();
    process_->send(bytes_of(head));
    process_->send(bytes.span());
  }

  Shape receive_integers(size_t count) {
    return to_integers({DType::Int64, {static_cast<int64_t>(count)}, process_->receive(8 * count)});
  }

  Tensor receive() {
    const Shape head = receive_integers(2);
    expect(std::cmp_less_equal(head[1], limits::kRank), "an array from the driver");
    const DType dtype = kTypes.at(head[0]);
    const Shape shape = receive_integers(head[1]);
    return {dtype, shape, process_->receive(bytes_for(dtype, element_count(shape)))};
  }

  std::vector<std::string> arguments_;
  std::vector<mnn::Draw> draws_;
  std::optional<MnnProcess> process_;
};

}  // namespace

std::vector<std::unique_ptr<Runner>> mnn_runners(const mnn::File& file,
                                                 const RunnerRequest& request) {
  auto usual = std::make_unique<MnnRunner>(file, kNormalMemory, request);
  auto frugal = std::make_unique<MnnRunner>(file, kLowMemory, request);
  usual->runtime = "MNN " + usual->start();
  frugal->runtime = usual->runtime + ", low memory";
  std::vector<std::unique_ptr<Runner>> runners;
  runners.push_back(std::move(usual));
  runners.push_back(std::move(frugal));
  return runners;
}

}  // namespace snugfit
