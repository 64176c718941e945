#include "engine/session.h"

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/parallel.h"
#include "formats/onnx/libonnx.h"
#include "graph/editing.h"

namespace snugfit {
namespace {

constexpr uint32_t kApiVersion = 22;

/// Recent builds write a device id and queue usage events unless this variable is set when they
/// load; DisableTelemetryEvents comes too late. Changing the environment is not thread-safe, so it
/// is left alone if the Python package has set the variable already.
void disable_usage_reports() {
  constexpr const char* kVariable = "ORT_DISABLE_TELEMETRY";
  const char* value = std::getenv(kVariable);
  if (value != nullptr && std::string_view(value) == "1") return;
  if (setenv(kVariable, "1", 1) != 0) fail("cannot set {} for ONNX Runtime", kVariable);
}

struct Runtime {
  Runtime() {
    disable_usage_reports();
    const char* named = std::getenv("SNUGFIT_ONNXRUNTIME");
#ifdef __APPLE__
    const char* usual = "libonnxruntime.dylib";
#else
    const char* usual = "libonnxruntime.so.1";
#endif
    void* library = dlopen(named != nullptr ? named : usual, RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
    if (entry == nullptr)
      fail(
          "this needs ONNX Runtime, which cannot be loaded ({}); set SNUGFIT_ONNXRUNTIME to the "
          "path of its library, which \"pip install onnxruntime\" puts in onnxruntime/capi",
          dlerror());
    const OrtApiBase& base = *reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
    name = fmt::format("ONNX Runtime {}", base.GetVersionString());
    api = base.GetApi(kApiVersion);
    if (api == nullptr) fail("{} is too old; snugfit needs 1.{} or later", name, kApiVersion);
    check(api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "snugfit", &environment));
    check(api->DisableTelemetryEvents(environment));
    check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  }

  void check(OrtStatus* status) const {
    if (status == nullptr) return;
    const std::string message = api->GetErrorMessage(status);
    api->ReleaseStatus(status);
    fail("{}: {}", name, message);
  }

  std::string name;
  const OrtApi* api = nullptr;
  OrtEnv* environment = nullptr;  // never released: sessions may outlive any static of ours
  OrtMemoryInfo* memory = nullptr;
};

const Runtime& runtime() {
  static const Runtime loaded;
  return loaded;
}

const OrtApi& api() { return *runtime().api; }
void check(OrtStatus* status) { runtime().check(status); }

/// Tensors that the runtime reads in place.
class Borrowed {
 public:
  void add(const std::string& name, const Tensor& tensor) {
    static uint64_t nothing = 0;
    const Bytes& bytes = bytes_.emplace_back(
        aligned(tensor.bytes(), std::clamp<int64_t>(bytes_for(tensor.dtype(), 1), 1, 8)));
    void* data =
        bytes.size() > 0 ? const_cast<uint8_t*>(bytes.data()) : static_cast<void*>(&nothing);
    OrtValue* value = nullptr;
    check(api().CreateTensorWithDataAsOrtValue(
        runtime().memory, data, bytes.size(), tensor.shape().data(), tensor.shape().size(),
        static_cast<ONNXTensorElementDataType>(onnx_type_code(tensor.dtype())), &value));
    owners_.emplace_back(value, api().ReleaseValue);
    values.push_back(value);
    names.push_back(name.c_str());
  }

  std::vector<const char*> names;
  std::vector<const OrtValue*> values;

 private:
  std::vector<Bytes> bytes_;
  std::vector<std::shared_ptr<OrtValue>> owners_;
};

/// A copy, so that no result keeps the runtime's memory pool alive.
Tensor to_tensor(const std::string& name, OrtValue* value) {
  int is_tensor = 0;
  if (value != nullptr) check(api().IsTensor(value, &is_tensor));
  if (is_tensor == 0) fail("the output \"{}\" is not a tensor", name);
  OrtTensorTypeAndShapeInfo* raw_info = nullptr;
  check(api().GetTensorTypeAndShape(value, &raw_info));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> info(raw_info,
                                                        api().ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType code{};
  size_t rank = 0;
  check(api().GetTensorElementType(info.get(), &code));
  check(api().GetDimensionsCount(info.get(), &rank));
  Shape shape(rank);
  check(api().GetDimensions(info.get(), shape.data(), rank));
  const DType dtype = onnx_type(code).value_or(DType::String);
  if (dtype == DType::String) fail("the output \"{}\" does not hold numbers", name);
  void* data = nullptr;
  check(api().GetTensorMutableData(value, &data));
  const Buffer copy(bytes_for(dtype, element_count(shape)));
  if (copy.size() > 0) std::memcpy(copy.data(), data, copy.size());
  return {dtype, shape, copy.share()};
}

std::shared_ptr<OrtSessionOptions> options_with_threads(int threads) {
  OrtSessionOptions* raw_options = nullptr;
  check(api().CreateSessionOptions(&raw_options));
  std::shared_ptr<OrtSessionOptions> options(raw_options, api().ReleaseSessionOptions);
  check(api().SetIntraOpNumThreads(options.get(), threads));
  return options;
}

}  // namespace

struct Session::State {
  std::vector<std::shared_ptr<OrtValue>> run(const Sample& sample) const;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<NamedTensor> large;
  Borrowed constants;
  std::shared_ptr<OrtSession> session;
};

Session::Session(const Graph& graph, Use use)
    : state_(std::make_unique<State>(State{graph.main.inputs, graph.main.outputs})) {
  const std::string model = onnx_format::serialize_skeleton(graph, state_->large);
  const auto options =
      options_with_threads(use == Use::Repeatedly || !state_->large.empty() ? thread_count() : 1);
  check(api().AddSessionConfigEntry(options.get(), "session.force_spinning_stop", "1"));
  if (use == Use::Once) {
    check(api().SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
    check(api().DisableCpuMemArena(options.get()));
  }
  Borrowed& constants = state_->constants;
  for (const auto& [name, tensor] : state_->large) constants.add(name, tensor);
  if (!constants.names.empty())
    check(api().AddExternalInitializers(options.get(), constants.names.data(),
                                        constants.values.data(), constants.names.size()));
  OrtSession* session = nullptr;
  check(api().CreateSessionFromArray(runtime().environment, model.data(), model.size(),
                                     options.get(), &session));
  state_->session.reset(session, api().ReleaseSession);
}

Session::Session(const fs::path& file, std::vector<std::string> inputs,
                 std::vector<std::string> outputs)
    : state_(std::make_unique<State>(State{std::move(inputs), std::move(outputs)})) {
  OrtSession* session = nullptr;
  check(api().CreateSession(runtime().environment, file.c_str(),
                            options_with_threads(thread_count()).get(), &session));
  state_->session.reset(session, api().ReleaseSession);
}

Session::~Session() = default;

std::vector<std::shared_ptr<OrtValue>> Session::State::run(const Sample& sample) const {
  throw_if_interrupted();
  Borrowed given;
  for (const std::string& name : inputs)
    if (const auto found = sample.find(name); found != sample.end()) given.add(name, found->second);
  std::vector<const char*> names;
  for (const std::string& name : outputs) names.push_back(name.c_str());
  std::vector<OrtValue*> values(names.size());
  OrtStatus* status = api().Run(session.get(), nullptr, given.names.data(), given.values.data(),
                                given.names.size(), names.data(), names.size(), values.data());
  std::vector<std::shared_ptr<OrtValue>> owners;
  for (OrtValue* value : values) owners.emplace_back(value, api().ReleaseValue);
  check(status);
  return owners;
}

std::vector<Tensor> Session::run(const Sample& inputs) const {
  std::vector<std::shared_ptr<OrtValue>> values = state_->run(inputs);
  std::vector<Tensor> results;
  for (size_t i = 0; i < values.size(); ++i) {
    results.push_back(to_tensor(state_->outputs[i], values[i].get()));
    values[i].reset();
  }
  return results;
}

void Session::run_for_time(const Sample& inputs) const { state_->run(inputs); }

std::string Session::runtime_name() { return runtime().name; }

}  // namespace snugfit
