#pragma once

#include "pipeline/sources.h"

/// Checkpoints of a known architecture become graphs; all other sources stay as they are.
namespace snugfit {

/// Each as one model.
Sources built_whole(Sources sources, const ReadRequest& request);
/// Each as the folder that it ships as: its parts, and side files of its own.
Sources built_in_parts(Sources sources, const ReadRequest& request);
/// A lone checkpoint in its parts, which take sound of any length.
Sources built_to_run(const Sources& sources, const ReadRequest& request);
/// In the form and at the sizes of what was exported from them.
Sources built_like(Sources sources, const Sources& exported, const ReadRequest& request);

}  // namespace snugfit
