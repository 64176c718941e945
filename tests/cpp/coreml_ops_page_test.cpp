#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "decomposed_ops.h"
#include "formats/coreml/lift/table.h"
#include "formats/coreml/lower/table.h"
#include "graph/recurrent.h"

namespace snugfit::coreml {
namespace {

std::string as_code(std::string_view names) {
  return fmt::format("`{}`", fmt::join(split(names, ' '), "`, `"));
}

std::string ops_page() {
  std::string page = R"(# Core ML ops

This page is generated from the tables in `src/formats/coreml`. After changing one, run
`SNUGFIT_UPDATE_DOCS=1 ./dev test`.

## Exporting

An ONNX op that is not listed still converts if the standard defines it by ops that are, as it does
`Attention`, `HardSwish` and `RotaryEmbedding`. `Einsum` becomes matrix products.

| ONNX op | Mostly becomes | Limits |
|---|---|---|
)";
  for (const LoweringRow& row : lowering_table())
    if (row.op != kRecurrentProduct)
      page += fmt::format("| `{}` | {} | {} |\n", row.op, as_code(row.mil_ops), row.limits);
  page += decomposed_ops_section();
  page += R"(
## Running and converting packages

Besides these, every `constexpr_*` op is decoded, and `read_state`, `write_state` and `classify`
become inputs and outputs.

| ML Program op | Mostly becomes |
|---|---|
)";
  for (const LiftingRow& row : lifting_table())
    page += fmt::format("| `{}` | {} |\n", row.op, as_code(row.onnx_ops));
  return page;
}

TEST(CoreMlOpsPage, IsCurrent) {
  const auto path = std::filesystem::path(SNUGFIT_SOURCE_DIR) / "docs/coreml-ops.md";
  if (std::getenv("SNUGFIT_UPDATE_DOCS") != nullptr) std::ofstream(path) << ops_page();
  std::ostringstream stored;
  stored << std::ifstream(path).rdbuf();
  EXPECT_EQ(stored.str(), ops_page());
}

}  // namespace
}  // namespace snugfit::coreml
