#include "formats/coreml/coreml.h"

#include "base/error.h"
#include "formats/coreml/compressed_form.h"
#include "formats/coreml/lower/lower.h"
#include "formats/coreml/rewrite.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

class PackageWriter final : public Writer {
 public:
  PackageWriter(std::shared_ptr<const Package> package, const FormatSettings& settings)
      : package_(std::move(package)) {
    if (settings.target.empty()) return;
    target_ = parse_target(settings.target);
    if (*target_ < package_->version)
      fail("needs {} already, so it cannot be made to run on {}", package_->minimum_os.name,
           minimum_os(*target_));
  }

  void require_storable(const Scheme& scheme) const override {
    const int needed = least_version(scheme);
    if (target_ && needed > *target_)
      fail(
          "{} needs {}, but the target is {}; from iOS 16 on there are int8, lut1, lut2, lut4, "
          "lut6, lut8 and ternary",
          scheme, minimum_os(needed), minimum_os(*target_));
  }

  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& /*magnitudes*/) const override {
    const DType dtype = weight.values.dtype();
    return {fit_groups(scheme, weight.weight_layout()), weight.weight_layout(), dtype, dtype};
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    return rewrite_package(*package_, assignments, target_);
  }

 private:
  std::shared_ptr<const Package> package_;
  std::optional<int> target_;
};

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& /*settings*/) {
  return read_package(path);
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
          .options = {"target"},
          .emulated_runtime = "Core ML"};
}

}  // namespace snugfit::coreml
