#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codec/scheme.h"

namespace snugfit {

constexpr Scheme kFloat32{.bits = 32};
constexpr Scheme kFloat16{.bits = 16};
constexpr Scheme kBFloat16{.bits = 16, .is_bfloat = true};
constexpr Scheme kInt8{Method::Affine, 8, Grouping::Channel};
constexpr Scheme kTernary{Method::Ternary, 2};

/// The names of a sweep's default variants, which `parse_scheme` also reads.
std::vector<std::string> variant_names();
/// Whether it is one of those or a short form such as "fp16", in lower case.
bool is_scheme_alias(std::string_view name);

}  // namespace snugfit
