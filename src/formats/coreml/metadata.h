#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/coreml/schema.pb.h"

namespace snugfit::coreml {

/// The user-defined entries, and the fields that Xcode shows as "author", "description", "license"
/// and "version". A pipeline also has its stages' entries, where it lacks their keys.
std::map<std::string, std::string> read_metadata(const pb::Model& model);

/// Stores a graph's metadata as user-defined entries, and copies those four to their fields.
/// Entries that only direct our own passes are left out.
void write_metadata(const std::map<std::string, std::string>& entries, pb::Model& model,
                    std::vector<std::string>& warnings);

}  // namespace snugfit::coreml
