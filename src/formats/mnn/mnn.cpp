#include "formats/mnn/mnn.h"

#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lower.h"
#include "formats/mnn/read.h"
#include "formats/mnn/write.h"

namespace snugfit::mnn {
namespace {

/// Other sizes of block give wrong results in MNN's low-memory mode, or have no fast kernel.
bool suits_kernels(int64_t block_size) { return block_size % 16 == 0; }

/// On recent ARM CPUs, MNN gives 4-bit linear layers with offsets to KleidiAI, whose kernels return
/// infinities for other sizes of block.
bool suits_kleidi(int64_t block_size) { return block_size % 32 == 0; }

class NetWriter final : public Writer {
 public:
  NetWriter(std::shared_ptr<const Lowered> model, std::string biz_code)
      : model_(std::move(model)), biz_code_(std::move(biz_code)) {}

  void require_storable(const Scheme& scheme) const override {
    if (scheme.grouping == Grouping::Channels)
      fail(
          "MNN cannot store {}, since a layer has one palette; it stores float32, float16, int2 to "
          "int8, lut1 to lut8 (-scaled) and ternary",
          scheme);
    if (scheme.grouping == Grouping::Block && !suits_kernels(scheme.group_size))
      fail("MNN's kernels do not take {}; use blocks of 16, 32 or another multiple of 16", scheme);
  }

  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& magnitudes) const override {
    const Layout& layout = weight.weight_layout();
    const bool may_reach_kleidi = scheme.bits == 4 && scheme.asymmetric && layout.taps() == 1;
    Encoding encoding{fit_groups(scheme, layout, may_reach_kleidi ? suits_kleidi : suits_kernels),
                      layout};
    encoding.signed_scales = scheme.method == Method::Affine && !scheme.asymmetric;
    encoding.free_offsets = scheme.asymmetric;
    encoding.byte_palette = scheme.method == Method::Palette;
    if (weight.values.dtype() == DType::Float16 && model_->has_half_scales &&
        !encoding.byte_palette && magnitudes.suit_float16_scales())
      encoding.table_type = DType::Float16;
    return encoding;
  }

  DType storable_float(DType dtype) const override {
    return dtype == DType::Float16 ? dtype : DType::Float32;
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    return lay_out_file(*model_, assignments, biz_code_);
  }

 private:
  std::shared_ptr<const Lowered> model_;
  std::string biz_code_;
};

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings) {
  auto lowered = std::dynamic_pointer_cast<const Lowered>(std::move(model));
  if (!lowered) fail("an MNN file cannot be rewritten; convert or compress its source instead");
  return std::make_unique<NetWriter>(std::move(lowered), settings.biz_code);
}

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& /*settings*/) {
  return read_file(path);
}

}  // namespace

Format format() {
  return {.name = "mnn",
          .extensions = {".mnn"},
          .recognizes = looks_like_net,
          .read = read,
          .writer = writer,
          .has_graph = true,
          .lowering = {.lower = lower, .supports = supports, .is_final = true},
          .options = {"biz_code"}};
}

}  // namespace snugfit::mnn
