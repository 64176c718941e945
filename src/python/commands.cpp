#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/command.h"
#include "base/json.h"
#include "python/bindings.h"
#include "snugfit/snugfit.h"

namespace snugfit::python {
namespace {

using Progress = decltype(Monitor::progress);
/// A result as JSON, and as the command line would print it.
using Reply = std::pair<std::string, std::string>;

template <typename Value>
void assign(const Json& json, Value& member) {
  json.get_to(member);
}
void assign(const Json& json, std::optional<double>& member) { member = json.get<double>(); }

/// The table as JSON, from which Python's keywords and their types are generated.
std::string option_table_json() {
  constexpr std::array kTypeNames{"str", "list", "bool", "int", "float"};
  static_assert(kTypeNames.size() == std::variant_size_v<OptionRow::Member>);
  Json rows;
  for (const OptionRow& row : option_table()) {
    Json commands;
    for (size_t i = 0; i < kCommandNames.size(); ++i)
      if (row.commands.contains(static_cast<Command>(i))) commands.push_back(kCommandNames[i]);
    rows.push_back({{"name", row.name},
                    {"type", kTypeNames[row.member.index()]},
                    {"commands", commands},
                    {"value_name", row.value_name},
                    {"help", row.help}});
  }
  return json_text(rows);
}

template <typename Work>
Reply reply(Command command, const std::string& options_json, const Progress& progress,
            const Work& work) {
  const Monitor monitor{progress, signal_poller()};
  const nb::gil_scoped_release no_gil;
  const auto result = work(options_from(options_json, command), monitor);
  return {to_json(result), to_text(result)};
}

Command writing(bool compressing) { return compressing ? Command::Compress : Command::Convert; }

Sources sources_of(const Arrays& arrays) {
  std::map<ArrayView, Tensor> borrowed;  // so that tied arrays have one source
  std::vector<NamedTensor> tensors;
  for (const auto& [name, view] : arrays) {
    const auto [known, is_new] = borrowed.try_emplace(view);
    if (is_new || known->second.count() == 0)
      known->second =
          in_context(fmt::format("tensor \"{}\"", name), [&view = view] { return borrow(view); });
    tensors.push_back({name, known->second});
  }
  return sources_from_arrays(tensors);
}

/// Each array with all its names, and then the warnings.
auto load(const fs::path& path, const std::string& options_json) {
  ModelPtr model;
  std::vector<Tensor> tensors;
  {
    const Monitor monitor{{}, signal_poller()};
    const nb::gil_scoped_release no_gil;
    const Options options = options_from(options_json, Command::Inspect);
    run_command(Command::Inspect, options, monitor, [&](const ReadRequest& request) {
      model = open_model(path, request);
      tensors.resize(model->constants.size());
      parallel_for(std::ssize(tensors), [&](int64_t i) {
        const Tensor& values = model->constants[i].values;
        const bool sub_byte = bits_of(values.dtype()) < 8 && is_integer(values.dtype());
        tensors[i] = materialized(sub_byte ? cast(values, DType::Int8) : values);
      });
    });
  }
  std::vector<std::pair<std::vector<std::string>, ArrayData>> arrays;
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::vector<std::string> names = model->constants[i].aliases;
    names.insert(names.begin(), model->constants[i].name);
    arrays.emplace_back(std::move(names), array_data(tensors[i]));
  }
  return std::pair{std::move(arrays), model->warnings};
}

auto run_in_memory(const fs::path& model, const Arrays& arrays, const std::string& options_json) {
  std::vector<NamedTensor> outputs;
  {
    const Monitor monitor{{}, signal_poller()};
    const nb::gil_scoped_release no_gil;
    const Options options = options_from(options_json, Command::Run);
    Sample inputs;
    for (const auto& [name, view] : arrays) inputs.emplace(name, borrow(view));
    outputs = run_command(Command::Run, options, monitor, [&](const RunRequest& request) {
      return run_arrays(model, inputs, request);
    });
  }
  return arrays_data(outputs);
}

}  // namespace

Options options_from(const std::string& json, Command command) {
  return reading_json("an option", [&] {
    const Json given = parse_json(json);
    Options options;
    for (const OptionRow& row : option_table())
      if (const auto value = given.find(row.name);
          value != given.end() && row.commands.contains(command))
        std::visit([&](auto member) { assign(*value, options.*member); }, row.member);
    return options;
  });
}

void bind_commands(nb::module_& module) {
  const auto progress = nb::arg().none();
  const nb::arg any;
  module.def("option_table", option_table_json);
  module.def("load", load);
  module.def("inspect", [](const fs::path& model, const std::string& options) {
    return reply(Command::Inspect, options, {},
                 [&](const Options& o, const Monitor&) { return inspect(model, o); });
  });
  module.def(
      "write",
      [](const fs::path& model, const fs::path& output, bool compressing,
         const std::string& options, const Progress& report) {
        return reply(writing(compressing), options, report,
                     [&](const Options& o, const Monitor& m) {
                       return (compressing ? compress : convert)(model, output, o, m);
                     });
      },
      any, any, any, any, progress);
  module.def(
      "write_arrays",
      [](const Arrays& arrays, const fs::path& output, bool compressing, const std::string& options,
         const Progress& report) {
        return reply(
            writing(compressing), options, report, [&](const Options& o, const Monitor& m) {
              return run_command(writing(compressing), o, m, [&](const WriteRequest& request) {
                return write_models(sources_of(arrays), output, request, m);
              });
            });
      },
      any, any, any, any, progress);
  module.def(
      "verify",
      [](const std::vector<fs::path>& models, const std::string& options, const Progress& report) {
        return reply(Command::Verify, options, report,
                     [&](const Options& o, const Monitor& m) { return verify(models, o, m); });
      },
      any, any, progress);
  module.def(
      "run",
      [](const fs::path& model, const fs::path& output, const std::string& options,
         const Progress& report) {
        return reply(Command::Run, options, report,
                     [&](const Options& o, const Monitor& m) { return run(model, output, o, m); });
      },
      any, any, any, progress);
  module.def(
      "profile",
      [](const std::vector<fs::path>& models, const std::string& options, const Progress& report) {
        return reply(Command::Profile, options, report,
                     [&](const Options& o, const Monitor& m) { return profile(models, o, m); });
      },
      any, any, progress);
  module.def("run_arrays", run_in_memory);
  module.def(
      "sweep",
      [](const std::vector<fs::path>& models, const fs::path& output, const std::string& options,
         const Progress& report) {
        return reply(Command::Sweep, options, report, [&](const Options& o, const Monitor& m) {
          return sweep(models, output, o, m);
        });
      },
      any, any, any, progress);
}

}  // namespace snugfit::python
