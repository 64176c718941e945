#include "verify/foreign_tensors.h"

#include <map>
#include <set>

#include "base/cast.h"
#include "base/error.h"
#include "model/foreign_decoding.h"
#include "model/foreign_weights.h"

namespace snugfit {
namespace {

std::set<std::pair<std::string, DType>> stored_codes(const Model& model) {
  std::set<std::pair<std::string, DType>> codes;
  for (const ForeignWeight& weight : find_foreign_weights(model)) {
    const Constant& constant = model.constants[weight.codes];
    codes.emplace(constant.name, constant.values.dtype());
    for (const std::string& alias : constant.aliases) codes.emplace(alias, constant.values.dtype());
  }
  return codes;
}

/// A format that lacks bfloat16 holds the same scales in float32.
bool have_equal_values(Tensor a, Tensor b) {
  if (a.dtype() != b.dtype() && is_float(a.dtype()) && is_float(b.dtype())) {
    a = cast(a, DType::Float64);
    b = cast(b, DType::Float64);
  }
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         text_of(a.bytes().span()) == text_of(b.bytes().span());
}

}  // namespace

bool are_quantized_differently(const Model& reference, const Model& candidate) {
  return stored_codes(reference) != stored_codes(candidate);
}

ModelPtr with_foreign_decoded(const Model& checkpoint) {
  auto model = std::make_shared<Model>();
  model->format = checkpoint.format;
  model->path = checkpoint.path;
  model->files = checkpoint.files;
  model->warnings = checkpoint.warnings;
  model->constants = in_context(checkpoint.path.native(),
                                [&] { return constants_with_foreign_decoded(checkpoint); });
  return model;
}

std::vector<std::string> changed_foreign_tensors(const Model& reference, const Model& candidate) {
  std::map<std::string_view, const Tensor*> others;
  for (const Constant& constant : candidate.constants) {
    others.emplace(constant.name, &constant.values);
    for (const std::string& alias : constant.aliases) others.emplace(alias, &constant.values);
  }
  std::vector<std::string> changed;
  for (const Constant& constant : reference.constants) {
    const auto other = others.find(constant.name);
    if (is_foreign(reference, constant) && other != others.end() &&
        !have_equal_values(constant.values, *other->second))
      changed.push_back(constant.name);
  }
  return changed;
}

}  // namespace snugfit
