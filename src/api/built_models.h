#pragma once

#include "api/sources.h"

/// Checkpoints of a known architecture become graphs; all other sources stay as they are.
namespace snugfit {

/// Each as one model.
Sources built_whole(Sources sources, const Options& options);
/// Each as the folder that it ships as: its parts, and side files of its own.
Sources built_in_parts(Sources sources, const Options& options);
/// In the form and at the sizes of what was exported from them.
Sources built_like(Sources sources, const Sources& exported, const Options& options);

}  // namespace snugfit
