#pragma once

#include <string>
#include <vector>

#include "model/draft.h"
#include "pipeline/sources.h"

/// What an output may replace. These checks come before any work.
namespace snugfit {

/// Each path that is a file, and the samples in each that is a folder.
std::vector<fs::path> files_within(std::initializer_list<fs::path> paths);

/// Throws if writing `output`, with its `files`, would destroy an input or a folder that is no
/// model.
void require_replaceable(const fs::path& output, const std::vector<fs::path>& files,
                         const std::vector<fs::path>& inputs, bool in_place);

/// Throws if a path that the user did not name holds someone else's file. One that already has
/// `new_bytes` may be what we would write, so `Outputs::commit` decides about it.
void require_unclaimed(const fs::path& path, int64_t new_bytes);
/// The same check, once the new file has been written.
void require_unclaimed_or_equal(const fs::path& path, const fs::path& new_file);
/// `require_unclaimed` for the files beside a model, and for the model unless the user named it.
void require_files_unclaimed(const fs::path& output, const Draft& draft, bool is_named);

/// Throws if the model at `output` would replace a source that holds more than was read from it,
/// or would be taken for a sample by the next run.
void require_safe_place(const fs::path& output, const Sources& sources,
                        const WriteRequest& request);

/// The side files that `folder` needs a copy of. Where it has a README or a license of its own,
/// that one stays, and `sources` gets a warning.
std::vector<fs::path> side_files_to_copy(Sources& sources, const fs::path& folder);

}  // namespace snugfit
