#include "formats/onnx/weight_forms.h"

#include <algorithm>
#include <utility>

#include "codec/rotation.h"
#include "graph/float_activations.h"
#include "graph/op_kinds.h"

namespace snugfit::onnx_format {
namespace {

/// Above it, a sum of products of bytes could overflow 32 bits.
constexpr int64_t kMostInputs = 1 << 15;
/// An image must change its layout for a product and back, which only a wide layer repays.
constexpr int64_t kFewestImageChannels = 256;

bool computes_in_floats(const GraphLayer& layer) {
  const DType dtype = compute_type(layer);
  return dtype == DType::Float32 || dtype == DType::Float16;
}

/// Whether it is a convolution that multiplies the channels of each place by one matrix.
bool is_pointwise(const GraphLayer& layer) {
  const Node& node = *layer.node;
  const auto are_all = [&](const char* attribute, int64_t value) {
    const Shape values = node.get<Shape>(attribute, {});
    return std::ranges::count(values, value) == std::ssize(values);
  };
  return node.is("Conv") && layer.weight.rank() > 2 && std::ranges::is_sorted(layer.weight.axes) &&
         layer.weight.values.count() == layer.inputs() * layer.outputs() &&
         node.integer("group", 1) == 1 && are_all("strides", 1) && are_all("pads", 0);
}

}  // namespace

DType compute_type(const GraphLayer& layer) {
  DType dtype = layer.weight.values.dtype();
  for (const Node* node : layer.weight.path)
    if (node->is("Cast")) dtype = onnx_type(node->integer("to", 0)).value_or(dtype);
  return dtype;
}

Use use_of(const GraphLayer& layer) {
  const Node& node = *layer.node;
  const ConstantView& weight = layer.weight;
  const bool is_as_stored = std::ranges::is_sorted(weight.axes);
  if (node.is("Gather"))
    return is_as_stored && node.integer("axis", 0) == 0 ? Use::LookUp : Use::Other;
  if (!computes_in_floats(layer)) return Use::Other;
  if (layer.is_linear())
    return node.get("alpha", 1.0F) == 1 && node.get("beta", 1.0F) == 1 ? Use::Product : Use::Other;
  if (node.is("LSTM"))
    return is_as_stored && compute_type(layer) == DType::Float32 && node.integer("layout", 0) == 0
               ? Use::Lstm
               : Use::Other;
  if (!is_any(node, {"Conv", "ConvTranspose"})) return Use::Other;
  const bool is_image = weight.rank() > 3;
  if (is_pointwise(layer) &&
      (!is_image || std::min(layer.inputs(), layer.outputs()) >= kFewestImageChannels))
    return Use::Product;
  // ONNX Runtime's fast convolution of images needs weights that are constant floats.
  return node.is("Conv") && weight.rank() == 4 ? Use::Other : Use::Convolution;
}

WeightForms::WeightForms(const Graph& graph, Ops ops, std::set<std::string> exact_inputs)
    : ops_(ops), opset_(graph.opset()), exact_inputs_(std::move(exact_inputs)) {
  const GraphIndex index(graph);
  for (const GraphLayer& layer : find_layers(graph, index))
    readers_.emplace(layer.weight.name, Reader{use_of(layer), layer.out_axis, layer.in_axis});
}

Form WeightForms::form_of(const GraphLayer& layer, const Encoding& encoding) const {
  return form_of(layer.weight.name, {use_of(layer), layer.out_axis, layer.in_axis}, encoding);
}

Form WeightForms::form_of(const std::string& weight, const Reader& reader,
                          const Encoding& encoding) const {
  const Scheme& scheme = encoding.scheme;
  const Layout& layout = encoding.layout;
  if (scheme.is_float() || reader.out_axis != layout.out_axis() ||
      reader.in_axis != layout.in_axis())
    return Form::Floats;
  if (encoding.is_rotated)
    return reader.use == Use::Product && ops_ < Ops::WeightOnly ? Form::IntegerProduct
                                                                : Form::Floats;
  const PackedWeight packed(encoding);
  if (reader.use == Use::LookUp)
    return packed.has_whole_byte_rows() ? Form::DecodedRows : Form::Floats;
  if (ops_ == Ops::Standard) return Form::Floats;
  if (reader.use == Use::Product && packed.kernel_block() > 0) return Form::BlockProduct;
  if (!packed.has_byte_codes() || layout.count() < kFewestWeightsToRoundInputs) return Form::Floats;
  if (reader.use == Use::Convolution) return opset_ >= 13 ? Form::DecodedEachRun : Form::Floats;
  if (ops_ == Ops::WeightOnly || encoding.scale_columns() > 1 || layout.inputs() > kMostInputs ||
      exact_inputs_.contains(weight))
    return Form::Floats;
  if (reader.use == Use::Product) {
    // Narrower weights lose more than any rounding of activations does.
    if (scheme.bits < 8) return Form::IntegerProduct;
    // The input of a tied output layer may have huge channels, as GPT-2's has. They cannot be
    // evened out, since the look-up needs the weight as it is, so they are kept to their own
    // blocks.
    const auto [first, last] = readers_.equal_range(weight);
    const bool is_tied =
        std::any_of(first, last, [](const auto& entry) { return entry.second.use == Use::LookUp; });
    if ((is_tied || ops_ == Ops::Guarded) && layout.inputs() % kActivationBlock == 0)
      return Form::BlockProduct;
    return ops_ == Ops::Fastest ? Form::IntegerProduct : Form::Floats;
  }
  // That kernel rounds its whole input by one scale, and takes one zero point for all channels.
  return reader.use == Use::Lstm && ops_ == Ops::Fastest && !scheme.asymmetric ? Form::IntegerLstm
                                                                               : Form::Floats;
}

bool WeightForms::has_form(const std::string& weight, const Encoding& encoding, Form form) const {
  const auto [first, last] = readers_.equal_range(weight);
  return std::any_of(first, last, [&](const auto& entry) {
    return form_of(weight, entry.second, encoding) == form;
  });
}

bool WeightForms::should_rotate(const std::string& weight, const Encoding& encoding) const {
  const auto [first, last] = readers_.equal_range(weight);
  return ops_ == Ops::Guarded && can_rotate(encoding) && first != last &&
         std::all_of(first, last, [&](const auto& entry) {
           return form_of(weight, entry.second, encoding) == Form::BlockProduct;
         });
}

bool WeightForms::stays_compressed(const std::string& weight, const Encoding& encoding) const {
  return readers_.contains(weight) && !has_form(weight, encoding, Form::Floats);
}

Storage WeightForms::storage_for(const std::string& weight, const Encoding& encoding) const {
  if (!encoding.scheme.is_integer() || encoding.scheme.bits != 8 ||
      has_form(weight, encoding, Form::BlockProduct))
    return {};
  const bool feeds_kernel = has_form(weight, encoding, Form::IntegerProduct) ||
                            has_form(weight, encoding, Form::IntegerLstm);
  // Without VNNI, products with signed codes may saturate. Those with unsigned ones never do, but
  // are slower.
  const bool may_be_signed = !feeds_kernel || encoding.table_form == TableForm::BoundedPairs;
  return {.is_signed = may_be_signed && !encoding.scheme.asymmetric,
          .by_columns = feeds_kernel && !has_form(weight, encoding, Form::DecodedRows)};
}

}  // namespace snugfit::onnx_format
