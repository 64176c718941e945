#include "snugfit/snugfit.h"

#include "api/command.h"

namespace snugfit {
namespace {

WriteResult write(Command command, const fs::path& model, const fs::path& output,
                  const Options& options, const Monitor& monitor) {
  return run_command(command, options, monitor, [&](const WriteRequest& request) {
    return write_models(open_sources({model}, request), output, request, monitor);
  });
}

}  // namespace

std::string version() { return SNUGFIT_VERSION; }

ModelInfo inspect(const fs::path& model, const Options& options) {
  return run_command(Command::Inspect, options, {},
                     [&](const ReadRequest& request) { return inspect_model(model, request); });
}

WriteResult compress(const fs::path& model, const fs::path& output, const Options& options,
                     const Monitor& monitor) {
  return write(Command::Compress, model, output, options, monitor);
}

WriteResult convert(const fs::path& model, const fs::path& output, const Options& options,
                    const Monitor& monitor) {
  return write(Command::Convert, model, output, options, monitor);
}

SweepResult sweep(const std::vector<fs::path>& models, const fs::path& output,
                  const Options& options, const Monitor& monitor) {
  return run_command(Command::Sweep, options, monitor, [&](const WriteRequest& request) {
    return sweep_models(models, output, request, monitor);
  });
}

RunResult run(const fs::path& model, const fs::path& output, const Options& options,
              const Monitor& monitor) {
  return run_command(Command::Run, options, monitor, [&](const RunRequest& request) {
    return run_model(model, output, request, monitor);
  });
}

ProfileResult profile(const std::vector<fs::path>& models, const Options& options,
                      const Monitor& monitor) {
  return run_command(Command::Profile, options, monitor, [&](const RunRequest& request) {
    return profile_models(models, request, monitor);
  });
}

VerifyResult verify(const std::vector<fs::path>& models, const Options& options,
                    const Monitor& monitor) {
  return run_command(Command::Verify, options, monitor, [&](const VerifyRequest& request) {
    return verify_paths(models, request, monitor);
  });
}

}  // namespace snugfit
