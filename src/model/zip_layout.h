#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/draft.h"

namespace snugfit {

struct ZipMember {
  std::string name;
  std::string prefix;  ///< comes before the produced bytes
  int64_t size;        ///< of the produced bytes
};

/// Members whose bytes one piece of work yields. If there are more members, the bytes repeat.
struct ZipGroup {
  std::vector<ZipMember> members;
  int64_t elements;
  std::function<std::vector<Bytes>()> produce;
};

ZipGroup zip_text(std::string name, std::string text);

/// An uncompressed zip archive whose data is aligned to 64 bytes, so that it can be mapped. Zip
/// libraries write members in turn; we need their places first, to fill them in parallel.
void lay_out_zip(const std::vector<ZipGroup>& groups, Draft& draft);

}  // namespace snugfit
