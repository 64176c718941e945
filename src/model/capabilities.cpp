#include "model/capabilities.h"

#include <algorithm>

#include "base/error.h"
#include "codec/scheme_names.h"

namespace snugfit {

bool StoredForm::includes(const Scheme& scheme) const {
  const auto allows = [](const auto& list, auto value) {
    return list.empty() || std::ranges::count(list, value) > 0;
  };
  return scheme.codes() == codes && allows(bits, scheme.bits) &&
         allows(groupings, scheme.grouping) &&
         !(is_basic && (scheme.asymmetric || scheme.channel_scales));
}

std::string Capabilities::refusal(const Scheme& scheme) const {
  if (scheme == kBFloat16 && (!is_checkpoint || only_float || !missing_floats.empty()))
    return "only .safetensors and .pt can store bfloat16; float16 has the same size";
  if (std::ranges::none_of(forms, [&](const StoredForm& form) { return form.includes(scheme); }) ||
      scheme.group_size % block_multiple != 0)
    return fmt::format("{} cannot store {}; it has {}", name, scheme, schemes);
  if (const Version& needed = form_of(scheme).least_os; target_os && needed > *target_os)
    return fmt::format("{} needs {}, but the target is {}; {}", scheme, needed.name,
                       target_os->name, schemes_of_old_os);
  return {};
}

const StoredForm& Capabilities::form_of(const Scheme& scheme) const {
  const auto found =
      std::ranges::find_if(forms, [&](const StoredForm& form) { return form.includes(scheme); });
  expect(found != forms.end(), "a scheme that the format can store");
  return *found;
}

bool Capabilities::stays_compressed(const Constant& weight, const Encoding& encoding) const {
  const auto& stays = form_of(encoding.scheme).stays_compressed;
  return !stays || stays(weight, encoding);
}

DType Capabilities::storable_float(DType dtype) const {
  return std::ranges::count(missing_floats, dtype) > 0 ? DType::Float32 : dtype;
}

}  // namespace snugfit
