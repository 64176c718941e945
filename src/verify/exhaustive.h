#pragma once

#include "model/model.h"
#include "snugfit/monitor.h"
#include "snugfit/results.h"

/// Checks of models from bits to bits, where an output bit is whether its logit is above zero.
namespace snugfit {

/// Every row of a table with the arrays `inputs` and `outputs`. With `require_domain`, the table
/// must list every possible input.
VerifyResult check_table(const Model& model, const fs::path& table, bool require_domain,
                         const Monitor& monitor);

/// Every possible input of up to 32 bits, in constant memory.
VerifyResult compare_exhaustively(const Model& reference, const Model& candidate,
                                  const Monitor& monitor);

}  // namespace snugfit
