#include "architectures/fastconformer/weights.h"

#include <array>

#include "base/cast.h"
#include "base/error.h"
#include "model/foreign_decoding.h"

namespace snugfit::fastconformer {
namespace {

constexpr auto kRenamings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".pre_encode.conv.", ".subsampling.layers."},
    {".pre_encode.out.", ".subsampling.linear."},
    {".linear_q.", ".q_proj."},
    {".linear_k.", ".k_proj."},
    {".linear_v.", ".v_proj."},
    {".linear_out.", ".o_proj."},
    {".linear_pos.", ".relative_k_proj."},
    {".pos_bias_", ".bias_"},
    {".conv.batch_norm.", ".conv.norm."},
    {"encoder_decoder_proj.", "decoder.proj."},
    {"ctc_decoder.decoder_layers.0.", "ctc_head."},
    {"decoder.decoder_layers.0.", "ctc_head."},
});

std::string usual_name(std::string name) {
  if (name.starts_with("model.")) name.erase(0, name.find('.') + 1);
  for (const auto& [nemo, usual] : kRenamings)
    if (const size_t at = name.find(nemo); at != std::string::npos)
      name.replace(at, nemo.size(), usual);
  return name;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Weights::Weights(const Model& checkpoint) : constants_(constants_with_foreign_decoded(checkpoint)) {
  for (const Constant& constant : constants_) {
    std::vector<std::string> names = constant.aliases;
    names.push_back(constant.name);
    for (const std::string& name : names)
      if (by_name_.emplace(usual_name(name), &constant).first->second != &constant)
        fail("has \"{}\" in two namings", usual_name(name));
  }
}

const Constant& Weights::find(const std::string& name) const {
  if (!has(name))
    fail("lacks the tensor \"{}\", in either naming, which its config calls for", name);
  return *by_name_.at(name);
}

NamedTensor Weights::take(const std::string& name, const Shape& shape) {
  const Constant& constant = find(name);
  const Tensor& values = constant.values;
  if (!is_float(values.dtype()) || without_ones(values.shape()) != without_ones(shape))
    fail("tensor \"{}\" is {} of shape {}, but its config calls for floats of shape {}",
         constant.name, values.dtype(), shape_text(values.shape()), shape_text(shape));
  taken_.insert(name);
  return {constant.name, cast(values, DType::Float32).reshaped(shape)};
}

void Weights::require_all_taken() const {
  std::vector<std::string> left;
  for (const auto& [name, constant] : by_name_)
    if (name.starts_with("encoder.") && !taken_.contains(name) &&
        !name.ends_with(".num_batches_tracked") && name != "encoder.pos_enc.pe" &&
        name != "encoder.encode_positions.inv_freq")
      left.push_back(constant->name);
  if (!left.empty())
    fail("has {} encoder tensors that its config has no place for, such as \"{}\"", left.size(),
         left.front());
}

}  // namespace snugfit::fastconformer
