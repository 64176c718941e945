#include "pipeline/loaded_model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/command.h"
#include "base/cast.h"
#include "base/text.h"
#include "python/bindings.h"

namespace snugfit::python {
namespace {

class PythonModel {
 public:
  PythonModel(const fs::path& path, const std::string& options_json)
      : options_(options_from(options_json, Command::Run)),
        model_(without_gil([&](const RunRequest& request) {
          return std::make_unique<LoadedModel>(path, request);
        })) {}

  std::vector<std::string> parts() const {
    return without_gil([&](const RunRequest&) { return model_->parts(); });
  }

  std::vector<std::string> warnings() const {
    std::vector<std::string> messages = model_->warnings();
    for (std::string& message : messages) message = printable(message);
    return messages;
  }

  auto run(const Arrays& arrays, const std::string& part) {
    return arrays_data(without_gil([&](const RunRequest&) {
      Sample inputs;
      for (const auto& [name, view] : arrays) inputs.emplace(name, borrow(view));
      return model_->run(inputs, part);
    }));
  }

  void reset() {
    without_gil([&](const RunRequest&) { model_->reset(); });
  }

  auto transcribe_file(const fs::path& recording, const std::string& language) {
    return fields_of(
        without_gil([&](const RunRequest&) { return model_->transcribe(recording, language); }));
  }

  auto transcribe(const ArrayView& waveform, int sample_rate, const std::string& language) {
    return fields_of(without_gil([&](const RunRequest&) {
      return model_->transcribe(to_floats(borrow(waveform)), sample_rate, language);
    }));
  }

 private:
  template <typename Work>
  std::invoke_result_t<Work, RunRequest> without_gil(const Work& work) const {
    const Monitor monitor{{}, signal_poller()};
    const nb::gil_scoped_release no_gil;
    return run_command(Command::Run, options_, monitor, work);
  }

  static std::tuple<std::string, std::string, std::string, Shape> fields_of(
      const Transcript& transcript) {
    return {printable(transcript.sample), transcript.text, transcript.language, transcript.tokens};
  }

  Options options_;
  std::unique_ptr<LoadedModel> model_;
};

}  // namespace

void bind_loaded_model(nb::module_& module) {
  nb::class_<PythonModel>(module, "LoadedModel")
      .def(nb::init<const fs::path&, const std::string&>())
      .def("parts", &PythonModel::parts)
      .def("warnings", &PythonModel::warnings)
      .def("run", &PythonModel::run)
      .def("reset", &PythonModel::reset)
      .def("transcribe_file", &PythonModel::transcribe_file)
      .def("transcribe", &PythonModel::transcribe);
}

}  // namespace snugfit::python
