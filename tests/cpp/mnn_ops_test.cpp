#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "decomposed_ops.h"
#include "formats/mnn/lowering/rules.h"
#include "graph/recurrent.h"

namespace snugfit::mnn {
namespace {

constexpr std::string_view kIntroduction = R"(# ONNX ops that convert to MNN

This page is generated from the table in `src/formats/mnn/lowering/rules.cpp`. To refresh it, run
`SNUGFIT_UPDATE_DOCS=1 ./dev test`.

An op that is not listed converts if ONNX defines it in terms of ops that are, as it does Attention,
RotaryEmbedding, Mish and others. Einsum becomes matrix products. Any other op,
and any attribute or type that MNN cannot honour, is refused by name before anything is written.
[The guide](mnn.md) lists the types.

| Op | Limits |
|---|---|
)";

TEST(MnnOps, ThePageListsTheTable) {
  std::string page(kIntroduction);
  for (const Rule& rule : rules())
    if (rule.op != kRecurrentProduct) page += fmt::format("| {} | {} |\n", rule.op, rule.limits);
  page += decomposed_ops_section();
  const fs::path path = fs::path(SNUGFIT_SOURCE_DIR) / "docs/mnn-ops.md";
  if (std::getenv("SNUGFIT_UPDATE_DOCS") != nullptr) std::ofstream(path) << page;
  std::ostringstream stored;
  stored << std::ifstream(path).rdbuf();
  EXPECT_EQ(stored.str(), page) << "refresh it with SNUGFIT_UPDATE_DOCS=1 ./dev test";
}

}  // namespace
}  // namespace snugfit::mnn
