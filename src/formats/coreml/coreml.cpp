#include "formats/coreml/coreml.h"

#include "base/error.h"
#include "formats/coreml/compressed_form.h"
#include "formats/coreml/lower/lower.h"
#include "formats/coreml/rewrite.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

Capabilities capabilities_for(const Package& package, const FormatSettings& settings) {
  Capabilities declared = declared_capabilities();
  if (settings.target.empty()) return declared;
  const int target = parse_target(settings.target);
  if (target < package.version)
    fail("needs {} already, so it cannot be made to run on {}", package.minimum_os.name,
         minimum_os(target));
  declared.target_os = {target, minimum_os(target)};
  return declared;
}

class PackageWriter final : public Writer {
 public:
  PackageWriter(std::shared_ptr<const Package> package, const FormatSettings& settings)
      : Writer(capabilities_for(*package, settings)), package_(std::move(package)) {}

  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& /*magnitudes*/) const override {
    const DType dtype = weight.values.dtype();
    return {fit_groups(scheme, weight.weight_layout()), weight.weight_layout(), dtype, dtype};
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    const std::optional<Version>& target = capabilities.target_os;
    return rewrite_package(*package_, assignments,
                           target ? std::optional(target->number) : std::nullopt);
  }

 private:
  std::shared_ptr<const Package> package_;
};

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& settings) {
  const std::shared_ptr<Package> package = read_package(path);
  package->runs_in_core_ml = settings.uses_apple_runtime;
  return package;
}

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings) {
  return std::make_unique<PackageWriter>(std::static_pointer_cast<const Package>(std::move(model)),
                                         settings);
}

}  // namespace

Format format() {
  return {.name = "mlpackage",
          .extensions = {".mlpackage"},
          .read = read,
          .writer = writer,
          .has_graph = true,
          .lowering = lowering(),
          .options = {"static_functions", "target"},
          .emulated_runtime = "Core ML",
          .runs_on_neural_engine = true};
}

}  // namespace snugfit::coreml
