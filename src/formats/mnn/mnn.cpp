#include "formats/mnn/mnn.h"

#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lower.h"
#include "formats/mnn/read.h"
#include "formats/mnn/write.h"

namespace snugfit::mnn {
namespace {

/// Other sizes of block give wrong results in MNN's low-memory mode, or have no fast kernel.
constexpr int64_t kBlockMultiple = 16;

bool suits_kernels(int64_t block_size) { return block_size % kBlockMultiple == 0; }

/// On recent ARM CPUs, MNN gives 4-bit linear layers with offsets to KleidiAI, whose kernels return
/// infinities for other sizes of block.
bool suits_kleidi(int64_t block_size) { return block_size % 32 == 0; }

/// In low-memory mode, MNN has kernels for 4 and 8 bits on every CPU. It widens other codes to a
/// byte, and expands depthwise and transposed convolutions. Look-ups decode only their rows.
bool stays_compressed(const Constant& weight, const Encoding& encoding) {
  const bool has_kernel =
      encoding.scheme.bits == 8 || (encoding.scheme.is_integer() && encoding.scheme.bits == 4);
  return weight.role == Role::Table ||
         (has_kernel && weight.role != Role::TransposedConvolution && encoding.layout.inputs() > 1);
}

Capabilities declared_capabilities() {
  const auto form = [](Codes codes, bool is_basic, TableForm table_form) {
    const std::vector groupings{Grouping::Tensor, Grouping::Channel, Grouping::Block};
    return StoredForm{codes, {}, groupings, is_basic, table_form, {}, stays_compressed};
  };
  return {.forms = {{Codes::None},
                    form(Codes::Integers, /*is_basic=*/true, TableForm::SignedScales),
                    form(Codes::Integers, /*is_basic=*/false, TableForm::FreeOffsets),
                    form(Codes::Indices, /*is_basic=*/false, TableForm::BytePalette),
                    form(Codes::Trits, /*is_basic=*/false, TableForm::Plain)},
          .name = "MNN",
          .schemes =
              "float32, float16, int2 to int8, lut1 to lut8 (-scaled or -b32) and ternary, with "
              "one palette "
              "for a layer, and blocks of a multiple of 16",
          .block_multiple = kBlockMultiple,
          .missing_floats = {DType::BFloat16, DType::Float64}};
}

class NetWriter final : public Writer {
 public:
  NetWriter(std::shared_ptr<const Lowered> model, const FormatSettings& settings)
      : Writer(declared_capabilities()),
        model_(std::move(model)),
        biz_code_(settings.biz_code),
        keeps_wide_scales_(settings.precision == DType::Float32) {}

  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& magnitudes) const override {
    const Layout& layout = weight.weight_layout();
    const bool may_reach_kleidi = scheme.bits == 4 && scheme.asymmetric && layout.taps() == 1;
    Encoding encoding{fit_groups(scheme, layout, may_reach_kleidi ? suits_kleidi : suits_kernels),
                      layout};
    encoding.table_form = capabilities.form_of(scheme).table_form;
    const bool asks_for_halves = weight.values.dtype() == DType::Float16 && model_->has_half_scales;
    // Blocks have so many scales that halving them is worth a newer runtime. Beside an offset
    // in fp16, a zero would not stay exact.
    const bool has_many =
        encoding.scheme.grouping == Grouping::Block && !scheme.asymmetric && !keeps_wide_scales_;
    if ((asks_for_halves || has_many) && !scheme.has_palettes() && magnitudes.suit_float16_scales())
      encoding.table_type = DType::Float16;
    return encoding;
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    return lay_out_file(*model_, assignments, biz_code_);
  }

 private:
  std::shared_ptr<const Lowered> model_;
  std::string biz_code_;
  bool keeps_wide_scales_;
};

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& settings) {
  auto lowered = std::dynamic_pointer_cast<const Lowered>(std::move(model));
  if (!lowered) fail("an MNN file cannot be rewritten; convert or compress its source instead");
  return std::make_unique<NetWriter>(std::move(lowered), settings);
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
          .options = {"biz_code"},
          .rounds_activations = true};
}

}  // namespace snugfit::mnn
