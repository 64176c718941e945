#pragma once

#include <string>

#include "base/error.h"
#include "graph/decompose/decompose.h"

namespace snugfit {

/// The section that the pages of both targets have.
inline std::string decomposed_ops_section() {
  std::string section = R"(
## Decomposed ops

These ops are rewritten in simpler ones, unless the table above has them and the target has a
native op for that form.

| ONNX op | Limits |
|---|---|
)";
  for (const decompose::Decomposition& row : decompose::decompositions())
    section += fmt::format("| `{}` | {} |\n", row.op, row.limits);
  return section;
}

}  // namespace snugfit
